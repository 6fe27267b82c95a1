"""The overwrite policy and error messages for series output, on top of `monaict.utils.atomic`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from monaict.utils.atomic import StagingDirectory, lock_directory, sync_tree
from monaict.utils.errors import MonaictError

State = Literal["missing", "done", "conflict"]


@contextmanager
def translate_write_errors(target: Path) -> Iterator[None]:
    """Convert an `OSError`, such as ENOSPC or EROFS, to a `MonaictError` that names `target`."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or "the disk may be full"
        raise MonaictError(
            f"{target} cannot be written ({cause}); free some space or choose another directory."
        ) from error


def create_output_conflict_error(target: Path) -> MonaictError:
    return MonaictError(
        f"{target} already exists and was not made from this input with these settings; "
        "choose another output directory, or set `overwrite` to replace it."
    )


def create_input_conflict_error(target: Path) -> MonaictError:
    return MonaictError(f"{target} is part of the input and is never replaced; choose another output directory.")


class StagedOutput(StagingDirectory):
    """The staging directory, `path`, of one series whose final location is `target`."""

    def __init__(
        self, output_directory: Path, target: Path, get_state: Callable[[], State], *, overwrite: bool
    ) -> None:
        self.target, self._get_state, self._overwrite = target, get_state, overwrite
        if not overwrite and get_state() == "conflict":
            raise create_output_conflict_error(target)
        with translate_write_errors(target):
            super().__init__(output_directory)

    def publish(self, staged_path: Path) -> None:
        """Move a finished file or directory to `target`. Identical output from a concurrent job is kept."""
        sync_tree(staged_path)
        with lock_directory(self.parent_directory):
            state = "conflict" if self._overwrite and os.path.lexists(self.target) else self._get_state()
            if state == "conflict" and not self._overwrite:
                raise create_output_conflict_error(self.target)
            if state != "done":
                self.replace_target(staged_path, self.target)
