"""Samples with no structure, in which any structure in the output is false."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable

_LEVELS_HU = (-150.0, 250.0)


class RandUniformd(Randomizable, MapTransform):
    """With `probability`, replaces all `keys` with one random CT number. `flag_key` is then 1, and otherwise 0.

    A sample whose `paired_key` is true is left alone, since part of its noise is in its signal.
    """

    def __init__(
        self, keys: KeysCollection, *, probability: float, flag_key: str = "uniform", paired_key: str = "paired"
    ) -> None:
        MapTransform.__init__(self, keys)
        self.probability, self.flag_key, self.paired_key = probability, flag_key, paired_key

    def randomize(self, data: Any = None) -> None:
        self.is_uniform, self.level_hu = self.R.random_sample() < self.probability, self.R.uniform(*_LEVELS_HU)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.randomize()
        if not self.is_uniform or data.get(self.paired_key):
            return {**data, self.flag_key: 0.0}
        images = {key: np.full(data[key].shape, self.level_hu, np.float32) for key in self.key_iterator(data)}
        return {**data, **images, self.flag_key: 1.0}
