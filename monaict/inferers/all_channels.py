"""Runs both networks of PKAID-Net, so that each is trained and scored on its own channel of the label."""

from typing import Any

import torch
from monai.inferers import Inferer


class AllChannelsInferer(Inferer):
    """Returns `PKAIDNet.denoise_all`, from the network itself or from its `AllChannels` wrapper.

    Args:
        bfloat16: run a CPU's convolutions in bfloat16, which is faster where the processor has instructions for it.
    """

    def __init__(self, *, bfloat16: bool = False) -> None:
        self.bfloat16 = bfloat16

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.bfloat16):
            return getattr(network, "denoise_all", network)(inputs)
