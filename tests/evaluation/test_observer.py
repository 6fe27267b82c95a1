import numpy as np
import pytest

from monaict.evaluation.nps import NoiseSpectrum
from monaict.evaluation.observer import (
    EyeFilter,
    compare_detectability,
    compute_channel_responses,
    compute_d_prime,
    compute_npwe_d_prime,
    create_laguerre_gauss_channels,
    create_npwe_template,
)
from monaict.evaluation.ttf import TransferFunction
from tests.evaluation.test_ttf import create_blurred_disc

OFFSET = np.arange(16) - 7.5
LESION = -5 * np.exp(-(OFFSET[:, None] ** 2 + OFFSET**2) / (2 * 2.0**2))
CHANNELS = create_laguerre_gauss_channels(16, 6.0)
IDEAL_D_PRIME = np.linalg.norm(LESION) / 10


def create_cases(seed, *, shared_noise, count=300):
    noise = np.random.default_rng(seed).normal(0, 10, (2, count, 16, 16))
    return np.stack([noise[0] + LESION, noise[0 if shared_noise else 1]])


@pytest.mark.parametrize("shared_noise", [True, False])
def test_the_interval_contains_the_analytic_value_in_white_noise(shared_noise):
    estimates = [
        compare_detectability(*[create_cases(seed, shared_noise=shared_noise)] * 2, CHANNELS).before
        for seed in range(12)
    ]
    assert sum(low <= IDEAL_D_PRIME <= high for low, high in (estimate.interval for estimate in estimates)) >= 10
    assert np.mean([estimate.value for estimate in estimates]) == pytest.approx(IDEAL_D_PRIME, rel=0.03)


def test_scaling_an_image_changes_nothing():
    before = create_cases(0, shared_noise=True)
    assert compare_detectability(before, 0.5 * before + 20, CHANNELS).ratio.interval == pytest.approx((1, 1))


def test_the_paired_interval_resolves_a_loss_that_separate_intervals_hide():
    before = create_cases(0, shared_noise=True)
    after = before.copy()
    after[0] -= 0.05 * LESION
    result = compare_detectability(before, after, CHANNELS)
    assert result.after.interval[1] > result.before.value
    assert result.ratio.interval == pytest.approx((0.95, 0.95))


def test_the_eye_filter_peaks_at_4_cycles_per_degree():
    frequency = np.linspace(0, 2, 2001)
    response = EyeFilter(viewing_distance_mm=573, magnification=2).compute_response(frequency)
    # One degree spans 10 mm on the display, which is 5 mm in the patient.
    assert (frequency[response.argmax()], response.max()) == pytest.approx((0.8, 1), abs=1e-3)


def test_the_npwe_formula_agrees_with_the_template_applied_to_white_noise():
    spacing_mm, blur_mm = (0.5, 0.5), 0.6
    signal = -20 * create_blurred_disc((16, 16), 5, blur_mm / 0.5, size=32)
    noise = np.random.default_rng(0).normal(0, 15, (4000, 32, 32))
    responses = compute_channel_responses(np.stack([noise + signal, noise]), create_npwe_template(signal, spacing_mm))
    frequency = np.linspace(0, 2, 201)
    ttf = TransferFunction(frequency, np.exp(-2 * (np.pi * blur_mm * frequency) ** 2))
    spectrum = NoiseSpectrum(np.full((64, 64), 15**2 * 0.25), spacing_mm)
    expected = compute_npwe_d_prime(spectrum, ttf, diameter_mm=5, contrast_hu=-20)
    assert compute_d_prime(responses) == pytest.approx(expected, rel=0.03)
    assert expected < np.linalg.norm(signal) / 15
