"""Spatial decoupling of the noise from the anatomy that it came with."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from monai.transforms import MapTransform, Randomizable

from monaict.utils.errors import MonaictError

_QUADRANTS = np.array([(1, 1), (-1, -1), (1, -1), (-1, 1)])


class RandDecoupleNoised(Randomizable, MapTransform):
    """Shifts a noise image by 1 to `max_shift` pixels along each axis, in either direction, with a random sign.

    The result is a context stack. Its other slices are copies of the same image, shifted into different quadrants or
    rotated by 180 degrees. These have the same spectrum and are nearly uncorrelated, and are then mixed to a random
    correlation along z. All channels are treated alike, which preserves the correlation between energies.

    Args:
        crop_keys: a margin of `max_shift` is cropped from the noise and from these, so that nothing wraps around.
        slice_correlations: the correlation between adjacent slices is drawn from this list. It is about 0.5 for
            slices that overlap by half, and 0.3 for contiguous helical slices.
    """

    def __init__(
        self,
        keys: str | tuple[str, ...] = "noise",
        *,
        crop_keys: Sequence[str] = ("label",),
        max_shift: int = 16,
        context_slices: int = 0,
        slice_correlations: Sequence[float] = (0.0, 0.0, 0.15, 0.3, 0.4, 0.5, 0.5, 0.5, 0.5, 0.6, 0.7, 0.8),
    ) -> None:
        MapTransform.__init__(self, keys)
        if max_shift < 1:
            raise MonaictError(f"max_shift must be at least 1 pixel, got {max_shift}.")
        self.crop_keys, self.max_shift = crop_keys, max_shift
        self.context_slices, self.slice_correlations = context_slices, slice_correlations

    def randomize(self, data: Any = None) -> None:
        count = 2 * self.context_slices + 1
        # Large shifts keep the copies' coarse noise uncorrelated.
        distances = self.R.randint(1 if count == 1 else (self.max_shift + 1) // 2, self.max_shift + 1, (count, 2))
        self.shifts = distances * _QUADRANTS[(np.arange(count) + self.R.randint(4)) % 4]
        # Copy 0 goes to the centre unmixed, since it comes first in the Cholesky factor.
        positions = np.roll(np.arange(count), -self.context_slices)
        lags, correlation = np.abs(positions[:, None] - positions), self.R.choice(self.slice_correlations)
        # Rectangular slice profiles give a triangular autocorrelation, and rounded ones a nearly Gaussian one.
        covariance = np.maximum(1 - lags * (1 - correlation), 0) if self.R.randint(3) else correlation ** (lags**1.8)
        factor = np.linalg.cholesky(covariance) * (2 * self.R.randint(2, size=count) - 1)
        self.mixing = factor[np.argsort(positions)].astype(np.float32)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.randomize()
        sample, margin = dict(data), self.max_shift
        for key in self.key_iterator(sample):
            noise = np.asarray(sample[key])
            rows, columns = (length - 2 * margin for length in noise.shape[1:])
            orientations = noise, noise[:, ::-1, ::-1]
            copies = np.empty((len(noise), len(self.shifts), rows, columns), np.float32)
            for index, (top, left) in enumerate(margin + self.shifts):
                copies[:, index] = orientations[index // 4 % 2][:, top : top + rows, left : left + columns]
            sample[key] = (self.mixing @ copies.reshape(*copies.shape[:2], -1)).reshape(copies.shape)
        for key in self.crop_keys:
            sample[key] = np.asarray(sample[key])[..., margin:-margin, margin:-margin]
        return sample
