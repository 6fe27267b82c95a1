"""Atomic writes of files and directories.

Output is built in `.partial/` inside the directory that receives it, so that the final rename stays on one file
system and every process that can write the output sees the same locks:

    DIRECTORY/.partial/lock            held briefly, while entries of DIRECTORY or `.partial` change
    DIRECTORY/.partial/job-XXXX/lock   held for as long as that writer lives

The operating system releases a dead process's locks, which identifies a staging directory as stale. The last writer
to finish removes `.partial`.
"""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

STAGING_DIRECTORY_NAME = ".partial"
_LOCK_NAME = "lock"
_LOCK_POLL_INTERVAL_S = 0.005
_MAX_LOCK_ATTEMPTS = 100


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Exclude other threads and processes that lock `directory`, creating it if necessary. Not reentrant."""
    staging_root = directory / STAGING_DIRECTORY_NAME
    lock = _acquire_directory_lock(staging_root)
    try:
        yield
    finally:
        # POSIX: unlink while locked, so that a waiter cannot lock this inode. Windows refuses, and unlinks on release.
        with suppress(OSError):
            (staging_root / _LOCK_NAME).unlink()
        lock.release()
        with suppress(OSError):
            staging_root.rmdir()


def _acquire_directory_lock(staging_root: Path) -> FileLock:
    """Retry if a finishing writer removes `staging_root` between its creation and that of the lock file."""
    attempts_left = _MAX_LOCK_ATTEMPTS
    while True:
        try:
            staging_root.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                staging_root.mkdir()
                with suppress(OSError):  # every account that may write the output may stage it too
                    staging_root.chmod(stat.S_IMODE(staging_root.parent.stat().st_mode))
            lock = FileLock(staging_root / _LOCK_NAME, mode=0o666)
            lock.acquire(poll_interval=_LOCK_POLL_INTERVAL_S)
            return lock
        except (FileNotFoundError, FileExistsError):
            attempts_left -= 1
            if not attempts_left:
                raise


def remove_stale_staging(directory: Path) -> None:
    """Remove the staging directories that killed processes left in `directory`. Those of live writers are kept."""
    with suppress(OSError):
        if (directory / STAGING_DIRECTORY_NAME).is_dir():
            with lock_directory(directory):
                _remove_unlocked_jobs(directory / STAGING_DIRECTORY_NAME)


def _remove_unlocked_jobs(staging_root: Path) -> None:
    if staging_root.is_symlink():
        return
    for job_directory in [*staging_root.glob("job-*"), *staging_root.glob("series-*")]:  # 0.2.0 wrote series-*
        with suppress(OSError):  # includes filelock.Timeout, which means that the writer is alive
            with FileLock(job_directory / _LOCK_NAME, timeout=0):
                pass
            shutil.rmtree(job_directory)


class StagingDirectory:
    """An empty scratch directory, `path`, on the file system of `parent_directory`. Also a context manager.

    Creating one removes the stale ones beside it. `close` removes it, and any directories created for it that are
    still empty.
    """

    def __init__(self, parent_directory: Path) -> None:
        self.parent_directory = parent_directory
        self._created_directories = [
            path for path in (parent_directory, *parent_directory.parents) if not path.exists()
        ]
        with lock_directory(parent_directory):
            _remove_unlocked_jobs(parent_directory / STAGING_DIRECTORY_NAME)
            self._job_directory = Path(tempfile.mkdtemp(prefix="job-", dir=parent_directory / STAGING_DIRECTORY_NAME))
            self._liveness_lock = FileLock(self._job_directory / _LOCK_NAME, thread_local=False)
            self._liveness_lock.acquire()
            self.path = self._job_directory / "content"
            self.path.mkdir()

    def replace_target(self, staged_path: Path, target: Path) -> None:
        """Rename `staged_path` to `target`, whatever is there. Call `sync_tree` first, and hold `lock_directory`."""
        target.parent.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(target) or not (staged_path.is_dir() or target.is_dir()):
            staged_path.replace(target)
            return
        backup_path = target.rename(self._job_directory / "replaced")  # rename cannot replace a non-empty directory
        try:
            staged_path.replace(target)
        except BaseException:
            backup_path.rename(target)
            raise

    def close(self) -> None:
        """Remove the staging directory. Needs no free space, so it also works after ENOSPC."""
        shutil.rmtree(self.path, ignore_errors=True)
        self._liveness_lock.release()
        shutil.rmtree(self._job_directory, ignore_errors=True)
        remove_stale_staging(self.parent_directory)
        with suppress(OSError):
            for directory in self._created_directories:
                directory.rmdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()


def sync_tree(path: Path) -> None:
    """Flush a file, or every file below a directory, to disk, so that a power failure cannot expose empty files."""
    for file_path in _list_files(path) if path.is_dir() else [path]:
        with file_path.open("r+b") as file:
            os.fsync(file.fileno())


def _list_files(directory: Path) -> list[Path]:
    return [path for path in directory.rglob("*") if path.is_file()]


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a staging path with the name of `path`. The file written there replaces `path` if the block succeeds."""
    with StagingDirectory(path.parent) as staging:
        staged_path = staging.path / path.name
        yield staged_path
        sync_tree(staged_path)
        staged_path.replace(path)


@contextmanager
def write_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield an empty staging directory, which becomes `path` in one rename if the block succeeds.

    Raises:
        OSError: `path` is by then neither missing nor an empty directory. Its content is never replaced.
    """
    target = path.resolve()
    with StagingDirectory(target.parent) as staging:
        yield staging.path
        sync_tree(staging.path)
        remove_stale_staging(target)
        staging.path.replace(target)


@contextmanager
def update_directory(path: Path, *, sort_key: Callable[[Path], Any] | None = None) -> Iterator[Path]:
    """Yield an empty staging directory, whose files are moved into the directory `path` if the block succeeds.

    Each file is replaced atomically, other files in `path` are kept, and concurrent updates do not interleave. Unlike
    `write_directory_atomically`, this works on a mount point or the working directory.

    Args:
        sort_key: orders the relative paths, so that the file that marks the directory as complete can move last.
    """
    with StagingDirectory(path) as staging:
        yield staging.path
        sync_tree(staging.path)
        relative_paths = [file_path.relative_to(staging.path) for file_path in _list_files(staging.path)]
        with lock_directory(path):
            for relative_path in sorted(relative_paths, key=sort_key):
                (path / relative_path).parent.mkdir(parents=True, exist_ok=True)
                (staging.path / relative_path).replace(path / relative_path)


def is_empty_directory(path: Path) -> bool:
    """Whether `path` is a directory that contains nothing but staging data."""
    return path.is_dir() and all(entry.name == STAGING_DIRECTORY_NAME for entry in path.iterdir())
