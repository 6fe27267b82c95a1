"""The symmetries of a square patch, without MONAI's metadata tracking."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable


class RandFlipTransposed(Randomizable, MapTransform):
    """Flips each of the last two axes of all `keys` with probability 0.5, and with `transpose` may also swap them."""

    def __init__(self, keys: KeysCollection, *, transpose: bool = False, allow_missing_keys: bool = False) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        self.transpose = transpose

    def randomize(self, data: Any = None) -> None:
        self.row_step, self.column_step, swap_sign = (1 if draw < 0.5 else -1 for draw in self.R.random_sample(3))
        self.swaps_axes = self.transpose and swap_sign < 0

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.randomize()
        sample = dict(data)
        for key in self.key_iterator(sample):
            flipped = np.asarray(sample[key])[..., :: self.row_step, :: self.column_step]
            sample[key] = np.ascontiguousarray(flipped.swapaxes(-1, -2) if self.swaps_axes else flipped)
        return sample
