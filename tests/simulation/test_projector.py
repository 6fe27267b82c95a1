import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monaict.simulation import FanBeam, adjoint, fbp, project
from tests.simulation.objects import compute_ellipse_chords_mm, create_ellipse, get_ray_ends_mm


@st.composite
def draw_geometry(draw):
    shape, pixel_mm = (draw(st.integers(1, 40)), draw(st.integers(1, 40))), draw(st.floats(0.2, 3))
    width_mm, detectors = max(shape) * pixel_mm, draw(st.integers(2, 70))
    return FanBeam(
        shape=shape,
        pixel_spacing_mm=pixel_mm,
        source_distance_mm=width_mm * draw(st.floats(0.75, 5)),
        detector_distance_mm=width_mm * draw(st.floats(0.75, 5)),
        detectors=detectors,
        detector_spacing_mm=width_mm / detectors * draw(st.floats(0.5, 4)),
        views=8 * draw(st.integers(1, 5)),
    )


def project_reference(image, geometry):
    """Siddon's method as published: merge each ray's crossings of the grid lines, and sum length times value."""
    y, x = geometry.get_pixel_centres_mm()
    step = geometry.pixel_spacing_mm
    x_lines, y_lines = (np.append(v.ravel(), v.max() + step) - step / 2 for v in (x, y))
    source, detector = (end[..., None] for end in get_ray_ends_mm(geometry))
    ray = detector - source
    crossings = np.sort(np.concatenate([(x_lines - source.real) / ray.real, (y_lines - source.imag) / ray.imag], -1))
    middle = source + ray * (crossings[..., 1:] + crossings[..., :-1]) / 2
    values = np.pad(image, 1)[np.searchsorted(y_lines, middle.imag), np.searchsorted(x_lines, middle.real)]
    return np.sum(values * np.diff(crossings) * abs(ray), axis=-1)


def create_random_array(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@given(draw_geometry())
def test_projection_is_siddons(geometry):
    image = create_random_array(*geometry.shape)
    expected = project_reference(image, geometry)
    assert np.abs(project(image, geometry) - expected).max() <= 1e-3 * max(expected.max(), geometry.pixel_spacing_mm)


@given(draw_geometry(), st.integers(1, 6))
def test_adjoint_is_the_transpose(geometry, slices):
    images, sinograms = (
        create_random_array(slices, *geometry.shape),
        create_random_array(slices, geometry.views, geometry.detectors) ** 4,
    )
    forward, backward = project(images, geometry) * sinograms, adjoint(sinograms, geometry) * images
    np.testing.assert_allclose(forward.sum(axis=(1, 2)), backward.sum(axis=(1, 2)), rtol=1e-4)


@pytest.mark.parametrize("geometry", [FanBeam.paper(256), FanBeam.paper(512), FanBeam.clinical((301, 256), 0.8)])
def test_ellipses_match_their_analytic_line_integrals(geometry):
    parts = [(1.0, ((90, 65), (3, -4), 0.3)), (-0.7, ((25, 40), (-35, 5), -0.4)), (0.9, ((12, 8), (40, 20), 1.0))]
    expected = sum(value * compute_ellipse_chords_mm(geometry, *shape) for value, shape in parts)
    error = project(sum(value * create_ellipse(geometry, *shape) for value, shape in parts), geometry) - expected
    assert np.sqrt(np.mean(error**2)) < 0.005 * expected.max()


@pytest.mark.parametrize("operator", [project, adjoint, fbp])
@given(geometry=draw_geometry())
def test_a_slice_is_the_same_alone_in_a_stack_and_on_any_threads(operator, geometry):
    stack = create_random_array(
        2, 3, *(geometry.shape if operator is project else (geometry.views, geometry.detectors))
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
        expected = operator(stack, geometry)
        patch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
        np.testing.assert_array_equal(operator(stack, geometry), expected)
        np.testing.assert_array_equal(operator(stack[0, 2], geometry), expected[0, 2])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork on this system")
def test_a_forked_worker_projects_after_its_parent_used_threads(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    geometry, stack = FanBeam.clinical((32, 32), 1.0), create_random_array(5, 32, 32)
    expected = project(stack, geometry)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        np.testing.assert_array_equal(pool.submit(project, stack, geometry).result(timeout=60), expected)


def test_an_array_of_another_shape_is_refused():
    with pytest.raises(ValueError, match=r"\(\.\.\., 16, 16\), got \(16, 17\)"):
        project(np.zeros((16, 17)), FanBeam.paper(16))
