import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from monaict.transforms import RandLesionPerturbationd


def perturb_sample(seed, probability, noise_sd_hu=20):
    random = np.random.default_rng(seed)
    signal, noise = random.uniform(-100, 100, (1, 48, 56)), random.normal(0, noise_sd_hu, (1, 48, 56))
    transform = RandLesionPerturbationd("image", probability=probability, max_conspicuity=20).set_random_state(seed)
    return signal, noise, transform({"image": signal + noise, "noise": noise})["image"]


@given(st.integers(0, 1000))
def test_views_have_the_same_signal_and_lesions_but_other_noise(seed):
    signal, noise, (plain, perturbed, other, other_perturbed) = perturb_sample(seed, 1)
    np.testing.assert_allclose(plain, signal + noise)
    np.testing.assert_allclose(perturbed - plain, other_perturbed - other, atol=1e-9)
    np.testing.assert_allclose((other - signal).std(), noise.std())
    assert abs(np.corrcoef((other - signal).ravel(), noise.ravel())[0, 1]) < 0.15


@given(st.integers(0, 1000))
def test_lesions_are_as_faint_at_every_noise_level(seed):
    quiet, noisy = (np.diff(perturb_sample(seed, 1, sd_hu)[2][:2], axis=0) for sd_hu in (10, 100))
    assert np.abs(quiet).max() > 0.1
    np.testing.assert_allclose(noisy, 10 * quiet, atol=1e-4)


def test_an_unperturbed_patch_repeats_its_image():
    signal, noise, views = perturb_sample(0, 0)
    np.testing.assert_allclose(views, [signal + noise] * 4)
