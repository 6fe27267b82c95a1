import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monaict.evaluation.dose_study.statistics import (
    MAX_MATCHED_DOSE,
    compute_interval,
    compute_site_d_prime,
    find_matched_dose,
)

DOSES = np.array([1, 0.75, 0.5, 0.25, 0.1])
PIXEL_CHANNELS = np.eye(4).reshape(4, 2, 2)


def match_constant_gain(gain):
    return find_matched_dose(DOSES, gain * np.sqrt(DOSES)[:, None] * np.ones(9), np.ones(9))


@given(st.floats(0.75, 3.1))
def test_a_gain_in_d_prime_matches_at_its_inverse_square(gain):
    dose = match_constant_gain(gain)
    assert (dose.value, dose.low, dose.high) == pytest.approx((gain**-2,) * 3)


def test_the_matched_dose_is_a_bound_outside_its_range():
    assert match_constant_gain(10).value == 0.1
    assert match_constant_gain(0).value == MAX_MATCHED_DOSE


def test_a_curve_that_recovers_at_a_lower_dose_matches_at_its_first_crossing():
    curve = np.array([1.2, 0.9, 1.1, 1.1, 1.1])[:, None] * np.ones(9)
    assert 0.75 < find_matched_dose(DOSES, curve, np.ones(9)).value < 1


def test_d_prime_is_unbiased_in_small_samples_and_ignores_differences_between_backgrounds():
    rng, squared_d_primes = np.random.default_rng(0), []
    for _ in range(400):
        absent = rng.normal(size=(4, 8, 2, 2)) + 100 * rng.normal(size=(4, 1, 2, 2))
        squared_d_primes.append(compute_site_d_prime(absent + 1, absent, PIXEL_CHANNELS)[0] ** 2)
    assert np.mean(squared_d_primes) == pytest.approx(4, rel=0.04)


def test_each_replicate_is_the_estimate_without_one_site():
    rng = np.random.default_rng(0)
    absent = rng.normal(size=(5, 8, 2, 2))
    present = absent + rng.normal(1, 0.3, absent.shape)
    expected = [
        compute_site_d_prime(np.delete(present, site, 0), np.delete(absent, site, 0), PIXEL_CHANNELS)[0]
        for site in range(5)
    ]
    assert compute_site_d_prime(present, absent, PIXEL_CHANNELS)[1:] == pytest.approx(expected)


def test_intervals_cover_the_truth_when_sites_differ_more_than_their_repeats_do():
    rng, channel, covered_counts = np.random.default_rng(0), np.ones((1, 1, 1)), np.zeros(2)
    for _ in range(300):
        absent, site_gains = rng.normal(size=(10, 64, 1, 1)), rng.uniform(0.8, 2.2, (10, 1, 1, 1))
        reference, d_prime = (compute_site_d_prime(absent + signal, absent, channel) for signal in (1, site_gains))
        dose = find_matched_dose(DOSES, np.sqrt(DOSES)[:, None] * d_prime, reference)
        interval = compute_interval(d_prime)
        covered_counts += dose.low <= 1.5**-2 <= dose.high, interval.low <= 1.5 <= interval.high
    assert covered_counts / 300 == pytest.approx([0.95, 0.95], abs=0.035)
