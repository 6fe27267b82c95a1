"""Restore fine-grained noise, so that the output's noise spectrum keeps the shape of the input's."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform
from monai.utils import convert_to_numpy
from scipy import ndimage


class PreserveTextured(MapTransform):
    """Add a fraction of the removed noise's high-pass component to the network's (slice, 1, row, column) output.

    With `removed = input - output`, the result is `output + fraction * (removed - gaussian(removed, sigma_px))`.
    A network removes high frequencies most, which leaves coarse noise. The high-pass component has zero mean, so
    CT numbers do not change. Slices are filtered independently, and padding contributes nothing.

    Args:
        source: the key of the network's input, for which `FillPaddingd` stored `_original` and `_padding` arrays.
        fraction: the weight of the high-pass component.
        sigma_px: the standard deviation of the Gaussian low-pass filter.
    """

    def __init__(self, keys: KeysCollection, *, source: str, fraction: float = 0.6, sigma_px: float = 1.0) -> None:
        super().__init__(keys)
        self.source, self.fraction, self.sigma_px = source, fraction, sigma_px

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        original, padding = item[f"{self.source}_original"][:, None], item[f"{self.source}_padding"][:, None]
        for key in self.key_iterator(item):
            denoised = convert_to_numpy(item[key])
            removed = np.where(padding, np.float32(0), original - denoised)
            low_pass = ndimage.gaussian_filter(removed, self.sigma_px, axes=(-2, -1))
            item[key] = denoised + np.float32(self.fraction) * (removed - low_pass)
        return item
