import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.restoration import denoise_tv_chambolle

from monaict.simulation import FanBeam, fbp, project
from monaict.simulation.body import compute_density
from monaict.simulation.phantoms import body_phantom
from monaict.simulation.tv_pocs import _reduce_variation, tv_pocs, tv_pocs_from_fbp


def compute_rmse(a, b):
    return np.sqrt(np.mean(np.square(a - b)))


def test_the_variation_step_converges_to_scikit_images_minimiser():
    image = np.random.default_rng(0).normal(size=(20, 27)).astype(np.float32)
    dual = np.zeros((2, 21, 28), np.float32)
    for _ in range(200):
        _reduce_variation(result := image.copy(), np.full_like(image, 0.4), dual)
    expected = denoise_tv_chambolle(image.astype(float), weight=0.4, eps=1e-12, max_num_iter=5000)
    np.testing.assert_allclose(result, expected, atol=5e-3)


@pytest.mark.parametrize("geometry", [FanBeam.clinical((96, 96), 2.0), FanBeam.paper(96)], ids=["clinical", "paper"])
def test_a_noisy_sinogram_is_reconstructed_far_better_than_by_fbp(geometry):
    truth = body_phantom(0, slices=1, size=96, region="liver").hu
    clean = project(compute_density(truth), geometry)
    noise = np.random.default_rng(0).normal(size=clean.shape).astype(np.float32)
    sinograms = clean + noise * 0.06 / fbp(noise, geometry)[0, 24:-24, 24:-24].std()
    noisy, body = 1000 * (fbp(sinograms, geometry) - 1), truth > -500
    traced, filtered = tv_pocs(sinograms, geometry, weight_hu=8), tv_pocs_from_fbp(noisy, weight_hu=8)
    assert compute_rmse(traced[body], truth[body]) < 0.6 * compute_rmse(noisy[body], truth[body])
    assert compute_rmse(traced[body], filtered[body]) < 0.25 * compute_rmse(noisy[body], truth[body])
    assert traced[body].mean() == pytest.approx(truth[body].mean(), abs=2)


@given(st.integers(1, 30), st.integers(1, 30), st.floats(-1000, 3000), st.floats(0, 500))
def test_a_uniform_image_is_unchanged(rows, columns, hu, weight_hu):
    np.testing.assert_allclose(tv_pocs_from_fbp(np.full((rows, columns), hu), weight_hu=weight_hu), hu, atol=0.01)


def test_a_disc_keeps_its_mean_and_its_edge():
    radius = np.hypot(*np.ogrid[-48:48, -48:48])
    result = tv_pocs_from_fbp(np.where(radius < 24, 1000.0, 0), weight_hu=150)
    assert result[radius < 16].mean() == pytest.approx(1000, abs=3)
    assert result[abs(radius - 22) < 0.5].min() > 900 and result[abs(radius - 26) < 0.5].max() < 100
