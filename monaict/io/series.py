"""The format-independent representation of a CT series, and the result of a search for series."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monaict.io.archive import compute_file_digest
from monaict.io.derivation import DerivationRecord
from monaict.io.geometry import Plane
from monaict.utils.constants import AIR_HU
from monaict.utils.errors import MonaictError


class Slab(NamedTuple):
    """Slices as (slice, row, column): float32 HU with padding values as stored, and the padding mask."""

    hu: np.ndarray
    padding: np.ndarray

    @property
    def filled(self) -> np.ndarray:
        """`hu` with the padding replaced by air."""
        return np.where(self.padding, np.float32(AIR_HU), self.hu)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Series(ABC):
    """A stack of CT images on one pixel grid, in the standard view and in order along the slice normal.

    Where positions repeat (contrast phases, time points), the passes are concatenated.
    """

    name: str  # unique within a `DiscoveryResult`; a relative path that is safe to write to
    path: Path  # the volume file, the single DICOM file, or the directory or zip archive of the DICOM files
    root: Path  # the input that was searched
    format: str  # dicom, nifti, mha or nrrd
    key: str  # opaque; distinguishes the series of one directory
    plane: Plane
    origins_mm: np.ndarray  # (slices, 3): the position of each slice's first pixel, in LPS
    runs: tuple[range, ...]  # evenly spaced adjacent slices, never across a gap, a phase or a repeat
    slice_thickness_mm: float
    number: int | None = None
    patient_key: str  # opaque; derived from PatientID, or from the path if `anonymous`
    anonymous: bool = True  # PatientID is absent or a placeholder
    study_key: str = ""  # opaque; empty when unknown
    acquired_s: np.ndarray | None = None  # each slice's acquisition time, in seconds after midnight
    energy_kev: float | None = None
    iterative: bool = False
    kernel: str = ""
    kvp: float | None = None  # the median over the slices; None if not recorded
    ctdi_vol_mgy: float | None = None  # the mean over the slices; None if not recorded
    derivation: DerivationRecord | None = None  # None unless monaict wrote the series

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.origins_mm), *self.plane.shape

    @property
    def pixel_spacing_mm(self) -> tuple[float, float]:
        """Between rows, then between columns."""
        return self.plane.spacing_mm

    @property
    def positions_mm(self) -> np.ndarray:
        """Each slice's position along the slice normal."""
        return self.origins_mm @ self.plane.normal

    @property
    def derivation_type(self) -> str:
        """The `Derivation.kind` of a series that monaict wrote, or an empty string."""
        return self.derivation.derivation_type if self.derivation else ""

    @property
    def denoised(self) -> bool:
        return self.derivation_type == "denoised"

    @property
    @abstractmethod
    def files(self) -> list[Path]:
        """The files that contain the series. Use `monaict.io.archive.open_file`, since they may be zip members."""

    def lies_in(self, path: Path) -> bool:
        """Whether replacing the file or directory at `path` would destroy part of the series."""
        resolved_path = path.resolve()
        return any(file.resolve().is_relative_to(resolved_path) for file in self.files)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the files' content, independent of their names and times. The first access reads every file."""
        digest = hashlib.sha256(self.key.encode())
        for path in self.files:
            try:
                digest.update(compute_file_digest(path))
            except OSError as error:
                raise MonaictError(f"{path} cannot be read ({error.strerror}); check the file.") from error
        return digest.hexdigest()

    def read(self, start: int = 0, stop: int | None = None) -> Slab:
        """The slices `[start:stop]`."""
        return self.take(range(self.shape[0])[start:stop])

    def take(self, indices: Sequence[int] | np.ndarray) -> Slab:
        """The slices at `indices`, in that order."""
        shape = (len(indices), *self.plane.shape)
        slab = Slab(np.empty(shape, np.float32), np.empty(shape, bool))
        for slab_index, index in enumerate(indices):
            slab.hu[slab_index], slab.padding[slab_index] = self._read_slice(index)
        return slab

    def release_voxels(self) -> None:  # noqa: B027 (optional hook)
        """Free any cached voxels. A later read loads them again."""

    @abstractmethod
    def _read_slice(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """One slice's HU and padding, in the standard view."""

    def __repr__(self) -> str:
        return f"<Series {self.name} {self.shape}>"


class FileDiagnostic(NamedTuple):
    """A skipped or failed file. `reason` continues a sentence that starts with the path."""

    path: Path
    reason: str
    # The series that a file in `DiscoveryResult.failed` belongs to, or may belong to. None: unknown, so possibly any.
    series_numbers: tuple[int, ...] | None = None

    def may_belong_to(self, series_number: int) -> bool:
        return self.series_numbers is None or series_number in self.series_numbers

    def __str__(self) -> str:
        return f"{self.path} {self.reason}."


@dataclass
class DiscoveryResult:
    """Usable CT series, skipped files that are not CT, and failed CT."""

    series: list[Series] = field(default_factory=list)
    skipped: list[FileDiagnostic] = field(default_factory=list)
    failed: list[FileDiagnostic] = field(default_factory=list)

    def require_series(self, path: Path | str) -> list[Series]:
        """Return the series, or raise an error that gives the reason why `path` has none."""
        if self.series:
            return self.series
        if self.failed:
            raise MonaictError(str(self.failed[0]))
        detail = f" ({self.skipped[0].path.name} {self.skipped[0].reason})" if self.skipped else ""
        raise MonaictError(f"{path} holds no CT{detail}; give DICOM CT, NIfTI, MHA or NRRD files.")

    def require_intact_series(self, path: Path | str) -> list[Series]:
        """Like `require_series`, but any failed CT is an error, since a similar series could be paired instead."""
        if self.failed:
            raise MonaictError(str(self.failed[0]))
        return self.require_series(path)

    def require_original_series(self, path: Path | str, series_number: int | None = None) -> Series:
        """Return the only series, or the only one with `series_number`. It must not be denoised already."""
        series_list = self.require_series(path)
        selected = [series for series in series_list if series_number in (None, series.number)]
        if len(selected) != 1:
            numbers = ", ".join(str(series.number) for series in series_list[:20] if series.number is not None)
            raise MonaictError(
                f"{path} has {len(selected)} matching series, expected 1. Give the path of one series"
                + (f", or select a series number: {numbers}." if numbers else ".")
            )
        if selected[0].denoised:
            raise MonaictError(f"{selected[0].path} is already denoised; give the scanner's original series.")
        return selected[0]


class UnsupportedFileError(Exception):
    """The file is not CT. The message is a `FileDiagnostic.reason`."""


class InvalidSeriesError(Exception):
    """The file is CT, or may be, and cannot be used. The message is a `FileDiagnostic.reason`."""


TRUNCATED_REASON = "is cut off or damaged; copy or export it again"
