"""The noise-only image."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.transforms import MapTransform

# The part of a difference between signal-only slices that counts as noise, relative to its median and to the noise SD.
_MAX_MEDIAN_MULTIPLE, _MAX_NOISE_FRACTION = 4.0, 0.8


class NoiseOnlyd(MapTransform):
    """Writes `output_key`, (channels, rows, columns): the noisy slab minus the signal-only slab, at the drawn slice.

    That image has two errors, which grow with each round. It contains the anatomy that the signal-only image has lost,
    which the network then learns to erase. It also lacks the coarse noise that the signal-only image has retained,
    which the network then treats as anatomy.

    Args:
        keys: the noisy slab and the signal-only slab.
        use_neighbour: correct both errors with an adjacent slice, if there is one. Lost anatomy is in both slices'
            noise-only images, so it cancels in their difference. Retained noise is the small part of the difference
            between their signal-only images. The result has the SD of the plain noise-only image.
    """

    def __init__(
        self,
        keys: tuple[str, str] = ("noisy", "signal"),
        *,
        use_neighbour: bool = False,
        index_key: str = "noise_index",
        output_key: str = "noise",
    ) -> None:
        super().__init__(keys)
        self.use_neighbour, self.index_key, self.output_key = use_neighbour, index_key, output_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        noisy, signal = (np.asarray(data[key]) for key in self.keys)
        index = int(data[self.index_key])
        noise = noisy[:, index] - signal[:, index]
        if self.use_neighbour and noisy.shape[1] > 1:
            neighbour = abs(index - 1)
            removed = noise - (noisy[:, neighbour] - signal[:, neighbour])
            retained = signal[:, index] - signal[:, neighbour]
            removed_sd = _compute_channel_sd(removed)
            median = np.median(np.abs(retained[:, ::4, ::4]), axis=(1, 2), keepdims=True)
            limit = np.minimum(_MAX_MEDIAN_MULTIPLE * median, _MAX_NOISE_FRACTION * removed_sd)
            noise = (removed + retained.clip(-limit, limit)) * (_compute_channel_sd(noise) / (removed_sd + 1e-3))
        return {**data, self.output_key: noise}


def _compute_channel_sd(images: np.ndarray) -> np.ndarray:
    return images[:, ::3, ::3].std(axis=(1, 2), keepdims=True)
