"""Random objects in the signal, so that a network trusts what it measures over what it has seen."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable

from monaict.simulation.lesions import Region, paint_ellipse
from monaict.utils.constants import AIR_HU
from monaict.utils.sampling import sample_log_uniform

Range = tuple[float, float]
_PERIODS_PX = (2.2, 10.0)


def add_above_air(image: np.ndarray, region: Region, change_hu: np.ndarray) -> None:
    """Add `change_hu` to a region of (..., rows, columns) in place, without lowering any pixel below air."""
    view = image[(..., *region)]
    view += np.maximum(change_hu, np.minimum(AIR_HU - view, 0))


class RandInsertsd(Randomizable, MapTransform):
    """Adds the same soft-edged ellipses to all `keys`, unless the sample's `skip_key` is true.

    Args:
        probability: of up to three lesions, mostly faint, and some as dense as bone or metal.
        edge_probability: of one wide, dense and sharp object. Most scans have soft kernels, and a network that has
            seen few sharp edges softens them.
        texture_probability: of up to three patches of bars, or of mottle like spongy bone's. Mottle resembles the
            noise of a sharp kernel, so it is the rarer of the two.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        probability: float,
        edge_probability: float = 0.0,
        texture_probability: float = 0.0,
        skip_key: str = "uniform",
    ) -> None:
        MapTransform.__init__(self, keys)
        self.probability, self.edge_probability = probability, edge_probability
        self.texture_probability, self.skip_key = texture_probability, skip_key

    def randomize(self, data: Sequence[int]) -> None:
        """Draw `self.inserts`, as (region, change in HU), for an image of shape `data`."""
        self.inserts = []
        for _ in range(self._draw_count(self.probability, 3)):
            draw = self.R.random_sample()
            contrasts_hu = (8, 80) if draw < 0.62 else (80, 2500) if draw < 0.97 else (2500, 30000)
            self.inserts.append(self._draw_insert(data, contrasts_hu, radii_px=(1.5, 24), blurs_px=(0.3, 1.4)))
        for _ in range(self._draw_count(self.edge_probability, 1)):
            self.inserts.append(self._draw_insert(data, (200, 2000), radii_px=(8, 48), blurs_px=(0.25, 1.2)))
        for _ in range(self._draw_count(self.texture_probability, 3)):
            region, change_hu = self._draw_insert(data, (50, 1200), radii_px=(5, 22), blurs_px=(0.4, 1.7))
            texture = self._draw_texture(change_hu.shape, wave_count=12 if self.R.random_sample() < 0.15 else 1)
            self.inserts.append((region, change_hu * (self.R.random_sample() + texture) / 2))

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        sample = dict(data)
        if sample.get(self.skip_key):
            return sample
        self.randomize(sample[self.keys[0]].shape[-2:])
        for key in self.key_iterator(sample):
            sample[key] = np.asarray(sample[key]).astype(np.float32)
            for region, change_hu in self.inserts:
                add_above_air(sample[key], region, change_hu)
        return sample

    def _draw_count(self, probability: float, max_count: int) -> int:
        return self.R.randint(max_count) + 1 if self.R.random_sample() < probability else 0

    def _draw_insert(
        self, shape: Sequence[int], contrasts_hu: Range, *, radii_px: Range, blurs_px: Range
    ) -> tuple[Region, np.ndarray]:
        contrast_hu = sample_log_uniform(self.R, *contrasts_hu)
        if contrast_hu < 1000 and self.R.random_sample() < 0.6:
            contrast_hu = -contrast_hu
        aspect_ratio = sample_log_uniform(self.R, 1, 1.6)
        region, coverage = paint_ellipse(
            shape,
            [self.R.uniform(0, length) for length in shape],
            sample_log_uniform(self.R, *radii_px) / aspect_ratio,
            blur_px=sample_log_uniform(self.R, *blurs_px),
            aspect_ratio=aspect_ratio,
            angle_rad=self.R.uniform(0, math.pi),
        )
        return region, contrast_hu * coverage

    def _draw_texture(self, shape: Sequence[int], wave_count: int) -> np.ndarray:
        """Plane waves of similar periods, in random directions. One wave makes bars, and many make mottle."""
        periods_px = sample_log_uniform(self.R, *_PERIODS_PX) * self.R.uniform(1, 1.6, (wave_count, 1))
        angles, phases = self.R.uniform(0, 2 * math.pi, (2, wave_count, 1))
        down = np.exp(1j * (2 * math.pi * np.sin(angles) / periods_px * np.arange(shape[0]) + phases))
        across = np.exp(2j * math.pi * np.cos(angles) / periods_px * np.arange(shape[1]))
        return (down.T @ across).real / math.sqrt(wave_count)
