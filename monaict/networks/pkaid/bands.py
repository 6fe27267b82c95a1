"""Octave bands of an image, and its local noise level. Tensors are (batch, channels, rows, columns)."""

import torch
from torch.nn import functional


def smooth_binomial(image: torch.Tensor, step: int) -> torch.Tensor:
    """Filter with [1, 2, 1] / 4 along both axes, the taps `step` pixels apart.

    Written as sums, which stay in full precision where a GPU would round a convolution of HU.
    """
    x = functional.pad(image, [step, step, step, step], mode="replicate")
    x = torch.add(x[:, :, : -2 * step] + x[:, :, 2 * step :], x[:, :, step:-step], alpha=2)
    return torch.add(x[:, :, :, : -2 * step] + x[:, :, :, 2 * step :], x[:, :, :, step:-step], alpha=2) / 16


def compute_octave_bands(image: torch.Tensor, count: int) -> torch.Tensor:
    """Split each channel into `count` consecutive channels, finest first. They sum to the image minus its blur."""
    bands: list[torch.Tensor] = []
    step = 1
    for _ in range(count):
        coarse = smooth_binomial(image, step)
        bands.append(image - coarse)
        image, step = coarse, 2 * step
    return torch.stack(bands, dim=2).flatten(1, 2)


def upsample_blocks(blocks: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(blocks, scale_factor=8.0, mode="bilinear")


def estimate_local_magnitude(image: torch.Tensor, floor_hu: float = 0.1) -> torch.Tensor:
    """Return the typical absolute value around each 8 x 8 block of a one-channel image.

    It is a geometric mean over nearby blocks, so a few edges barely raise it. Blocks without noise (padding, or air
    clipped by the scanner) do not count. Rows and columns must be multiples of 8.
    """
    detail = functional.avg_pool2d(image.abs(), 8) + floor_hu
    weight = (detail / (10 * floor_hu)).clamp(max=1.0).square()
    sums = smooth_binomial(smooth_binomial(torch.cat([weight * detail.log(), weight], dim=1), 1), 2)
    return (sums[:, :1] / sums[:, 1:]).exp()
