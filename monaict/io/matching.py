"""Match the slices of two series by position, never by UID, and verify the match from their pixels."""

import logging
from collections import Counter
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from monaict.io.alignment import Mismatch, is_shift_excluded
from monaict.io.series import Series
from monaict.io.verification import SAME_ANATOMY, CtNumbers, Relation, find_mismatch, partition_slices
from monaict.utils.errors import MonaictError

logger = logging.getLogger(__name__)

_MIN_LOGGED_SLICE_COUNT = 100
# The pixel tests that each image has passed, as (paired series, relation, slices). The origin test uses None.
_passed_tests: WeakKeyDictionary[Series, set[tuple[Series, Relation | None, range | None]]] = WeakKeyDictionary()


class PairingError(MonaictError):
    """Two readable series do not show the same slices."""


def match_slices(image: Series, paired: Series) -> np.ndarray:
    """Return, for each slice of `image`, the index of the slice of `paired` at the same position.

    Where a position repeats, the passes are matched in order. In-plane origins may differ only if the pixels of the
    middle slice prove the alignment. No other pixels are read: `verify_pair` tests them all.

    Raises:
        PairingError: the grids differ, or `paired` lacks a slice.
    """
    if reason := image.plane.find_difference(paired.plane):
        raise _create_pairing_error(image, paired, reason)
    tolerance_mm = 0.1 * min(*image.pixel_spacing_mm, image.slice_thickness_mm) + 0.01
    positions_mm, paired_positions_mm = image.positions_mm, paired.origins_mm @ image.plane.normal
    order = np.argsort(paired_positions_mm, kind="stable")
    starts = np.searchsorted(paired_positions_mm[order], positions_mm - tolerance_mm)
    stops = np.searchsorted(paired_positions_mm[order], positions_mm + tolerance_mm)
    use_counts: Counter[int] = Counter()
    indices = np.empty(image.shape[0], int)
    for index, (origin_mm, start, stop) in enumerate(zip(image.origins_mm, starts, stops, strict=True)):
        coplanar = np.sort(order[start:stop])
        if not len(coplanar):
            raise _create_pairing_error(image, paired, f"the second has no slice at {positions_mm[index]:g} mm")
        distances_mm = np.linalg.norm(paired.origins_mm[coplanar] - origin_mm, axis=1)
        passes = coplanar[distances_mm <= distances_mm.min() + 2 * tolerance_mm]
        if use_counts[passes[0]] == len(passes):
            reason = f"the first has more images at {positions_mm[index]:g} mm than the second"
            raise _create_pairing_error(image, paired, reason)
        indices[index] = passes[use_counts[passes[0]]]
        use_counts[passes[0]] += 1
    offsets_mm = paired.origins_mm[indices] - image.origins_mm
    distances_mm = np.linalg.norm(offsets_mm, axis=1)
    if distances_mm.max() > 2 * tolerance_mm and not _are_pixels_aligned(image, paired, indices, offsets_mm):
        reason = f"their fields of view lie {distances_mm.max():.3g} mm apart, and the pixels do not show otherwise"
        raise _create_pairing_error(image, paired, reason)
    return indices


def verify_pair(image: Series, paired: Series, relation: Relation, slabs: Sequence[range] | None = None) -> np.ndarray:
    """Return `match_slices(image, paired)`, after testing the headers and the pixels against `relation`.

    `slabs` are the ranges of the image's slices to test; all by default. One that passes is not read again.

    Raises:
        PairingError: the message names the first slice that fails, and the cause.
    """
    indices = match_slices(image, paired)
    passed_tests, all_slices = _passed_tests.setdefault(image, set()), range(len(indices))
    if (paired, relation, all_slices) in passed_tests:
        return indices
    if relation.ct_numbers in (CtNumbers.EQUAL, CtNumbers.UNCONSTRAINED) and (
        reason := find_spectrum_difference(image, paired)
    ):
        raise _create_pairing_error(image, paired, reason)
    try:
        for slices in [all_slices] if slabs is None else slabs:
            if (paired, relation, slices) in passed_tests:
                continue
            if mismatch := _find_range_mismatch(image, paired, indices, relation, slices):
                reason = f"at slice index {slices[mismatch.slice_index]}, the second {mismatch.reason}"
                raise _create_pairing_error(image, paired, reason)
            passed_tests.add((paired, relation, slices))
    finally:
        image.release_voxels()
        paired.release_voxels()
    return indices


def _find_range_mismatch(
    image: Series, paired: Series, indices: np.ndarray, relation: Relation, slices: range
) -> Mismatch | None:
    if len(slices) >= _MIN_LOGGED_SLICE_COUNT:
        logger.info("Verifying %d slices of %s against %s.", len(slices), image.path, paired.path)
    slabs = (slices[part.start : part.stop] for part in partition_slices((len(slices), *image.plane.shape)))
    slab_pairs = ((image.take(slab), paired.take(indices[slab])) for slab in slabs)
    return find_mismatch(slab_pairs, relation, image.pixel_spacing_mm)


def find_spectrum_difference(image: Series, paired: Series) -> str | None:
    """Describe how the recorded energies or tube voltages differ, if they do."""
    if image.energy_kev is not None and paired.energy_kev is not None:
        is_different = image.energy_kev != paired.energy_kev
        return f"their energies differ ({image.energy_kev:g} and {paired.energy_kev:g} keV)" if is_different else None
    if image.kvp and paired.kvp and abs(image.kvp - paired.kvp) > 1:
        return f"their tube voltages differ ({image.kvp:g} and {paired.kvp:g} kVp)"
    return None


def read_middle_slice(series: Series, indices: np.ndarray | None = None) -> np.ndarray:
    """Return the middle slice of `series`, or of its slices at `indices`, with air in place of the padding."""
    index = series.shape[0] // 2 if indices is None else indices[len(indices) // 2]
    hu = series.take([index]).filled[0]
    series.release_voxels()
    return hu


def format_series(series: Series) -> str:
    """Name a series in a message."""
    return str(series.path) if series.number is None else f"{series.path} (series {series.number})"


def _are_pixels_aligned(image: Series, paired: Series, indices: np.ndarray, offsets_mm: np.ndarray) -> bool:
    """Return whether the pixels contradict the headers' origins, which are wrong in LDCT-and-Projection-data."""
    if (paired, None, None) in _passed_tests.get(image, ()):
        return True
    middle = len(indices) // 2
    slabs = image.take([middle]), paired.take([indices[middle]])
    image.release_voxels()
    paired.release_voxels()
    offset_px = (
        image.plane.directions @ offsets_mm[np.linalg.norm(offsets_mm, axis=1).argmax()] / image.pixel_spacing_mm
    )
    shift_px = np.rint(offset_px / min(np.abs(offset_px).max(), 1)).astype(int)  # at least one pixel
    if not is_shift_excluded(slabs[0].filled, slabs[1].filled, slabs[0].padding | slabs[1].padding, shift_px):
        return False
    if find_mismatch([slabs], SAME_ANATOMY, image.pixel_spacing_mm):
        return False
    _passed_tests.setdefault(image, set()).add((paired, None, None))
    return True


def _create_pairing_error(image: Series, paired: Series, reason: str) -> PairingError:
    first, second = (format_series(series) if image.path == paired.path else series.path for series in (image, paired))
    return PairingError(f"{first} and {second} do not match: {reason}. Provide images of the same slices.")
