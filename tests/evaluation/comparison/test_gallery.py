from types import SimpleNamespace

import numpy as np

from monaict.evaluation.comparison import gallery
from monaict.evaluation.comparison.fidelity import Fidelity, Spot
from monaict.evaluation.comparison.measure import SliceImages, SliceResult, SliceScores


def create_views(series_number, slice_count, runs=None, get_spots=lambda number: []):
    """Each slice is filled with its number, and slices are 2 mm apart."""
    series = SimpleNamespace(
        shape=(slice_count, 4, 6),
        pixel_spacing_mm=(0.5, 0.7),
        positions_mm=2.0 * np.arange(slice_count),
        runs=runs or [range(index, index + 1) for index in range(slice_count)],
        plane=SimpleNamespace(directions=np.array([[0, 1, 0], [1, 0, 0]])),
    )
    views = gallery.SeriesViews(series, f"Series {series_number}")
    for number in range(1, slice_count + 1):
        fidelity, hu = Fidelity(np.zeros(0), np.zeros(0), get_spots(number)), np.full((4, 6), number)
        result = SliceResult(number, fidelity, np.empty((0, 2)), None, {}, SliceScores({}))
        views.add_slice(result, SliceImages(hu, hu, None, hu < 0))
    return views


def test_a_long_study_retains_few_slices_including_the_most_significant_spot(monkeypatch):
    monkeypatch.setattr(gallery, "MAX_PIXEL_COUNT", 12 * 24)
    selection = gallery.Gallery()
    for number in (1, 2):
        views = create_views(
            number, 500, get_spots=lambda i: [Spot(1, 1, 4, 20 if i == 333 else 6, True)] * (i % 3 == 0)
        )
        selection.add_series(views, series_number=number, method_index=0, flagged=False)
    views = {view.label: view for view in selection.views}
    assert len(views) == 12
    assert next(iter(views)) == "Series 1, slice 251 of 500"
    assert "Series 2, slice 333 of 500 (spots: 1)" in views
    assert views["Series 1, mean of all slices"].before[0, 0] == 250.5


def test_the_flagged_series_of_a_cohort_is_shown_first():
    selection = gallery.Gallery()
    for number in range(1, 201):
        selection.add_series(create_views(number, 1), series_number=number, method_index=0, flagged=number == 170)
    assert len(selection.views) == gallery.MAX_VIEW_COUNT
    assert selection.views[0].label.startswith("Series 170,")


def test_reformats_show_the_longest_run_with_the_head_at_the_top():
    views = {item.view.label: item.view for item in create_views(1, 8, [range(3), range(3, 8)]).iterate_views()}
    coronal, sagittal = views["Series 1, coronal at y = 2"], views["Series 1, sagittal at x = 3"]
    assert (coronal.after.shape, coronal.pixel_spacing_mm) == ((5, 6), (2, 0.7))
    assert (sagittal.after.shape, sagittal.pixel_spacing_mm) == ((5, 4), (2, 0.5))
    assert coronal.after[:, 0].tolist() == [8, 7, 6, 5, 4]
