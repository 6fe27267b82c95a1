import numpy as np
import pytest
from scipy import ndimage

from monaict.evaluation.baselines.ksvd import compute_sparse_codes, learn_dictionary
from monaict.evaluation.baselines.methods import BASELINES, is_installed
from monaict.evaluation.baselines.tuning import tune_baseline
from tests.io.builders import create_scan


@pytest.mark.parametrize("name", BASELINES)
def test_each_baseline_removes_most_of_the_variance_and_keeps_the_mean(name):
    if not is_installed(name):
        pytest.skip(f"{name} is not installed")
    noisy, truth = (create_scan(1, 61, 50, noise_sd_hu=sd)[0].astype(np.float32) / 5 for sd in (150, 0))
    denoised = BASELINES[name](noisy, 30.0)
    assert np.std(denoised - truth) < 18
    assert denoised.mean() == pytest.approx(noisy.mean(), abs=1)


def test_matching_pursuit_recovers_sparse_codes_exactly():
    rng = np.random.default_rng(0)
    atoms = rng.normal(0, 1, (100, 64))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    expected = rng.permuted(np.tile([5.0, -3.0, 1.0] + [0] * 97, (50, 1)), axis=1) * (np.arange(50) > 0)[:, None]
    assert compute_sparse_codes(expected @ atoms, atoms, 1e-6) == pytest.approx(expected, abs=1e-6)


def test_learning_makes_the_code_sparser():
    rng = np.random.default_rng(0)
    patches = rng.normal(0, 1, (200, 1)) * rng.normal(0, 1, (4, 64))[rng.integers(0, 4, 200)]
    patches -= patches.mean(axis=1, keepdims=True)
    counts = [np.count_nonzero(compute_sparse_codes(patches, learn_dictionary(patches, 4, n), 4)) for n in (0, 6)]
    assert counts[1] < 0.7 * counts[0]


@pytest.mark.parametrize("best_factor", [0.25, 4])
def test_tuning_climbs_to_the_best_factor_on_either_side(best_factor):
    truth = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 50, (1, 16, 16)), 1)

    def denoise(hu, sigma_hu):
        return truth[0] + 0.1 + np.log2(sigma_hu / (20 * best_factor)) ** 2

    setting = tune_baseline(denoise, truth + 20, truth, [20])
    assert (setting.factor, setting.blend) == pytest.approx((best_factor, 1))
