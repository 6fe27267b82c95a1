import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monaict.evaluation.phantom.inserts import find_inserts
from tests.evaluation.phantom.scans import Scan


def create_body(slice_count=1, size=128, step_mm=3.0):
    scan = Scan(slice_count, size, 0.7, step_mm)
    scan.hu[:] = 20
    return scan


@settings(max_examples=12)
@given(st.floats(-10, 10), st.floats(-10, 10), st.floats(4, 40), st.sampled_from([-1000, -100, 120, 2000]))
def test_a_rod_is_located_to_a_fraction_of_a_pixel(y_mm, x_mm, diameter_mm, hu):
    scan = create_body()
    scan.add_rod(y_mm, x_mm, diameter_mm, hu, range(1))
    (insert,) = find_inserts(scan.create_volume(4))
    expected = (y_mm + scan.center_mm, x_mm + scan.center_mm, diameter_mm / 2)
    assert insert.disc.circle == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize(("height_mm", "width_mm"), [(8, 8), (20, 20), (1, 15), (6, 10)])
def test_a_rectangle_is_not_an_insert(height_mm, width_mm):
    scan = create_body()
    scan.paint_box(0, 0, height_mm, width_mm, 300, range(1))
    assert find_inserts(scan.create_volume(5)) == []


def test_noise_alone_has_no_insert():
    assert find_inserts(create_body(8).create_volume(30)) == []


def test_stacked_rods_are_separate_and_exclude_the_slice_that_they_share():
    scan = create_body(9)
    for hu, slices in ((200, range(4)), (400, range(4, 5)), (600, range(5, 9))):
        scan.paint_disc(0, 0, 20, hu, slices)
    assert [insert.slices for insert in find_inserts(scan.create_volume(5))] == [range(4), range(5, 9)]


def test_the_drift_of_a_tilted_rod_is_measured():
    scan = create_body(8)
    for index in range(8):
        scan.paint_disc(0.15 * index, 0, 25, 500, range(index, index + 1))
    (insert,) = find_inserts(scan.create_volume(5))
    np.testing.assert_allclose(insert.drift_mm, (0.15, 0), atol=0.01)
