"""Fine texture that the target denoiser removed, returned to the signal."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable


class RandRetainTextured(Randomizable, MapTransform):
    """Adds a random fraction of `residual_key`, which the target denoiser removed from the scan, to all `keys`.

    Part of that residual is real texture. A network whose targets lack it learns to erase it too. The result has at
    most half the SD of the noise under `noise_key`, so that the network still learns to remove noise.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        fractions: Sequence[float],
        residual_key: str = "residual",
        noise_key: str = "noise",
    ) -> None:
        MapTransform.__init__(self, keys)
        self.fractions, self.residual_key, self.noise_key = fractions, residual_key, noise_key

    def randomize(self, data: Any = None) -> None:
        self.fraction = self.R.uniform(self.fractions[0], self.fractions[1])

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.randomize()
        if self.residual_key not in data:
            return dict(data)
        residual, noise = np.asarray(data[self.residual_key]), np.asarray(data[self.noise_key])
        fraction = min(self.fraction, float(noise[..., ::3, ::3].std() / (2 * residual[..., ::3, ::3].std() + 1e-6)))
        return {**data, **{key: np.asarray(data[key]) + fraction * residual for key in self.key_iterator(data)}}
