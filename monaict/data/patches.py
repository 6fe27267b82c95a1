"""Training samples that are a function of the seed and their index alone, and the loaders that batch them."""

import itertools
import os
import signal
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from monai.transforms import Compose, LazyTrait, Randomizable
from torch import distributed
from torch.utils.data import DataLoader, Dataset

from monaict.utils.errors import MonaictError

_SAMPLES_PER_ROUND = 2**40


class SampleSource(Protocol):
    """Whole images from which patches are cropped."""

    def prepare(self) -> None:
        """Fill the cache if necessary. Called in the main process, before any worker starts."""

    def draw(self, random: np.random.RandomState) -> dict[str, Any]:
        """Return the input of the first transform."""


class Position(Protocol):
    """The progress of a training: the round, and the steps completed within it."""

    round: int
    step: int


class PatchDataset(Dataset):
    """Sample `i` is `transform(source.draw(random))`, with all randomness seeded by `(seed, i)`.

    `transform` may hold any MONAI dictionary transform that returns one sample. Only `keys` are returned, as plain
    float32 tensors. `length` bounds a validation set; training uses indices beyond it.
    """

    def __init__(
        self,
        *,
        source: SampleSource,
        transform: Compose,
        seed: int,
        length: int = 1,
        keys: Sequence[str] = ("image", "label"),
    ) -> None:
        self.source, self.seed, self.length, self.keys = source, seed, length, keys
        self.transforms = transform.flatten().transforms if type(transform) is Compose else (transform,)
        self.random = np.random.RandomState(0)

    def prepare(self) -> None:
        """Fill the source's cache. Call this in the main process, before any worker starts."""
        self.source.prepare()

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        self.prepare()
        self.random.seed([self.seed, *divmod(index, 2**32)])
        data = self.source.draw(self.random)
        # All transforms share one generator; `Compose.set_random_state` would create and seed one for each.
        for transform in self.transforms:
            if isinstance(transform, Randomizable):
                transform.set_random_state(state=self.random)
            options = {"lazy": False} if isinstance(transform, LazyTrait) else {}
            data = transform(data, **options)
        return {key: _convert_to_tensor(data[key]) for key in self.keys}


def _convert_to_tensor(value: Any) -> torch.Tensor:
    array = value.numpy(force=True) if isinstance(value, torch.Tensor) else value
    return torch.from_numpy(np.array(array, dtype=np.float32, order="C"))


class StepLoader:
    """An infinite iterable of batches, starting at the value of `position` when the first batch is requested.

    Step `s` always holds samples `s * batch_size` onwards, split among ranks, so neither resuming nor the number of
    workers or ranks changes the result. Workers restart in each round, so that they see that round's data.

    Args:
        batch_size: samples in one step, over all ranks.
        workers: by default none on a CPU, where cropping is a small part of a step, and several for a GPU.
        start_method: the workers' multiprocessing start method, such as "fork"; by default Python's.
    """

    def __init__(
        self,
        *,
        dataset: PatchDataset,
        position: Position,
        batch_size: int,
        device: torch.device | str,
        workers: int | None = None,
        start_method: str | None = None,
    ) -> None:
        self.dataset, self.position, self.batch_size = dataset, position, batch_size
        self.start_method = start_method
        self.is_cuda = torch.device(device).type == "cuda"
        self.workers = workers if workers is not None else min(8, (os.cpu_count() or 1) - 1) if self.is_cuda else 0

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        rank, world_size = (
            (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
        )
        if self.batch_size < 1 or self.batch_size % world_size:
            raise MonaictError(
                f"batch_size must be a positive multiple of the process count ({world_size}), got {self.batch_size}."
            )
        self.dataset.prepare()
        first_index = self.position.round * _SAMPLES_PER_ROUND + self.position.step * self.batch_size
        starts = itertools.count(first_index, self.batch_size)
        yield from DataLoader(
            self.dataset,
            batch_sampler=(list(range(start + rank, start + self.batch_size, world_size)) for start in starts),
            num_workers=self.workers,
            pin_memory=self.is_cuda,
            multiprocessing_context=self.start_method if self.workers else None,
            worker_init_fn=_ignore_interrupts,
        )


def _ignore_interrupts(_worker_index: int) -> None:
    """Leave SIGINT to the trainer, which saves a checkpoint before it stops the workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def create_validation_loader(*, dataset: PatchDataset, batch_size: int) -> DataLoader:
    """Return a loader of the first `len(dataset)` samples, the same on every rank."""
    return DataLoader(dataset, batch_size=batch_size, sampler=range(len(dataset)))
