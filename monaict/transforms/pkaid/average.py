"""The thick slices that serve as the target."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.transforms import MapTransform, Randomizable

from monaict.utils.errors import MonaictError


class RandAverageSlicesd(Randomizable, MapTransform):
    """Replaces each slab with a context stack of thick slices, centred on the drawn slice.

    The thick slices overlap by about half, as in a reconstruction. The slab is mirrored at its ends.

    Args:
        slice_count: adjacent slices averaged into each thick slice.
        thin_probability: the probability of no averaging, which preserves detail as thin as a stent's struts.
        context_slices: the stack's slices on each side of its centre.
    """

    def __init__(
        self,
        keys: str | tuple[str, ...] = "label",
        *,
        slice_count: int = 5,
        thin_probability: float = 0.0,
        context_slices: int = 0,
        index_key: str = "slice_index",
    ) -> None:
        MapTransform.__init__(self, keys)
        if slice_count < 1:
            raise MonaictError(f"average_slices must be at least 1, got {slice_count}.")
        self.slice_count, self.thin_probability = slice_count, thin_probability
        self.context_slices, self.index_key = context_slices, index_key

    def randomize(self, data: Any = None) -> None:
        self.thickness = 1 if self.R.random_sample() < self.thin_probability else self.slice_count

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.randomize()
        sample = dict(data)
        offsets = np.arange(-self.context_slices, self.context_slices + 1) * ((self.thickness + 1) // 2)
        for key in self.key_iterator(sample):
            slab = np.asarray(sample[key])
            length = slab.shape[1]
            period = max(2 * length - 2, 1)
            centres = (int(data[self.index_key]) + offsets) % period
            centres = np.minimum(centres, period - centres)
            count = min(self.thickness, length)
            starts = np.clip(centres - count // 2, 0, length - count)
            sample[key] = slab[:, starts] if count == 1 else sum(slab[:, starts + i] for i in range(count)) / count
        return sample
