import numpy as np
import pytest

from monaict.transforms import RandRetainTextured


@pytest.mark.parametrize(("noise_sd_hu", "expected_sd_hu"), [(100, 4), (2, 1)])
def test_the_retained_texture_is_its_fraction_and_at_most_half_the_noise(noise_sd_hu, expected_sd_hu):
    residual, noise = np.random.default_rng(0).normal(size=(2, 1, 150, 150))
    sample = {"signal": 0 * noise, "residual": 10 * residual, "noise": noise_sd_hu * noise}
    signal = RandRetainTextured("signal", fractions=(0.4, 0.4))(sample)["signal"]
    assert signal.std() == pytest.approx(expected_sd_hu, rel=0.06)
