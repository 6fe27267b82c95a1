"""Convert a volume to the network's input, and its output to a volume. No file is accessed, as MONAI Deploy requires.

A volume is ordered (column, row, slice), as MONAI's loaders and MONAI Deploy return it. Intermediate arrays are
(slice, row, column), like all others in this package.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.data import MetaTensor
from monai.transforms import MapTransform
from monai.utils import convert_to_numpy

from monaict.io.padding import find_padding
from monaict.utils.constants import AIR_HU
from monaict.utils.errors import MonaictError

MAX_STRENGTH = 2.0

Item = Mapping[Hashable, Any]


class VolumeToSlabd(MapTransform):
    """Convert (column, row, slice) volumes of any dtype to float32 (slice, row, column) arrays."""

    def __call__(self, data: Item) -> Item:
        item = dict(data)
        for key in self.key_iterator(item):
            item[f"{key}_meta"] = getattr(item[key], "meta", None)
            item[key] = convert_to_numpy(item[key], dtype=np.float32).T
        return item


class FillPaddingd(MapTransform):
    """Fill padding with air, and store the mask as `KEY_padding` and the unmodified values as `KEY_original`.

    An existing mask is used, since only a file's reader has the tagged padding value.
    """

    def __call__(self, data: Item) -> Item:
        item = dict(data)
        for key in self.key_iterator(item):
            if f"{key}_padding" not in item:
                item[f"{key}_padding"] = find_padding(item[key])
            item[f"{key}_original"] = item[key]
            item[key] = np.where(item[f"{key}_padding"], np.float32(AIR_HU), item[key])
        return item


class StackChannelsd(MapTransform):
    """Replace the first key with a (slice, channel, row, column) tensor that has one channel for each key present."""

    def __call__(self, data: Item) -> Item:
        item = dict(data)
        channels = np.stack([item.pop(key) for key in self.key_iterator(data)], axis=1)
        item[self.keys[0]] = MetaTensor(np.ascontiguousarray(channels), meta=item.get(f"{self.keys[0]}_meta"))
        return item


class SelectCentreSlicesd(MapTransform):
    """Remove the slices that serve only as neighbours, so that arrays match the network's output.

    The item's `context_indices` is that of `SlabIndices`. If it is absent or None, every slice is a centre slice.
    """

    def __call__(self, data: Item) -> Item:
        item = dict(data)
        if (context_indices := item.get("context_indices")) is not None:
            for key in self.key_iterator(item):
                item[key] = item[key][context_indices[:, context_indices.shape[1] // 2]]
        return item


class ApplyStrengthd(MapTransform):
    """Convert the network's (slice, 1, row, column) output to the array `input + strength * (output - input)`."""

    def __init__(self, keys: str, *, source: str, strength: float) -> None:
        super().__init__(keys)
        if not 0 <= strength <= MAX_STRENGTH:
            raise MonaictError(f"strength must be from 0 to {MAX_STRENGTH:g} (1 is the full effect), got {strength:g}.")
        self.source, self.strength = source, np.float32(strength)

    def __call__(self, data: Item) -> Item:
        item = dict(data)
        original = item[f"{self.source}_original"]
        for key in self.key_iterator(item):
            denoised = convert_to_numpy(item[key])[:, 0]
            item[key] = denoised if self.strength == 1 else original + self.strength * (denoised - original)
        return item


class RestorePaddingd(MapTransform):
    """Restore the padding that `FillPaddingd` replaced in `source`."""

    def __init__(self, keys: str, *, source: str) -> None:
        super().__init__(keys)
        self.source = source

    def __call__(self, data: Item) -> Item:
        item = dict(data)
        for key in self.key_iterator(item):
            item[key] = np.where(item[f"{self.source}_padding"], item[f"{self.source}_original"], item[key])
        return item


class SlabToVolumed(MapTransform):
    """Convert (slice, row, column) arrays to (1, column, row, slice) volumes, as MONAI's writers expect."""

    def __call__(self, data: Item) -> Item:
        item = dict(data)
        for key in self.key_iterator(item):
            item[key] = item[key].T[None]
        return item


def get_denoised_slab(item: Item) -> np.ndarray:
    """Return the (slice, row, column) HU of a postprocessed item."""
    return item["pred"][0].T
