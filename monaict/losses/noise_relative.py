"""PKAID-Net's default loss."""

import torch
from torch import nn


def compute_patch_errors(prediction: torch.Tensor, label: torch.Tensor, image: torch.Tensor) -> list[torch.Tensor]:
    """Return the MSE (batch, channels) of `prediction`, and that of the input `image`, which may have a slice axis."""
    noisy = image[:, :, image.shape[2] // 2] if image.ndim == 5 else image
    return [(x[:, : label.shape[1]] - label).square().mean((2, 3)) for x in (prediction, noisy)]


class NoiseRelativeLoss(nn.Module):
    """The MSE of each patch and channel divided by that of its input, so that all noise levels have equal weight.

    Above `knee` squared the ratio counts logarithmically. Otherwise low noise, of which the smallest fraction can be
    removed, would dominate. A logarithm throughout would favour flat patches over those with edges, and cause blur.
    `floor_hu` is the RMS error that is tolerated in a patch without noise.
    """

    def __init__(self, *, knee: float = 0.08, floor_hu: float = 0.7) -> None:
        super().__init__()
        self.knee, self.floor_hu = knee, floor_hu

    def forward(self, prediction: torch.Tensor, label: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
        after, before = compute_patch_errors(prediction, label, image)
        return (after / (self.knee**2 * before + self.floor_hu**2)).log1p().mean()
