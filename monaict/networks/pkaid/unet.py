"""The nine-module U-Net of PKAID-Net."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional


def _create_module(in_channels: int, out_channels: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (in_channels, out_channels):
        layers += [nn.Conv2d(channels, out_channels, 3, padding=1, bias=False), nn.BatchNorm2d(out_channels), nn.ELU()]
    return nn.Sequential(*layers)


class _UpsamplingBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.enlarge = nn.ConvTranspose2d(in_channels, out_channels, 2, stride=2)
        self.merge = _create_module(2 * out_channels, out_channels)

    def forward(self, x: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        return self.merge(torch.cat([skip, self.enlarge(x)], dim=1))


class UNet(nn.Module):
    """Five widths give nine modules: four down, one at the bottom and four up.

    Rows and columns must be multiples of `2 ** (len(widths) - 1)`. The 1x1 `head` starts at zero.
    """

    def __init__(self, in_channels: int, out_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.first = _create_module(in_channels, widths[0])
        self.down = nn.ModuleList(_create_module(a, b) for a, b in pairwise(widths))
        self.up = nn.ModuleList(_UpsamplingBlock(a, b) for a, b in pairwise(reversed(widths)))
        self.head = nn.Conv2d(widths[0], out_channels, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.first(x)
        skips: list[torch.Tensor] = []
        for down in self.down:
            skips.append(x)
            x = down(functional.max_pool2d(x, 2))
        for up in self.up:
            x = up(x, skips.pop())
        return self.head(x)
