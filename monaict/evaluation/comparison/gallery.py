"""Select the few images that a report shows, in bounded memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from monaict.evaluation.comparison.measure import SliceImages, SliceResult
from monaict.evaluation.comparison.rois import SQUARE_PX, Roi
from monaict.evaluation.report.content import Overlay, View
from monaict.io import Series

MAX_PIXEL_COUNT, MAX_VIEW_COUNT = 10 * 512 * 512, 48
MIN_REFORMAT_SLICE_COUNT = 4
# Views with a lower rank are retained first. Slices at `_SLICE_FRACTIONS` of a series get the ranks 0, 1, 2 and so on.
_SLICE_FRACTIONS = (0.5, 0.25, 0.75, 0.1, 0.9, 0.4, 0.6, 0.0, 1.0)
_ROI_RANK, _SPOT_RANK, _REFORMAT_RANK, _MEAN_RANK = -1.0, 0.5, 0.1, 1.5
_RANK_PER_SERIES, _FLAGGED_RANK = 0.2, -1.0
_MAX_SPOT_SLICE_COUNT, _MAX_SPOT_OVERLAY_COUNT, _MIN_MEAN_SLICE_COUNT = 3, 40, 4
_PLANE_NAMES = ("sagittal", "coronal", "axial")


class RankedView(NamedTuple):
    rank: float
    order: tuple[int, ...]
    view: View


class SeriesViews:
    """The candidate views of one series: selected slices, the mean of all slices, and two orthogonal reformats."""

    def __init__(self, series: Series, label: str, rois: Sequence[Roi] = ()) -> None:
        self.series, self.label, self.rois = series, label, rois
        self._slice_views: list[RankedView] = []
        self._spot_views: list[RankedView] = []
        self._sum: np.ndarray | float = 0.0
        self._run = max(series.runs, key=len)
        centers = [(round(roi.row), round(roi.column)) for roi in rois if roi.lies_within(series.shape)]
        self._reformat_center = centers[0] if centers else (series.shape[1] // 2, series.shape[2] // 2)
        self._profiles: tuple[list[np.ndarray], list[np.ndarray]] = ([], [])

    def add_slice(self, result: SliceResult, images: SliceImages) -> None:
        """Call with each slice of the series, in order."""
        stack = np.array([hu for hu in (images.original, images.denoised, images.reference) if hu is not None])
        number, spots, slice_count = result.number, result.fidelity.spots, self.series.shape[0]
        self._sum += stack.astype(np.float64)
        if number - 1 in self._run:
            for axis, profiles in enumerate(self._profiles):
                profiles.append(stack.take(self._reformat_center[axis], axis=axis + 1))
        ranks: list[float] = [i for i, x in enumerate(_SLICE_FRACTIONS) if round(x * (slice_count - 1)) + 1 == number]
        ranks += [_ROI_RANK for roi in self.rois if roi.slice_number == number]
        if not (ranks or spots):
            return
        name = f"slice {number} of {slice_count}" + (f" (spots: {len(spots)})" if spots else "")
        view = self._create_view(name, stack, self.series.pixel_spacing_mm, self._create_overlays(result))
        self._slice_views += [RankedView(min(ranks), (number,), view)] if ranks else []
        self._spot_views += [RankedView(_SPOT_RANK + 1 / spot.significance, (number,), view) for spot in spots[:1]]
        self._spot_views = sorted(self._spot_views, key=lambda item: item.rank)[:_MAX_SPOT_SLICE_COUNT]

    def iterate_views(self) -> Iterator[RankedView]:
        worst_first = sorted(self._slice_views + self._spot_views, key=lambda item: -item.rank)
        yield from {item.order: item for item in worst_first}.values()  # A slice in both lists keeps its better rank.
        series, slice_count = self.series, self.series.shape[0]
        if slice_count >= _MIN_MEAN_SLICE_COUNT:
            # Noise averages out, so a border or tile pattern that is too faint for one slice shows in the mean.
            mean = self._create_view("mean of all slices", np.asarray(self._sum) / slice_count, series.pixel_spacing_mm)
            yield RankedView(_MEAN_RANK, (slice_count + 1,), mean)
        if len(self._run) < MIN_REFORMAT_SLICE_COUNT:
            return
        slice_spacing_mm = float(np.ptp(series.positions_mm[self._run])) / (len(self._run) - 1)
        for axis, profiles in enumerate(self._profiles if slice_spacing_mm else ()):
            plane_name = _PLANE_NAMES[np.argmax(np.abs(series.plane.directions[axis]))]
            name = f"{plane_name} at {'yx'[axis]} = {self._reformat_center[axis]}"
            # Axial slices are ordered from the feet, and the head belongs at the top.
            stack = np.stack(profiles[::-1], axis=1)
            view = self._create_view(name, stack, (slice_spacing_mm, series.pixel_spacing_mm[1 - axis]))
            yield RankedView(_REFORMAT_RANK, (slice_count + 2 + axis,), view)

    def _create_overlays(self, result: SliceResult) -> list[Overlay]:
        radius, spots = SQUARE_PX / 2, result.fidelity.spots[:_MAX_SPOT_OVERLAY_COUNT]
        rois = [roi for roi in self.rois if roi.slice_number in (None, result.number)]
        return [
            *(
                Overlay("square", row, column, radius)
                for row, column in (result.square_corners + radius - 0.5).tolist()
            ),
            *(Overlay("roi", roi.row, roi.column, roi.radius_px, roi.name) for roi in rois),
            *(Overlay("spot", spot.row, spot.column, spot.diameter_px + 3) for spot in spots),
        ]

    def _create_view(
        self, name: str, stack: np.ndarray, spacing_mm: tuple[float, float], overlays: Sequence[Overlay] = ()
    ) -> View:
        reference = stack[2] if len(stack) > 2 else None
        return View(f"{self.label}, {name}", stack[0], stack[1], reference, spacing_mm, overlays)


class Gallery:
    """Retains the best-ranked views of all series. Flagged series and early series rank better."""

    def __init__(self) -> None:
        self._retained: list[RankedView] = []
        self._series_counts: Counter[tuple[int, bool]] = Counter()

    @property
    def views(self) -> list[View]:
        """The best-ranked view, and then the others by series, slice and method."""
        return [item.view for item in [*self._retained[:1], *sorted(self._retained[1:], key=lambda item: item.order)]]

    def add_series(self, candidates: SeriesViews, *, series_number: int, method_index: int, flagged: bool) -> None:
        offset = _FLAGGED_RANK * flagged + _RANK_PER_SERIES * self._series_counts[method_index, flagged]
        self._series_counts[method_index, flagged] += 1
        self._retained += [
            RankedView(rank + offset, (series_number, *order, method_index), view)
            for rank, order, view in candidates.iterate_views()
        ]
        self._retained.sort(key=lambda item: (item.rank, item.order))
        pixel_counts = np.cumsum([item.view.before.size for item in self._retained[:MAX_VIEW_COUNT]])
        del self._retained[max(int((pixel_counts <= MAX_PIXEL_COUNT).sum()), 1) :]
