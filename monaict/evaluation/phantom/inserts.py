"""Find the inserts of a scan, and the slices that each one fills."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monaict.evaluation.phantom.discs import Circle, Disc, find_candidates, fit_disc
from monaict.evaluation.phantom.pyramid import Level, build_pyramid
from monaict.evaluation.phantom.volume import Volume

# The contrast of a slice may differ from the insert's by these fractions, in addition to noise.
_PLATEAU_TOLERANCE, _EXTENT_TOLERANCE = 0.015, 0.25
_END_MARGIN_MM, _REFIT_TOLERANCE_MM = 2.0, 0.5
_ARTIFACT_GAP_MM, _ARTIFACT_SIGNIFICANCE_RATIO = 3.0, 10.0
_MIN_DRIFT_SIGNIFICANCE, _MIN_DRIFT_PX = 40.0, 0.3


@dataclass(frozen=True)
class Insert:
    """A rod, a hole or a sphere.

    Attributes:
        slices: where its contrast is constant, which excludes partial volume at its ends.
        extent: all slices in which it is present, with a margin.
        drift_mm: the (row, column) shift of its centre from one slice to the next, if the phantom is tilted.
    """

    disc: Disc
    slices: range
    extent: range
    drift_mm: tuple[float, float] = (0.0, 0.0)


def find_inserts(volume: Volume, advance: Callable[[], None] = lambda: None) -> list[Insert]:
    """Return the inserts by module, and within a module by size and clockwise from the top.

    Thick slabs reveal faint inserts, and thin slabs short ones. `advance` is called after each of `volume.slabs`.
    """
    detections: list[Insert] = []
    for slab in volume.slabs:
        levels = volume.build_slab_pyramid(slab)
        known = [insert.disc.circle for insert in detections if _compute_overlap(slab, insert.extent) > 0.5]
        pyramids = {slab: levels}
        for circle in find_candidates(levels):
            if not any(map(circle.coincides_with, known)) and (disc := fit_disc(levels, circle)):
                known.append(disc.circle)
                detections += filter(None, [_trace_insert(volume, disc, slab, pyramids)])
        advance()
    inserts: list[Insert] = []
    for insert in sorted(detections, key=lambda insert: -insert.disc.significance):
        if not any(_is_explained_by(insert, other) for other in inserts):
            inserts.append(insert)
    return [insert for module in group_by_slice(inserts).values() for insert in _sort_clockwise(module)]


def _is_explained_by(insert: Insert, other: Insert) -> bool:
    """Whether `insert` is a duplicate of `other`, or an artifact at the edge of a much stronger `other`."""
    if _compute_overlap(insert.slices, other.extent) < 0.5:
        return False
    circle, other_circle = insert.disc.circle, other.disc.circle
    gap_mm = abs(math.dist(circle[:2], other_circle[:2]) - other_circle.radius_mm) - circle.radius_mm
    is_much_weaker = other.disc.significance > _ARTIFACT_SIGNIFICANCE_RATIO * insert.disc.significance
    return circle.coincides_with(other_circle) or (is_much_weaker and gap_mm < _ARTIFACT_GAP_MM)


def group_by_slice(inserts: Sequence[Insert]) -> dict[int, list[Insert]]:
    """Return a few slice indices in ascending order, each with inserts that it shows. Each insert appears once."""
    groups, remaining = {}, list(inserts)
    while remaining:
        counts = np.bincount(np.concatenate([insert.slices for insert in remaining]))
        best_indices = np.flatnonzero(counts == counts.max())
        index = int(best_indices[len(best_indices) // 2])
        groups[index] = [insert for insert in remaining if index in insert.slices]
        remaining = [insert for insert in remaining if index not in insert.slices]
    return dict(sorted(groups.items()))


def _sort_clockwise(inserts: list[Insert]) -> list[Insert]:
    circles = np.array([insert.disc.circle for insert in inserts])
    rows, columns = (circles[:, :2] - circles[:, :2].mean(axis=0)).T
    angles = (np.degrees(np.arctan2(columns, -rows)) + 10) % 360
    return [inserts[index] for index in np.lexsort((angles, circles[:, 2] < 0.7 * circles[:, 2].max()))]


def _compute_overlap(first: range, second: range) -> float:
    """Return the fraction of `first` that lies in `second`."""
    return len(range(max(first.start, second.start), min(first.stop, second.stop))) / len(first)


def _trace_insert(volume: Volume, disc: Disc, slab: range, pyramids: dict[range, list[Level]]) -> Insert | None:
    """Follow `disc` along the scan from `slab`, and fit it again in the mean of the slices that it fills."""
    profile = _compute_amplitude_profile(volume, disc)
    noise_sd = math.sqrt(len(slab)) / disc.significance
    smoothed = ndimage.uniform_filter1d(profile, min(math.ceil((noise_sd / 0.1) ** 2), len(slab)))
    seed = slab[int(np.argmax(smoothed[slab.start : slab.stop]))]
    extent = _find_plateau(profile, seed, float(smoothed[seed]), noise_sd, _EXTENT_TOLERANCE)
    level = float(np.quantile(profile[extent.start : extent.stop], 0.5, method="higher"))
    seed = extent[int(np.argmin(np.abs(smoothed[extent.start : extent.stop] - level)))]
    slices = _find_plateau(profile, seed, level, noise_sd, _PLATEAU_TOLERANCE)
    margin = math.ceil(_END_MARGIN_MM / volume.step_mm)
    if len(slices) >= 3 + 2 * margin:
        # Noise can hide partial volume in the end slices. The ends of the scan are not ends of the insert.
        slices = range(slices.start + margin * (slices.start > 0), slices.stop - margin * (slices.stop < len(profile)))
    if slices not in pyramids:
        pyramids[slices] = volume.build_slab_pyramid(slices)
    refitted = fit_disc(pyramids[slices], disc.circle)
    # A fit that moves when its neighbourhood is recentred is following adjacent structures.
    if not refitted or math.dist(refitted.circle, disc.circle) > 0.1 * disc.circle.radius_mm + _REFIT_TOLERANCE_MM:
        return None
    extent = range(max(extent.start - margin, 0), min(extent.stop + margin, len(profile)))
    return Insert(refitted, slices, extent, _measure_drift(volume, refitted, slices))


def _compute_amplitude_profile(volume: Volume, disc: Disc) -> np.ndarray:
    """Return the least-squares amplitude of `disc` in each slice, which is 1 where it was fitted."""
    outer_mm = disc.circle.radius_mm + max(2.0, 0.35 * disc.circle.radius_mm)
    window, distance_mm = volume.locate_window(disc.circle[:2], outer_mm)
    mask = distance_mm < outer_mm
    template = (disc.render(distance_mm) - disc.render(distance_mm[mask]).mean()) * mask
    return np.einsum("srt,rt->s", volume.hu[:, *window], template / np.square(template).sum())


def _find_plateau(profile: np.ndarray, seed: int, level: float, noise_sd: float, tolerance: float) -> range:
    """Return the range around `seed` with the highest sum of margins to the limits around `level`."""
    deviation = tolerance * level + 2.5 * noise_sd
    margins = np.minimum(profile - max(level - deviation, level / 2), level + deviation - profile)
    left, right = (int(np.argmax(np.cumsum([0, *side]))) for side in (margins[:seed][::-1], margins[seed + 1 :]))
    return range(seed - left, seed + right + 1)


def _measure_drift(volume: Volume, disc: Disc, slices: range) -> tuple[float, float]:
    half_count = len(slices) // 2
    if not half_count or disc.significance < _MIN_DRIFT_SIGNIFICANCE:
        return 0.0, 0.0
    window, _ = volume.locate_window(disc.circle[:2], 3 * disc.circle.radius_mm + 10)
    origin_mm = np.array([axis.start for axis in window]) * volume.pixel_mm
    circle = Circle(disc.circle.row_mm - origin_mm[0], disc.circle.column_mm - origin_mm[1], disc.circle.radius_mm)
    first, last = (
        fit_disc(build_pyramid(volume.hu[half.start : half.stop, *window].mean(axis=0), volume.pixel_mm), circle)
        for half in (slices[:half_count], slices[-half_count:])
    )
    if not (first and last) or 2 * math.dist(first.circle[:2], last.circle[:2]) < _MIN_DRIFT_PX * volume.pixel_mm:
        return 0.0, 0.0
    row_mm, column_mm = np.subtract(last.circle[:2], first.circle[:2]) / (len(slices) - half_count)
    return float(row_mm), float(column_mm)
