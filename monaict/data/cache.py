"""The training cache: arrays on disk, each named by a digest of its inputs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import distributed

from monaict import __version__
from monaict.utils.atomic import write_atomically
from monaict.utils.hashing import compute_digest
from monaict.utils.parallel import map_parallel
from monaict.utils.progress import Progress


@dataclass(frozen=True)
class CacheEntry:
    """An array that `build` computes. `key` must hold its data's fingerprint and every setting that it depends on."""

    key: object
    build: Callable[[], np.ndarray]


def fill_cache(
    cache_dir: str | Path, entries: Sequence[CacheEntry], *, label: str, threads: bool = False
) -> list[Path]:
    """Build the entries that are missing from `cache_dir`, partitioned among ranks, and return each entry's path.

    Files are written atomically and never modified, so a reader cannot see stale or partial data. With `threads`,
    entries are built in parallel.
    """
    paths = [Path(cache_dir) / f"{compute_digest(__version__, entry.key)[:24]}.npy" for entry in entries]
    jobs = list(zip(paths, entries, strict=True))
    if distributed.is_initialized():
        _build_missing_entries(jobs[distributed.get_rank() :: distributed.get_world_size()], label, threads)
        distributed.barrier()
    # A rank without a shared file system builds the other ranks' entries too.
    _build_missing_entries(jobs, label, threads)
    return paths


def _build_missing_entries(jobs: list[tuple[Path, CacheEntry]], label: str, threads: bool) -> None:
    pending_jobs = [(path, entry) for path, entry in jobs if not path.exists()]
    with Progress(label, len(pending_jobs)) as progress:

        def build_entry(job: tuple[Path, CacheEntry]) -> None:
            path, entry = job
            array = entry.build()
            with write_atomically(path) as staged_path:
                np.save(staged_path, array)
            progress.advance()

        if threads:
            map_parallel(build_entry, pending_jobs)
        else:
            for job in pending_jobs:
                build_entry(job)


@functools.lru_cache(maxsize=200)  # Each memory map holds a file descriptor.
def open_cached(path: Path) -> np.ndarray:
    """Return a cached array as a read-only memory map."""
    return np.asarray(np.load(path, mmap_mode="r"))
