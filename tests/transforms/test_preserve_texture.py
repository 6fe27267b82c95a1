import numpy as np
import pydicom
from scipy import ndimage

import monaict
from monaict.transforms import PreserveTextured
from monaict.workflows.denoise import denoise_files
from tests.builders import create_noisy_block, create_random_network, read_all_series, write_test_series


def preserve_texture(original, denoised, padding=None):
    padding = np.zeros(original.shape, bool) if padding is None else padding
    item = {"image_original": original, "image_padding": padding, "pred": denoised[:, None]}
    return PreserveTextured("pred", source="image")(item)["pred"][:, 0]


def compute_mean_frequency(noise):
    power = np.abs(np.fft.fft2(noise - noise.mean())) ** 2
    frequencies = np.fft.fftfreq(noise.shape[-1])
    return (power * np.hypot(frequencies[:, None], frequencies)).sum() / power.sum()


def test_fine_noise_is_restored_and_the_mean_is_unchanged():
    original = np.random.default_rng(0).normal(40, 20, (2, 64, 64)).astype(np.float32)
    denoised = ndimage.gaussian_filter(original, (0, 1.5, 1.5))
    result = preserve_texture(original, denoised)
    assert denoised.std() < result.std() < 0.7 * original.std()
    assert compute_mean_frequency(result) > 2 * compute_mean_frequency(denoised)
    assert abs(result.mean() - denoised.mean()) < 0.05


def test_padding_does_not_affect_adjacent_pixels():
    original = create_noisy_block(padded=True)
    filled = np.where(original == -3024, np.float32(-1000), original)
    np.testing.assert_array_equal(preserve_texture(original, filled, original == -3024), filled)


def test_files_and_arrays_agree_and_the_option_is_recorded(tmp_path):
    network, hu = create_random_network("redcnn"), create_noisy_block(padded=True)
    expected = monaict.denoise(hu, network, preserve_texture=True)
    assert np.abs(expected - monaict.denoise(hu, network)).max() > 2
    assert np.array_equal(monaict.denoise(hu, network, strength=0, preserve_texture=True), hu)
    source = write_test_series(hu, tmp_path / "in")
    (output,) = denoise_files(source, tmp_path / "out", model=network, preserve_texture=True)
    assert np.abs(read_all_series(output)[0] - expected).max() <= 0.51
    assert '"preserve_texture": true' in pydicom.dcmread(next(output.glob("*.dcm"))).DerivationDescription
