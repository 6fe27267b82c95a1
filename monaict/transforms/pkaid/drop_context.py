"""Missing neighbours, as in single-slice inference and at the ends of a run of slices."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.transforms import MapTransform, Randomizable


class RandDropContextd(Randomizable, MapTransform):
    """Replaces neighbours in a context stack with copies of its centre, which is how inference marks a missing slice.

    Args:
        drop_probability: the probability that all neighbours are replaced.
        truncate_probability: the probability that the stack ends early instead, on one side or on both.
        has_context_key: if the sample's value is false, all neighbours are replaced.
    """

    def __init__(
        self,
        keys: str | tuple[str, ...] = "image",
        *,
        drop_probability: float = 0.3,
        truncate_probability: float = 0.3,
        has_context_key: str = "has_context",
    ) -> None:
        MapTransform.__init__(self, keys)
        self.drop_probability, self.truncate_probability = drop_probability, truncate_probability
        self.has_context_key = has_context_key

    def randomize(self, data: int) -> None:
        """Draw the number of neighbours to retain on each side, out of `data`."""
        draw, self.retained_counts = self.R.random_sample(), [data, data]
        if draw < self.drop_probability:
            self.retained_counts = [0, 0]
        elif draw < self.drop_probability + self.truncate_probability and data:
            other_count = data if self.R.randint(5) else self.R.randint(data)
            self.retained_counts = self.R.permutation([self.R.randint(data), other_count]).tolist()

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        sample, centre = dict(data), np.shape(data[self.keys[0]])[1] // 2
        self.randomize(centre)
        before, after = self.retained_counts if data.get(self.has_context_key, True) else (0, 0)
        indices = np.arange(2 * centre + 1)
        indices[(indices < centre - before) | (indices > centre + after)] = centre
        for key in self.key_iterator(sample):
            sample[key] = np.asarray(sample[key]).take(indices, axis=1)
        return sample
