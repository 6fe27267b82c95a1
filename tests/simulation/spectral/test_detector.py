import numpy as np
import pytest

from monaict.simulation.spectral.detector import Detector, get_noise_factors

DETECTOR = Detector()


def estimate_maximum_likelihood(counts, photons):
    """The plain decomposition, by Fisher scoring from a start that knows nothing of the truth."""
    paths_mm = np.tile([200.0, 0.0], (len(counts), 1))
    for _ in range(25):
        mean, gradient = DETECTOR.compute_counts(paths_mm)
        score = np.einsum("nib,nb->ni", gradient, counts / photons / mean - 1)
        paths_mm += np.clip(np.einsum("nij,nj->ni", DETECTOR.compute_covariance(paths_mm), score), -20, 20)
    return paths_mm


def test_the_spectrum_is_that_of_a_filtered_120_kv_tube_and_hardens():
    assert 57 < DETECTOR.compute_spectrum() @ DETECTOR.energies_kev < 67
    (in_air, behind_body), _ = DETECTOR.compute_counts(np.array([[0.0, 0.0], [300.0, 0.0]]))
    assert behind_body[-1] / behind_body.sum() > 1.5 * in_air[-1] / in_air.sum()
    assert -np.log(behind_body.sum() / in_air.sum()) / 300 == pytest.approx(0.02, abs=0.0015)


@pytest.mark.parametrize("paths_mm", [(180.0, 0.0), (280.0, 30.0)])
def test_the_tabulated_noise_is_that_of_decomposing_poisson_counts(paths_mm):
    photons = 5e6
    counts = np.random.default_rng(0).poisson(photons * DETECTOR.compute_counts(np.array(paths_mm))[0], (4000, 4))
    decomposed = estimate_maximum_likelihood(counts, photons)
    a, b, c = get_noise_factors(DETECTOR, *np.array(paths_mm)[:, None])[:, 0] / np.sqrt(photons)
    assert decomposed.mean(axis=0) == pytest.approx(paths_mm, abs=0.1)
    assert decomposed.std(axis=0) == pytest.approx([a, np.hypot(b, c)], rel=0.04)
    assert np.corrcoef(decomposed.T)[0, 1] == pytest.approx(b / np.hypot(b, c), abs=0.05)


def test_rays_beyond_the_table_have_finite_noise():
    factors = get_noise_factors(DETECTOR, np.array([-5.0, 0, 5000, 5000]), np.array([-5.0, 40, 0, 5000]))
    assert np.isfinite(factors).all() and (factors[[0, 2]] > 0).all()
