"""Adapters between `PKAIDNet` and a trainer."""

import torch
from torch import nn

from monaict.networks.pkaid.network import PKAIDNet


def match_prior_input(network: PKAIDNet, use_prior: bool) -> PKAIDNet:
    """Return a copy of `network` whose two-channel network is dropped or added according to `use_prior`."""
    matched = PKAIDNet(**{**network.settings, "use_prior": use_prior})
    matched.load_state_dict(network.state_dict(), strict=False)
    return matched.to(memory_format=torch.channels_last)


class AllChannels(nn.Module):
    """Runs `denoise_all` as `forward`, which is the only method that DistributedDataParallel synchronises."""

    def __init__(self, network: PKAIDNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, hu: torch.Tensor) -> torch.Tensor:
        return self.network.denoise_all(hu)
