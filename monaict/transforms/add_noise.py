"""From a signal and a noise field to a training pair."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable

_LOWEST_STORED_HU = -1024.0


class RandAddNoised(Randomizable, MapTransform):
    """From `keys`, a signal and its noise, makes "image" = signal + noise and "label" = signal + `keep` x noise.

    Args:
        keep: applies only if the sample's `clean_key` is true or absent. Any other signal has noise of its own.
        clip_probability: of clipping the image at -1024 HU, as many scanners store it. A sample whose `paired_key` is
            true is never clipped.
    """

    def __init__(
        self,
        keys: KeysCollection = ("signal", "noise"),
        *,
        keep: float = 0.0,
        clip_probability: float = 0.0,
        clean_key: str = "clean",
        paired_key: str = "paired",
    ) -> None:
        MapTransform.__init__(self, keys)
        self.keep, self.clip_probability, self.clean_key, self.paired_key = (
            keep,
            clip_probability,
            clean_key,
            paired_key,
        )

    def randomize(self, data: Any = None) -> None:
        self.is_clipped = self.R.random_sample() < self.clip_probability

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.randomize()
        signal, noise = (np.asarray(data[key]) for key in self.keys)
        if self.is_clipped and not data.get(self.paired_key):
            noise = np.maximum(noise, np.minimum(_LOWEST_STORED_HU - signal, 0))
        label = signal + self.keep * noise if data.get(self.clean_key, True) else signal
        return {**data, "image": signal + noise, "label": label, self.keys[1]: noise}
