import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import j1

from monaict.evaluation.ttf import compute_ttf


def create_blurred_disc(center, radius, sigma, size=128):
    """Point samples of a disc under a Gaussian blur, from its exact Fourier transform on a finer grid."""
    rows, columns = np.fft.fftfreq(2 * size, 0.5)[:, None], np.fft.fftfreq(2 * size, 0.5)
    frequency = np.hypot(rows, columns) + 1e-12
    transform = radius * j1(2 * np.pi * radius * frequency) / frequency * np.exp(-2 * (np.pi * sigma * frequency) ** 2)
    shift = np.exp(-2j * np.pi * (rows * center[0] + columns * center[1]))
    return 4 * np.fft.ifft2(transform * shift).real[::2, ::2]


@given(sigma_px=st.floats(0.5, 2.5), offset=st.floats(0, 1), contrast=st.sampled_from([-100, 1000]))
def test_a_gaussian_blur_is_recovered_within_3_percent(sigma_px, offset, contrast):
    center = (60 + offset, 66.3)
    image = 40 + contrast * create_blurred_disc(center, 25, sigma_px)
    ttf = compute_ttf(image, center_px=center, radius_px=25, pixel_spacing_mm=0.6)
    for level in (0.5, 0.1):
        expected = np.sqrt(-np.log(level) / 2) / (np.pi * sigma_px * 0.6)
        assert ttf.find_frequency(level) == pytest.approx(expected, rel=0.03)


def test_noise_at_a_contrast_to_noise_ratio_of_50_does_not_bias_ttf50():
    image = create_blurred_disc((64, 64), 25, 1.0) + np.random.default_rng(0).normal(0, 0.02, (128, 128))
    ttf = compute_ttf(image, center_px=(64, 64), radius_px=25, pixel_spacing_mm=1.0)
    assert ttf.find_frequency(0.5) == pytest.approx(0.1874, rel=0.03)
