import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monaict.simulation.phantoms.shapes import Blob, Part, Tissue, Tube, rasterize_parts

WATER = Tissue(0.0)
AXIS = np.arange(-20, 20.1, 0.5)


def measure_volume_mm3(parts):
    return (rasterize_parts(parts, AXIS, AXIS, AXIS, 0.5)[0] / 1000 + 1).sum() * 0.5**3


@given(st.tuples(*[st.floats(4, 14)] * 3), st.floats(0, 180))
def test_an_ellipsoid_has_its_analytic_volume(radii, angle_deg):
    blob = Blob((0.3, -1.1, 0.7), radii, angle_deg)
    assert measure_volume_mm3([Part(blob, WATER)]) == pytest.approx(4 / 3 * np.pi * np.prod(radii), rel=0.01)


def test_a_tube_has_the_volume_of_a_capsule():
    tube = Tube((-6, -4, -6), (6, 2, 6), 3, 3)
    assert measure_volume_mm3([Part(tube, WATER)]) == pytest.approx(np.pi * 9 * 18 + 4 / 3 * np.pi * 27, rel=0.01)


@given(st.floats(0, 180), st.floats(0, 2), st.floats(0, 7), st.floats(2, 4))
def test_the_bounds_contain_the_whole_blob(angle_deg, ripple_mm, phase, exponent):
    blob = Blob((0, 0, 0), (11, 5, 6), angle_deg, ripple_mm, phase, exponent, wavelength_mm=25)
    expected = blob.compute_coverage(AXIS, AXIS[:, None], AXIS[:, None, None], 0.5).sum() * 0.5**3
    assert measure_volume_mm3([Part(blob, WATER)]) == pytest.approx(expected, rel=1e-3)


def test_a_part_is_clipped_to_its_enclosing_solid():
    half_space = Blob((1000, 0, 0), (1000, 1e5, 1e5))
    parts = [Part(Blob((0, 0, 0), (10, 10, 10)), WATER, half_space)]
    assert measure_volume_mm3(parts) == pytest.approx(2 / 3 * np.pi * 1000, rel=0.01)
