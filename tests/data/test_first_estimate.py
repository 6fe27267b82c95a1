import numpy as np
import pytest

from monaict.data.first_estimate import estimate_noise_sd, estimate_signal


@pytest.mark.parametrize("sd", [10, 1200])
def test_the_estimate_keeps_an_edge_and_both_means_at_any_dose(sd):
    truth = np.zeros((128, 128), np.float32)
    truth[:, 64:] = 5 * sd
    noisy = truth + sd * np.random.default_rng(0).standard_normal(truth.shape, np.float32)
    error = estimate_signal(noisy) - truth
    assert error.std() < 0.25 * sd
    assert (error[:, 62:64] - error[:, 64:66]).mean() < 0.15 * 5 * sd  # of the step
    assert abs((error - (noisy - truth))[:, 72:].mean()) < 0.01 * sd


def test_white_noise_falls_with_the_side_of_the_block():
    image = np.random.default_rng(0).normal(0, 40, (256, 256))
    assert [estimate_noise_sd(image, block) for block in (1, 4)] == pytest.approx([40, 10], rel=0.06)


@pytest.mark.parametrize("shape", [(1, 1), (3, 40)])
def test_constant_air_stays_as_it_is(shape):
    np.testing.assert_allclose(estimate_signal(np.full(shape, -1000, np.float32)), -1000, atol=0.01)
