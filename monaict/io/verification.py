"""Verify from their pixels that two stacks of slices show the same scan."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum, auto
from itertools import batched

import numpy as np

from monaict.io import contrast
from monaict.io.alignment import MIN_SIZE_PX, Mismatch, find_misalignment, have_uniformly_shared_noise
from monaict.io.scan_field import find_scan_field_rim
from monaict.io.series import Slab

_MAX_SLAB_PIXEL_COUNT = 2**21
_MAX_SLAB_SLICE_COUNT = 8
_MAX_WORKER_COUNT = 4


class CtNumbers(Enum):
    """How the CT numbers of the paired series relate to those of the image."""

    EQUAL = auto()
    LOWER_ENERGY = auto()
    HIGHER_ENERGY = auto()
    UNKNOWN_ENERGY = auto()
    UNCONSTRAINED = auto()


@dataclass(frozen=True)
class Relation:
    """What the paired series must satisfy, besides showing the image's anatomy pixel for pixel.

    Attributes:
        max_noise_ratio: the limit on its noise as a multiple of the image's, which detects swapped arguments.
    """

    ct_numbers: CtNumbers
    max_noise_ratio: float | None = None


SAME_ANATOMY = Relation(CtNumbers.UNCONSTRAINED)
LESS_NOISE = Relation(CtNumbers.EQUAL, max_noise_ratio=1.3)
"""A label, a reference or an iterative reconstruction."""


def partition_slices(shape: tuple[int, ...]) -> list[range]:
    """Split the slices of a (slices, rows, columns) stack into slabs of bounded size."""
    length = int(np.clip(_MAX_SLAB_PIXEL_COUNT // max(shape[1] * shape[2], 1), 2, _MAX_SLAB_SLICE_COUNT))
    return [range(start, min(start + length, shape[0])) for start in range(0, shape[0], length)]


def find_mismatch(
    slab_pairs: Iterable[tuple[Slab, Slab]], relation: Relation, pixel_spacing_mm: tuple[float, float] | None = None
) -> Mismatch | None:
    """Return the first evidence against `relation` in consecutive (image, paired) slabs. Every slice is tested.

    With `pixel_spacing_mm`, the rim of the scan field is ignored.
    """

    def compare_slabs(item: tuple[int, Slab, Slab]) -> Mismatch | None:
        start, image, paired = item
        mismatch = _find_slab_mismatch(image, paired, relation, pixel_spacing_mm)
        return mismatch and Mismatch(start + mismatch.slice_index, mismatch.reason)

    worker_count = min(os.cpu_count() or 1, _MAX_WORKER_COUNT)
    with ThreadPoolExecutor(worker_count) as pool:
        for batch in batched(_overlap_slabs(slab_pairs), worker_count):
            if mismatch := next(filter(None, pool.map(compare_slabs, batch)), None):
                return mismatch
    return None


def _overlap_slabs(slab_pairs: Iterable[tuple[Slab, Slab]]) -> Iterator[tuple[int, Slab, Slab]]:
    """Yield each pair with the index of its first slice, preceded by the last slice of the previous pair."""
    previous, start = None, 0
    for pair in slab_pairs:
        if previous is None:
            image, paired = pair
        else:
            image, paired = (
                Slab(np.concatenate([last.hu[-1:], slab.hu]), np.concatenate([last.padding[-1:], slab.padding]))
                for last, slab in zip(previous, pair, strict=True)
            )
        yield start, image, paired
        previous, start = pair, start + len(image.hu) - 1


def _find_slab_mismatch(
    image: Slab, paired: Slab, relation: Relation, pixel_spacing_mm: tuple[float, float] | None
) -> Mismatch | None:
    if min(image.hu.shape[1:]) < MIN_SIZE_PX:
        return None
    image_hu, paired_hu, excluded = image.filled, paired.filled, image.padding | paired.padding
    middle = len(image_hu) // 2
    if pixel_spacing_mm:
        excluded |= find_scan_field_rim(image.hu[middle], pixel_spacing_mm)
    # If all slices share their noise equally, the costly tests give the same result on any two of them.
    tested = range(len(image_hu))
    if len(tested) > 3 and have_uniformly_shared_noise(image_hu, paired_hu):
        tested = range(middle - 1, middle + 1)
    if mismatch := find_misalignment(image_hu[tested], paired_hu[tested], excluded[tested]):
        return Mismatch(tested[mismatch.slice_index], mismatch.reason)
    for index, slices in enumerate(zip(image_hu, paired_hu, excluded, strict=True)):
        if index in tested and contrast.have_different_edges(*slices):
            return Mismatch(index, "shows other anatomy")
        if reason := _find_ct_number_error(*slices, relation.ct_numbers):
            return Mismatch(index, reason)
    if relation.max_noise_ratio is not None:
        image_noise_hu, paired_noise_hu = (
            np.mean([contrast.estimate_noise_level(hu) for hu in stack[tested]]) for stack in (image_hu, paired_hu)
        )
        pixel_count = len(tested) * image_hu[0].size
        if contrast.exceeds_noise_ratio(paired_noise_hu, image_noise_hu, relation.max_noise_ratio, pixel_count):
            return Mismatch(0, "is the noisier, so the two appear to be swapped")
    return None


def _find_ct_number_error(
    image_hu: np.ndarray, paired_hu: np.ndarray, excluded: np.ndarray, ct_numbers: CtNumbers
) -> str | None:
    if ct_numbers is CtNumbers.UNCONSTRAINED:
        return None
    if ct_numbers is CtNumbers.EQUAL:
        are_different = contrast.have_different_ct_numbers(image_hu, paired_hu, excluded)
        return "has other CT numbers, as for another contrast phase, energy or scan" if are_different else None
    # The (lower energy, higher energy) orders that are possible.
    orders = [(image_hu, paired_hu)] * (ct_numbers is not CtNumbers.LOWER_ENERGY)
    orders += [(paired_hu, image_hu)] * (ct_numbers is not CtNumbers.HIGHER_ENERGY)
    if all(contrast.violate_energy_dependence(*order, excluded) for order in orders):
        return "has CT numbers that the energy cannot explain, as for another contrast phase or scan"
    return None
