import numpy as np
import pytest

from monaict.evaluation.nps import NoiseSpectrum, compute_noise_spectrum, cut_squares


def compute_ct_spectrum(frequency):
    """A ramp with a Gaussian roll-off, in HU² mm², at frequencies in cycles/mm."""
    return 3000 * frequency * np.exp(-((frequency / 0.25) ** 2))


@pytest.mark.parametrize("size", [32, 64])
@pytest.mark.parametrize("spacing", [(0.4, 0.4), (0.75, 0.75), (0.5, 0.7)])
def test_a_known_spectrum_is_recovered_within_3_percent(spacing, size):
    rng = np.random.default_rng(0)
    frequency = np.hypot(np.fft.fftfreq(512, spacing[0])[:, None], np.fft.fftfreq(512, spacing[1]))
    gain = np.sqrt(compute_ct_spectrum(frequency) / np.prod(spacing))
    shading = 40 + 30 * np.linspace(-1, 1, 512) ** 2
    images = np.fft.ifft2(np.fft.fft2(rng.standard_normal((4, 512, 512))) * gain).real + shading
    corners = np.mgrid[0:512:size, 0:512:size].reshape(2, -1).T

    spectrum = compute_noise_spectrum(cut_squares(images, corners, size), spacing)

    # Both follow from the Gaussian's moments: the integral of 2πf NPS(f), and the centre of mass of NPS(f).
    assert spectrum.noise_sd_hu**2 == pytest.approx(3000 * np.pi**1.5 * 0.25**3 / 2, rel=0.03)
    assert spectrum.mean_frequency_per_mm == pytest.approx(0.25 * np.sqrt(np.pi) / 2, rel=0.03)
    if size == 64:
        assert spectrum.compute_radial_profile()[1].max() == pytest.approx(
            compute_ct_spectrum(0.25 / np.sqrt(2)), rel=0.03
        )


def test_white_noise_has_the_level_of_its_variance_times_the_pixel_area():
    rois = np.random.default_rng(0).normal(0, 10, (200, 32, 32))
    assert compute_noise_spectrum(rois, (0.5, 0.5)).compute_radial_profile()[1][3:] == pytest.approx(25, rel=0.08)


def test_the_mean_of_white_noise_over_a_disc_has_the_sd_over_the_root_of_its_pixel_count():
    spectrum = NoiseSpectrum(np.full((64, 64), 10**2 * 0.25), (0.5, 0.5))
    assert spectrum.compute_disc_mean_sd_hu(5) == pytest.approx(10 / np.sqrt(np.pi * 5**2), rel=0.03)
