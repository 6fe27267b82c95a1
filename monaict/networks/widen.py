"""Initialising a wide RED-CNN from a trained narrow one."""

import torch
from torch import nn

from monaict.networks.redcnn import RedCNN
from monaict.utils.errors import MonaictError

_ORIENTATIONS = 8


@torch.no_grad()
def widen_network(network: nn.Module, copies: int) -> nn.Module:
    """`copies` of the network side by side, each with its kernels in another orientation, and their outputs averaged.

    That is already a little better than one copy, and training then grows the connections between them.
    """
    if copies == 1:
        return network
    if not isinstance(network, RedCNN) or not 1 < copies <= _ORIENTATIONS:
        raise MonaictError(f"widen must be 1, or up to {_ORIENTATIONS} for a RED-CNN, got {copies}.")
    wide = RedCNN(**network.settings | {"channels": copies * network.settings["channels"]})
    last = f"tconv{network.depth}."
    for (name, narrow), target in zip(network.named_parameters(), wide.parameters(), strict=True):
        if narrow.ndim == 1:
            target.copy_(narrow.repeat(len(target) // len(narrow)))
            continue
        target.zero_()
        for copy in range(copies):
            kernels = (narrow.mT if copy % 2 else narrow).rot90(copy // 2 * 2 + copy // 4, (2, 3))
            block = tuple(
                slice(copy * n, (copy + 1) * n) if n < whole else slice(None)
                for n, whole in zip(narrow.shape, target.shape, strict=True)
            )
            target[block] = kernels / copies if name.startswith(last) else kernels
    return wide
