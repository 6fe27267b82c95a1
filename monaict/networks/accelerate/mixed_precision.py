"""Layers for a GPU: float16 inside the convolutions, and full precision wherever values are HU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from monaict.networks.layers import ConvolutionBlock
from monaict.networks.low_pass import LowPass


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Stop cuDNN from rounding float32 to TF32, which is as coarse as float16."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    previous_precision, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = previous_precision


class _HalfPrecision(nn.Module):
    """Trains a convolution in float16, and evaluates it in float32 unless a subclass overrides that.

    A U-Net needs float32 to stay within 1 HU, since it removes noise of 1000 HU and float16 has a precision of 1e-3.
    """

    def uses_half_in_evaluation(self) -> bool:
        return False

    def forward(self, x: torch.Tensor, *arguments: Any) -> torch.Tensor:
        if self.training or self.uses_half_in_evaluation():
            with torch.autocast(x.device.type, torch.float16, cache_enabled=False):
                return super().forward(x, *arguments)
        with torch.autocast(x.device.type, enabled=False), disable_tf32():
            return super().forward(x.float(), *arguments)


class HalfConvolutionBlock(_HalfPrecision, ConvolutionBlock):
    def uses_half_in_evaluation(self) -> bool:
        """Hidden layers only: the first and last carry the image itself, which float16 rounds to 1 or 2 HU."""
        return min(self.weight.shape[:2]) > 1


class HalfConv2d(_HalfPrecision, nn.Conv2d):
    pass


class HalfConvTranspose2d(_HalfPrecision, nn.ConvTranspose2d):
    pass


class DoubleLowPass(LowPass):
    """Filters in float64, which neither autocast nor TF32 affects."""

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return super().forward(image.double()).to(image.dtype)


MODULE_REPLACEMENTS: dict[type, type] = {
    ConvolutionBlock: HalfConvolutionBlock,
    nn.Conv2d: HalfConv2d,
    nn.ConvTranspose2d: HalfConvTranspose2d,
    LowPass: DoubleLowPass,
}
