"""Directory operations that survive a power failure."""

import os
from contextlib import suppress
from pathlib import Path


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to disk. Windows cannot open a directory, and journals renames itself."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def create_directory(directory: Path) -> None:
    """Create `directory` and its missing parents, and flush each new entry."""
    if not directory.is_dir():
        create_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        sync_directory(directory.parent)


def move_path(source: Path, target: Path) -> None:
    """Rename `source` to `target`, creating the parent directory, and flush the new entry."""
    create_directory(target.parent)
    source.replace(target)
    sync_directory(target.parent)


def remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
