"""The slice that a context stack is centred on."""

from collections.abc import Hashable, Mapping
from typing import Any

from monai.transforms import MapTransform


class ExtractCentreSliced(MapTransform):
    """Reduces (..., slices, rows, columns) to (..., rows, columns)."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: data[key][..., data[key].shape[-3] // 2, :, :] for key in self.key_iterator(data)}}
