"""Small calcifications and gas bubbles, which are rare in scans and would otherwise be taken for noise."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable
from scipy import ndimage

from monaict.simulation.lesions import Region, paint_ellipse
from monaict.transforms.inserts import add_above_air
from monaict.utils.sampling import sample_log_uniform

_MAX_COUNT, _RADII_PX, _BLURS_PX = 8, (0.6, 3.0), (0.5, 1.1)
_DARK_PROBABILITY = 0.25
_MAX_CONTRAST_HU = 3000.0


class RandSpecksd(Randomizable, MapTransform):
    """With `probability`, adds up to eight specks to all `keys`, unless the sample's `skip_key` is true.

    `mask_key` receives their coverage, from 0 to 1, so that a loss can weight them.

    Args:
        detectabilities: the range of a speck's matched-filter signal-to-noise ratio in the noise under `noise_key`.
            Noise alone reaches about 4, so training on fainter specks would teach a network to invent them.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        probability: float,
        detectabilities: Sequence[float] = (4.5, 25.0),
        noise_key: str = "noise",
        mask_key: str = "speck_mask",
        skip_key: str = "uniform",
    ) -> None:
        MapTransform.__init__(self, keys)
        self.probability, self.detectabilities = probability, detectabilities
        self.noise_key, self.mask_key, self.skip_key = noise_key, mask_key, skip_key

    def randomize(self, data: np.ndarray) -> None:
        """Draw `self.specks`, as (region, profile with a peak of 1, contrast in HU), for the 2-D noise `data`."""
        self.specks: list[tuple[Region, np.ndarray, float]] = []
        if self.R.random_sample() >= self.probability:
            return
        radius_px, blur_px = sample_log_uniform(self.R, *_RADII_PX), self.R.uniform(*_BLURS_PX)
        width_px = math.hypot(radius_px / 2, blur_px)
        filtered_sd_hu = float(ndimage.gaussian_filter(data, width_px, truncate=3).std())
        for _ in range(self.R.randint(_MAX_COUNT) + 1):
            centre_px = [self.R.uniform(0, length - 1) for length in data.shape]
            region, profile = paint_ellipse(data.shape, centre_px, radius_px, blur_px=blur_px)
            profile /= profile.max()
            # Squaring the draw favours faint specks, which are the ones that a network loses.
            low, high = self.detectabilities
            detectability = low * (high / low) ** (self.R.random_sample() ** 2)
            contrast_hu = min(
                detectability * filtered_sd_hu * profile.sum() / np.square(profile).sum(), _MAX_CONTRAST_HU
            )
            self.specks.append(
                (region, profile, -contrast_hu if self.R.random_sample() < _DARK_PROBABILITY else contrast_hu)
            )

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        sample, noise = dict(data), np.asarray(data[self.noise_key])
        sample[self.mask_key] = mask = np.zeros(noise.shape, np.float32)
        if sample.get(self.skip_key):
            return sample
        self.randomize(noise[(0,) * (noise.ndim - 2)])
        for key in self.key_iterator(sample):
            sample[key] = np.asarray(sample[key]).astype(np.float32)
            for region, profile, contrast_hu in self.specks:
                add_above_air(sample[key], region, contrast_hu * profile)
                np.maximum(mask[(..., *region)], profile, out=mask[(..., *region)])
        return sample
