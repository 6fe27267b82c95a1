"""A phantom test of whether a network's HU scaling matches its weights."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import nn

# The tolerance of an insert's mean is MAX_SHIFT_HU + MAX_SHIFT_FRACTION * |CT number|.
MAX_SHIFT_HU, MAX_SHIFT_FRACTION = 5.0, 0.01
_INSERTS_HU = (-950.0, -500.0, -100.0, 0.0, 100.0, 400.0, 1000.0)
_SIZE_PX, _INSERT_RADIUS_PX, _ROI_RADIUS_PX = 48, 18, 11
_NOISE_SD_HU, _BLUR_SIGMA_PX, _DOT_CONTRAST_HU = 25.0, 0.7, 400.0


@dataclass(frozen=True)
class PhantomResponse:
    """`shifts_hu` is the error of each insert's mean. `error_ratio` is the output's RMSE over the input's."""

    shifts_hu: np.ndarray
    error_ratio: float

    @property
    def is_acceptable(self) -> bool:
        tolerances_hu = MAX_SHIFT_HU + MAX_SHIFT_FRACTION * np.abs(_INSERTS_HU)
        return bool(np.all(np.abs(self.shifts_hu) <= tolerances_hu)) and self.error_ratio < 1

    def __str__(self) -> str:
        return f"largest shift {np.abs(self.shifts_hu).max():.1f} HU, RMSE {self.error_ratio:.0%} of the input's"


@torch.no_grad()
def measure_phantom_response(network: nn.Module) -> PhantomResponse:
    """Denoise noisy disks from lung to bone in water, one to an image, each surrounded by small high-contrast dots."""
    rows, columns = np.indices((_SIZE_PX, _SIZE_PX))
    radius = np.hypot(rows - (_SIZE_PX - 1) / 2, columns - (_SIZE_PX - 1) / 2)
    roi = radius <= _ROI_RADIUS_PX
    # A scale that is too large makes the network treat the dots as noise.
    dots = (radius > _INSERT_RADIUS_PX + 2) & (rows % 7 < 2) & (columns % 7 < 2)
    clean = np.multiply.outer(_INSERTS_HU, radius <= _INSERT_RADIUS_PX) + _DOT_CONTRAST_HU * dots
    clean, noise = (
        ndimage.gaussian_filter(images, _BLUR_SIGMA_PX, axes=(1, 2))
        for images in (clean, np.random.default_rng(0).normal(size=clean.shape))
    )
    noise -= noise[:, roi].mean(axis=1)[:, None, None]
    noise *= _NOISE_SD_HU / noise.std()
    error = network(torch.from_numpy(clean + noise).float()[:, None])[:, 0].numpy() - clean
    return PhantomResponse(error[:, roi].mean(axis=1), float(np.sqrt(np.mean(error**2))) / _NOISE_SD_HU)
