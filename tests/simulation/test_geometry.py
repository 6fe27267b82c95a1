from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monaict.simulation import FanBeam
from monaict.utils.errors import MonaictError


def test_the_papers_fan_covers_a_circle_of_10_cm():
    assert FanBeam.paper(512).get_field_of_view().mean() == pytest.approx(np.pi / 4, rel=0.01)


@given(st.integers(1, 1024), st.integers(1, 1024), st.floats(0.05, 6))
def test_the_clinical_fan_covers_every_pixel(rows, columns, pixel_spacing_mm):
    geometry = FanBeam.clinical((rows, columns), pixel_spacing_mm)
    assert geometry.get_field_of_view().all()
    assert geometry.rebin_to_parallel().get_field_of_view().all()


@pytest.mark.parametrize(
    ("shape", "spacing", "cause"),
    [((64, 64), (0.5, 1.0), "square pixels"), ((64, 4096), 1.0, "2048"), ((64, 64), float("nan"), "positive")],
)
def test_a_grid_that_cannot_be_scanned_is_refused(shape, spacing, cause):
    with pytest.raises(MonaictError, match=cause):
        FanBeam.clinical(shape, spacing)


@pytest.mark.parametrize("change", [{"views": 100}, {"source_distance_mm": 100.0}, {"detectors": 0}])
def test_an_impossible_scanner_is_refused(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        replace(FanBeam.paper(), **change)
