"""The noise level of a training sample."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable


class RandScaleNoised(Randomizable, MapTransform):
    """Multiplies all `keys` by one factor from the sample's (lowest, highest) range under `levels_key`.

    Factors near the range's geometric mean are the most frequent. The factor also gets a random sign, unless the
    sample's `paired_key` is true.
    """

    def __init__(self, keys: KeysCollection, *, levels_key: str = "levels", paired_key: str = "paired") -> None:
        MapTransform.__init__(self, keys)
        self.levels_key, self.paired_key = levels_key, paired_key

    def randomize(self, data: Any = None) -> None:
        self.exponent, self.sign = self.R.triangular(0, 0.5, 1), 1 if self.R.random_sample() < 0.5 else -1

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.randomize()
        low, high = data[self.levels_key]
        factor = low * math.pow(high / low, self.exponent) * (1 if data.get(self.paired_key) else self.sign)
        return {**data, **{key: np.asarray(data[key]) * factor for key in self.key_iterator(data)}}
