"""Objects of random material, which make copying the prior or an adjacent slice useless."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from monai.transforms import MapTransform, Randomizable

from monaict.simulation.lesions import Region, paint_ellipse
from monaict.utils.sampling import sample_log_uniform

_RADII_PX, _CONTRAST_TO_NOISE, _DENSE_CONTRAST_TO_NOISE = (1.5, 24.0), (0.1, 15.0), (15.0, 150.0)
_SPECK_RADII_PX, _SPECK_CONTRAST_TO_NOISE = (0.7, 3.5), (1.0, 25.0)
_SHELL_WIDTHS_PX, _SHELL_CONTRAST_TO_NOISE = (0.5, 2.5), (1.0, 25.0)
_SPECK_PROBABILITY, _DENSE_PROBABILITY, _SHELL_PROBABILITY = 0.3, 0.1, 0.25
# Iodine's contrast at 150 and at 40 keV, relative to 70 keV, lies within this range.
_ENERGY_GAINS = (0.15, 4.0)


class _Insert(NamedTuple):
    region: Region
    coverage: np.ndarray
    contrasts_hu: np.ndarray
    """(channels, slices)"""


class RandMaterialsd(Randomizable, MapTransform):
    """Adds ellipses, specks and thin shells to a context stack, with contrasts that differ at random between channels.

    A refreshed target inherits the last network's errors. Once those make iodine and calcium equal, the image is a
    function of its prior, and the next network learns to copy the prior. These objects are exact in every round, so
    the network must read the image itself. Some are in one channel only, and some in one slice only.

    Args:
        count: the mean number of objects in 128 x 128 pixels.
        noise_key: contrasts are proportional to the SD of this stack.
    """

    def __init__(self, keys: str | tuple[str, ...] = "label", *, count: float, noise_key: str = "noise") -> None:
        MapTransform.__init__(self, keys)
        self.count, self.noise_key = count, noise_key

    def randomize(self, data: np.ndarray) -> None:
        _, slice_count, *shape = data.shape
        noise_sd_hu = data[:, slice_count // 2, ::2, ::2].std(axis=(1, 2))
        blur_px = sample_log_uniform(self.R, 0.5, 1.5)
        self.inserts: list[_Insert] = []
        # The density varies, so that the network cannot count on there being any.
        for _ in range(self.R.poisson(self.R.uniform(0, 2) * self.count * math.prod(shape) / 128**2)):
            is_speck, is_dense, has_shell = self.R.random_sample(3) < (
                _SPECK_PROBABILITY,
                _DENSE_PROBABILITY,
                _SHELL_PROBABILITY,
            )
            radius_px = sample_log_uniform(self.R, *(_SPECK_RADII_PX if is_speck else _RADII_PX))
            ratios = (
                _SPECK_CONTRAST_TO_NOISE if is_speck else _DENSE_CONTRAST_TO_NOISE if is_dense else _CONTRAST_TO_NOISE
            )
            aspect_ratio = sample_log_uniform(self.R, 1, 5) if self.R.randint(2) and not has_shell else 1
            outline = {"blur_px": blur_px, "aspect_ratio": aspect_ratio, "angle_rad": self.R.uniform(0, math.pi)}
            centre, profile = self.R.uniform(0, shape), self._draw_z_profile(slice_count)
            core = paint_ellipse(shape, centre, radius_px, **outline)
            self.inserts.append(_Insert(*core, np.outer(self._draw_contrasts(noise_sd_hu, ratios), profile)))
            if has_shell and not is_speck:  # A vessel wall, a capsule or an air gap, possibly on one side only.
                width_px = sample_log_uniform(self.R, *_SHELL_WIDTHS_PX)
                outer_centre = centre + width_px * self.R.uniform(-0.7, 0.7, 2)
                outer = paint_ellipse(shape, outer_centre, radius_px + width_px, **outline)
                contrasts_hu = self._draw_contrasts(noise_sd_hu, _SHELL_CONTRAST_TO_NOISE) * self.R.choice((-1, 1))
                shell_hu = np.outer(contrasts_hu, profile)
                self.inserts += [_Insert(*outer, shell_hu), _Insert(*core, -shell_hu)]

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.randomize(np.asarray(data[self.noise_key]))
        sample = dict(data)
        for key in self.key_iterator(sample):
            sample[key] = stack = np.array(sample[key], np.float32)
            for (rows, columns), coverage, contrasts_hu in self.inserts:
                stack[..., rows, columns] += contrasts_hu[..., None, None].astype(np.float32) * coverage
        return sample

    def _draw_z_profile(self, slice_count: int) -> np.ndarray:
        """Return the object's coverage of each slice: all of them, a few, or exactly one near the centre."""
        offsets, category = np.arange(slice_count) - slice_count // 2, self.R.randint(3)
        if slice_count == 1 or category == 0:
            return np.ones(slice_count)
        if category == 1:
            return (offsets == round(self.R.normal(0, 0.9))).astype(float)
        half_length = sample_log_uniform(self.R, 0.6, 4)
        return np.clip(half_length + 0.5 - np.abs(offsets - self.R.uniform(-1, 1) * (half_length + 1)), 0, 1)

    def _draw_contrasts(self, noise_sd_hu: np.ndarray, ratios: tuple[float, float]) -> np.ndarray:
        contrasts_hu = noise_sd_hu * sample_log_uniform(self.R, *ratios) * (1 if self.R.randint(3) else -1)
        if len(contrasts_hu) == 2:
            category = self.R.randint(10)
            if category < 2:
                contrasts_hu[category] = 0
            else:  # Differences in the density of water are equal at all energies.
                contrasts_hu[0] = contrasts_hu[1] * (1 if category < 4 else sample_log_uniform(self.R, *_ENERGY_GAINS))
        return contrasts_hu
