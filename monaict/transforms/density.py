"""Random tissue density."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable

from monaict.utils.constants import AIR_HU


class RandDensityd(Randomizable, MapTransform):
    """Scales the density of all `keys` by a factor within 1 ± `spread`, so that no CT number identifies a tissue."""

    def __init__(self, keys: KeysCollection, *, spread: float) -> None:
        MapTransform.__init__(self, keys)
        self.spread = spread

    def randomize(self, data: Any = None) -> None:
        self.factor = 1 + self.R.triangular(-self.spread, 0, self.spread)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.randomize()
        return {
            **data,
            **{key: (np.asarray(data[key]) - AIR_HU) * self.factor + AIR_HU for key in self.key_iterator(data)},
        }
