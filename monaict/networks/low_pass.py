"""The Gaussian filter with which networks restore coarse detail."""

import math

import torch
from torch import nn
from torch.nn import functional


class LowPass(nn.Module):
    """Gaussian blur of (batch, 1, rows, columns), with edges repeated.

    Filtered backprojection leaves little noise at low frequencies. So adding `LowPass(noisy - denoised)` to a denoised
    image costs little noise, and ties the mean of every region much wider than `sigma` pixels to the measured one.
    """

    taps: torch.Tensor

    def __init__(self, sigma: float) -> None:
        super().__init__()
        self.radius = math.ceil(3 * sigma)
        # On the "meta" device, where a bundle's settings are checked, arithmetic would first import torch's compiler.
        taps = torch.exp(-0.5 * (torch.arange(-self.radius, self.radius + 1, device="cpu") / sigma) ** 2)
        self.register_buffer("taps", taps / taps.sum(), persistent=False)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        image = functional.pad(image, [self.radius] * 4, mode="replicate")
        taps = self.taps.to(image.dtype)
        image = functional.conv2d(image, taps.view(1, 1, -1, 1))
        return functional.conv2d(image, taps.view(1, 1, 1, -1))
