"""The network's input."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.transforms import MapTransform


class ReinsertNoised(MapTransform):
    """Writes `output_key`: the target plus the noise.

    The prior gets its own noise too, so the two-channel network is trained on what it reads in use: a prior whose
    remaining errors are correlated with the image's noise.

    Args:
        keys: the target and the noise.
        clean_prior: append the signal-only prior as a third channel. The two-channel network is then trained with
            that, as in the paper.
    """

    def __init__(
        self, keys: tuple[str, str] = ("label", "noise"), *, clean_prior: bool = False, output_key: str = "image"
    ) -> None:
        super().__init__(keys)
        self.clean_prior, self.output_key = clean_prior, output_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        target, noise = (np.asarray(data[key]) for key in self.keys)
        image = target + noise
        return {**data, self.output_key: np.concatenate([image, target[1:]]) if self.clean_prior else image}
