"""The study's copy of the pixels, in one encoding for all methods, so that only the image content differs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monaict.evaluation.comparison.pairing import Aligned
from monaict.evaluation.reader_study.study import Study
from monaict.io import Slab
from monaict.io.verification import partition_slices
from monaict.utils.constants import AIR_HU
from monaict.utils.errors import MonaictError
from monaict.utils.progress import Progress

# The range of a 12-bit scanner. A value outside it would identify the methods that do not clip.
MIN_HU, MAX_HU = -1024, 3071
PIXEL_DTYPE = np.dtype("<i2")


def get_image_path(study_directory: Path, case_index: int, source_index: int) -> Path:
    return study_directory / "images" / f"case-{case_index + 1:03d}" / f"source-{source_index + 1}.npy"


def write_case_images(study_directory: Path, case_index: int, sources: Sequence[Aligned], progress: Progress) -> None:
    """Store each source as whole HU. A pixel that is fill in any source becomes `MIN_HU` in all of them."""
    shape = (len(sources[0].indices), *map(int, sources[0].series.plane.shape))
    packed_masks = np.zeros((*shape[:2], -(-shape[2] // 8)), np.uint8)
    paths = [get_image_path(study_directory, case_index, index) for index in range(len(sources))]
    paths[0].parent.mkdir(parents=True)
    for path, (series, indices) in zip(paths, sources, strict=True):
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": PIXEL_DTYPE.str, "fortran_order": False, "shape": shape}
            )
            for slab_range in partition_slices(shape):
                slab = series.take(indices[slab_range])
                packed_masks[slab_range] |= np.packbits(find_fill(slab), axis=-1)
                file.write(np.clip(np.rint(slab.filled), MIN_HU, MAX_HU).astype(PIXEL_DTYPE).tobytes())
                progress.advance(len(slab_range))
        series.release_voxels()
    for path in paths:
        for slice_index in np.flatnonzero(packed_masks.any(axis=(1, 2))):
            volume = np.load(path, mmap_mode="r+")  # mapped anew, so that one slice at a time is resident
            volume[slice_index][np.unpackbits(packed_masks[slice_index], axis=-1, count=shape[2]).view(bool)] = MIN_HU


def find_fill(slab: Slab) -> np.ndarray:
    """Return the padding, and the constant air outside a round field of view that scanners do not tag as padding.

    The latter is each row's prefix and suffix of the value in the nearest corner, if that corner is constant.
    """
    mask = slab.padding.copy()
    middle = slab.hu.shape[1] // 2
    for row_slice in (slice(None, middle + 1), slice(None, middle - 1 if middle else None, -1)):
        for column_step in (1, -1):
            hu = slab.hu[:, row_slice, ::column_step]
            is_corner_value = (hu == hu[:, :1, :1]) & (hu <= AIR_HU)
            is_corner_constant = is_corner_value[:, :3, :3].all(axis=(1, 2), keepdims=True)
            mask[:, row_slice, ::column_step] |= np.logical_and.accumulate(is_corner_value, axis=2) & is_corner_constant
    return mask


def open_volume(study_directory: Path, study: Study, case_index: int, source_index: int) -> np.ndarray:
    """Map one source of one case into memory, as (slice, row, column)."""
    path = get_image_path(study_directory, case_index, source_index)
    message = f"{path} is missing or damaged; restore it from a backup."
    try:
        volume = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise MonaictError(message) from error
    if list(volume.shape) != study.cases[case_index].shape or volume.dtype != PIXEL_DTYPE:
        raise MonaictError(message)
    return volume
