"""Open a volume file of any format, and load its voxels as HU."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from monaict.io.hounsfield import find_hu_violation
from monaict.io.limits import MAX_FILE_VOXELS, find_size_violation
from monaict.io.series import InvalidSeriesError
from monaict.io.volumes.formats import detect_volume_format
from monaict.io.volumes.header import VolumeFile
from monaict.io.volumes.layout import SliceLayout
from monaict.io.volumes.payload import is_compressed
from monaict.utils.errors import MonaictError

# Reads whose slice indices rise in steps of at most this size form one ascending pass.
_MAX_SLICE_STEP = 8


def open_volume(path: Path) -> VolumeFile:
    """Return the validated header of `path`. Raises `InvalidSeriesError` or `UnsupportedFileError`."""
    with translate_read_errors():
        if not path.is_file():
            raise InvalidSeriesError("is a broken link or not a regular file; restore it")
        file = _read_header(path)
        # The slice axis is not known yet, so assume the longest: the limits on it are the loosest.
        *in_plane_shape, slice_count = sorted(file.frame_shape)
        if min(file.payload.shape, default=0) < 1:
            raise InvalidSeriesError("has an axis of size 0 or less; export it again")
        if reason := find_size_violation(slice_count, *in_plane_shape):
            raise InvalidSeriesError(reason)
        if math.prod(file.payload.shape) > MAX_FILE_VOXELS:
            raise InvalidSeriesError(f"has more than the limit of {MAX_FILE_VOXELS:,} voxels a file; split it")
        if not (math.isfinite(file.slope) and math.isfinite(file.intercept)):
            raise InvalidSeriesError("has a non-finite slope or intercept; correct its header")
        file.payload.validate_files()
        return file


def _read_header(path: Path) -> VolumeFile:
    # The imports are deferred, so that a search for DICOM does not load nibabel or pynrrd.
    volume_format = detect_volume_format(path)
    if volume_format != "nifti" and is_compressed(path):
        raise InvalidSeriesError("is a MetaImage or NRRD file compressed together with its header; decompress it")
    try:
        if volume_format == "nifti":
            from monaict.io.volumes.nifti import NiftiFile

            return NiftiFile.read_header(path)
        if volume_format == "nrrd":
            from monaict.io.volumes.nrrd import NrrdFile

            return NrrdFile.read_header(path)
        from monaict.io.volumes.metaimage import MetaImageFile

        return MetaImageFile.read_header(path)
    except KeyError as error:
        raise InvalidSeriesError(f"lacks the required header field {error}; export it again") from error
    except (ValueError, IndexError, OverflowError) as error:  # their messages can quote free text from the header
        raise InvalidSeriesError("has a malformed size, spacing or orientation in its header; correct it") from error


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Convert I/O and allocation failures to `InvalidSeriesError`."""
    try:
        yield
    except MemoryError as error:
        raise InvalidSeriesError("does not fit in memory; split it, or give it as DICOM") from error
    except OSError as error:
        raise InvalidSeriesError(f"cannot be read ({error.strerror}); check it and its data files") from error


def load_voxels(file: VolumeFile) -> np.ndarray:
    """Return the stored values of `file`, or raise `MonaictError`."""
    try:
        with translate_read_errors():
            return file.payload.read_array()
    except InvalidSeriesError as error:
        raise MonaictError(f"{file.path} {error}.") from error


class VoxelCache:
    """One series' voxels, retained between the reads of an ascending pass and released at its last slice.

    Any other read retains nothing, so sampling slices from many series does not accumulate volumes.
    """

    def __init__(self, file: VolumeFile, layout: SliceLayout) -> None:
        self._file, self._layout = file, layout
        self._lock = threading.Lock()
        self._voxels: np.ndarray | None = None
        self._next_index = 0
        self._hu_validated = False

    def __reduce__(self) -> tuple:
        return type(self), (self._file, self._layout)

    def get_voxels(self, indices: list[int]) -> np.ndarray:
        """Return all stored values, for a read of the slices at `indices`."""
        slice_count, stop = self._file.frame_count * len(self._layout.origins_mm), max(indices) + 1
        with self._lock:
            retained = self._voxels is not None
            voxels = self._load_hu_voxels() if self._voxels is None else self._voxels
            # A pass starts at slice 0, or with two consecutive reads. A retained one may also step back for context.
            max_step = _MAX_SLICE_STEP if self._next_index else 1
            contiguous = np.diff([self._next_index - 1, *sorted(indices)]).max() <= max_step
            in_pass = contiguous and (retained or stop > self._next_index)
            self._voxels = voxels if in_pass and stop < slice_count else None
            self._next_index = 0 if stop == slice_count else max(stop, self._next_index if retained else 0)
            return voxels

    def release_voxels(self) -> None:
        with self._lock:
            self._voxels, self._next_index = None, 0

    def _load_hu_voxels(self) -> np.ndarray:
        file, voxels = self._file, load_voxels(self._file)
        if not self._hu_validated:
            images = np.moveaxis(file.get_frames(voxels), self._layout.axes, (-3, -2, -1))
            if reason := find_hu_violation(images, file.slope, file.intercept):
                raise MonaictError(f"{file.path} {reason}.")
            self._hu_validated = True
        return voxels
