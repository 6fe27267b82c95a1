import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monaict.simulation.lesions import paint_ellipse, paint_sphere


@given(st.floats(3, 10), st.floats(1, 2.5), st.floats(0, 3.2))
def test_an_ellipse_covers_its_area(radius_px, aspect_ratio, angle_rad):
    _, coverage = paint_ellipse(
        (80, 80), (40.3, 39.6), radius_px, blur_px=0.5, aspect_ratio=aspect_ratio, angle_rad=angle_rad
    )
    assert coverage.sum() == pytest.approx(np.pi * radius_px**2 * aspect_ratio, rel=0.04)


def test_an_ellipse_outside_the_image_is_empty():
    assert paint_ellipse((20, 20), (-30, 50), 3, blur_px=1)[1].size == 0


@pytest.mark.parametrize("slice_thickness_mm", [1.0, 3.0])
def test_the_slices_through_a_sphere_sum_to_its_volume(slice_thickness_mm):
    scan = {"pixel_spacing_mm": 0.7, "blur_mm": 0.5, "slice_thickness_mm": slice_thickness_mm}
    total = sum(paint_sphere(20, 5, slice_offset_mm=offset_mm, **scan).sum() for offset_mm in range(-8, 9))
    assert total * 0.7**2 == pytest.approx(np.pi / 6 * 5**3, rel=0.02)
