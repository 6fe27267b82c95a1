"""Losses on images in HU."""

import torch
from torch import nn


class LogMSELoss(nn.Module):
    """The mean over patches and channels of log(MSE + floor_hu²): a decibel counts the same at every noise level.

    The outer `border` pixels are left out, as they are when the network denoises a whole image.
    """

    def __init__(self, *, floor_hu: float = 1.0, border: int = 0) -> None:
        super().__init__()
        self.floor_hu, self.border = floor_hu, border

    def forward(self, prediction: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        return (self.compute_mean_square(prediction - label) + self.floor_hu**2).log().mean()

    def compute_mean_square(self, images: torch.Tensor) -> torch.Tensor:
        return nn.functional.pad(images, [-self.border] * 4).square().mean((2, 3))


class ScaledMSELoss(nn.Module):
    """The mean squared error, in units of `scale_hu`."""

    def __init__(self, *, scale_hu: float) -> None:
        super().__init__()
        self.scale_hu = scale_hu

    def forward(self, prediction: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        return ((prediction - label) / self.scale_hu).square().mean()
