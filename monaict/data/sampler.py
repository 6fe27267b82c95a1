"""The base class of both bundles' training samplers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np


class CachedSampler(ABC):
    """Fills a disk cache once, and then draws weighted entries from it."""

    worker_attributes: ClassVar[tuple[str, ...]]
    """The attributes that `read_sample` uses. Only these are pickled for a worker process."""

    _cumulative_weights: np.ndarray | None = None

    @abstractmethod
    def build_cache(self) -> Sequence[float] | np.ndarray:
        """Build the missing cache files, and return each entry's sampling weight."""

    @abstractmethod
    def read_sample(self, index: int, random: np.random.RandomState) -> dict[str, Any]:
        """Return the input of the first transform, from the entry at `index`."""

    def prepare(self) -> None:
        """Fill the cache unless it is current. The main process calls this before any worker starts."""
        if self._cumulative_weights is None:
            self._cumulative_weights = np.cumsum(self.build_cache())

    def invalidate_cache(self) -> None:
        """Make the next `prepare` call `build_cache` again."""
        self._cumulative_weights = None

    def draw(self, random: np.random.RandomState) -> dict[str, Any]:
        assert self._cumulative_weights is not None, "prepare() must be called before draw()"
        threshold = (1 - random.random_sample()) * self._cumulative_weights[-1]
        return self.read_sample(int(self._cumulative_weights.searchsorted(threshold)), random)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("_cumulative_weights", *self.worker_attributes)}
