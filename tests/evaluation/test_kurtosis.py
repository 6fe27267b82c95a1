import numpy as np
import pytest
from scipy import ndimage

from monaict.evaluation.kurtosis import measure_uniform_kurtosis

SHAPE = (2, 256, 256)


def create_noise(seed=0):
    return np.random.default_rng(seed).normal(0, 30, SHAPE)


def test_gaussian_noise_of_varying_level_gives_zero_before_and_after_a_linear_filter():
    noise = create_noise() * np.linspace(0.5, 2, 256)
    kurtosis = measure_uniform_kurtosis(noise, ndimage.gaussian_filter(noise, (0, 0.8, 0.8)), 0.7)
    assert (kurtosis.before.value, kurtosis.after.value) == pytest.approx((0, 0), abs=0.1)
    assert kurtosis.is_phantom


def test_laplace_noise_gives_three():
    laplace = np.random.default_rng(1).laplace(0, 10, SHAPE)
    assert measure_uniform_kurtosis(create_noise(), laplace, 0.7).after.value == pytest.approx(3, rel=0.1)


def test_real_beads_are_excluded_and_invented_ones_are_not():
    beads, noise = np.zeros(SHAPE), create_noise()
    beads[:, 40:90:20, 40:90:20] = 200
    assert measure_uniform_kurtosis(noise + 2 * beads, 0.3 * noise + 2 * beads, 0.7).after.value < 0.1
    invented = measure_uniform_kurtosis(noise, 0.3 * noise + beads, 0.7)
    assert 0.5 < invented.after.value < invented.worst_region_after


@pytest.mark.parametrize("hu", [np.zeros(SHAPE), create_noise() - 1000, create_noise()[:, :20]])
def test_noise_free_scans_air_and_small_images_have_no_uniform_region(hu):
    assert measure_uniform_kurtosis(hu, hu, 0.7) is None
