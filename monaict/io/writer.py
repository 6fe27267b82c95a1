"""The base class of the writers of all formats."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

import numpy as np

from monaict.io.derivation import Derivation
from monaict.io.series import Series, Slab
from monaict.io.staging import StagedOutput, translate_write_errors
from monaict.utils.errors import MonaictError


class SeriesWriter[S: Series](ABC):
    """Accepts a series' new slices in order. Output is staged until `commit`, and removed on any failure.

    As a context manager it commits when the block ends, and aborts when the block raises.
    """

    def __init__(self, series: S, derivation: Derivation, stage: StagedOutput) -> None:
        self.series, self.derivation, self.path = series, derivation, stage.target
        self.written = 0  # the number of slices staged so far
        self._stage = stage
        self._is_open = True

    def write(self, hu: np.ndarray, source: Slab | None = None) -> None:
        """Append (slices, rows, columns) HU in the standard view. Padding pixels keep the source's values.

        `source` is the result of `series.read` for the same slices. Passing it avoids decoding them again.
        """
        try:
            hu = np.asarray(hu, np.float32)
            if hu.shape[1:] != self.series.shape[1:] or self.written + len(hu) > self.series.shape[0]:
                raise ValueError(f"cannot add {hu.shape} after {self.written} slices of {self.series.shape}")
            for offset, image in enumerate(hu):
                slab, index = (source, offset) if source else (self.series.read(self.written, self.written + 1), 0)
                image = np.where(slab.padding[index], slab.hu[index], image)
                if not np.isfinite(image).all():
                    raise MonaictError(f"{self.series.path} gave NaN or infinite values; check the model's weights.")
                with translate_write_errors(self.path):
                    self._write_slice(image, slab.padding[index])
                self.written += 1
        except BaseException:
            self.abort()
            raise

    def commit(self) -> Path:
        """Publish the output atomically, and return its path."""
        try:
            if not self._is_open or self.written != self.series.shape[0]:
                raise ValueError(f"cannot commit {self.written} slices of {self.series.shape[0]}, or commit twice")
            with translate_write_errors(self.path):
                self._stage.publish(self._finish())
        finally:
            self.abort()
        return self.path

    def abort(self) -> None:
        """Remove any uncommitted output."""
        if self._is_open:
            self._is_open = False
            self._stage.close()

    @abstractmethod
    def _write_slice(self, hu: np.ndarray, padding: np.ndarray) -> None:
        """Stage slice number `self.written`."""

    @abstractmethod
    def _finish(self) -> Path:
        """Complete the staged file or directory, and return it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type | None, *exception_info: object) -> None:
        if exception_type is None and self._is_open:
            self.commit()
        self.abort()
