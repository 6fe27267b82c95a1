import numpy as np
import pytest
import torch
from monai.data import MetaTensor

import monaict
from monaict.simulation.phantoms import body_phantom
from monaict.utils.errors import MonaictError
from tests.builders import create_noisy_block, create_offset_network, create_random_network, write_test_bundle

PLUS_7 = create_offset_network(7)


@pytest.mark.parametrize("shape", [(40, 48), (1, 40, 48), (2, 1, 3, 40, 48)])
@pytest.mark.parametrize("convert", [np.int16, np.float64, torch.tensor, np.ndarray.tolist, np.asfortranarray])
def test_any_array_is_returned_as_float32_of_its_shape(shape, convert):
    hu = create_noisy_block(int(np.prod(shape[:-2]))).reshape(shape)
    denoised = monaict.denoise(convert(hu), PLUS_7)
    assert denoised.dtype == np.float32
    assert np.array_equal(denoised, hu + 7)


def test_padding_is_filled_with_air_and_the_input_is_not_changed():
    network, hu = create_random_network("redcnn"), create_noisy_block(padded=True)
    denoised = monaict.denoise(hu, network)
    filled = monaict.denoise(np.where(hu == -3024, -1000, hu), network)
    assert np.array_equal(hu, create_noisy_block(padded=True))
    assert np.array_equal(denoised, np.where(hu == -3024, hu, filled))


def test_very_noisy_lung_is_not_padding_and_a_dense_crop_is_hu():
    noise = np.random.default_rng(0).normal(0, 100, (40, 48))
    for hu in np.round([10 * noise - 800, noise + 1200]):
        assert np.array_equal(monaict.denoise(hu, PLUS_7), hu + 7)


def test_changed_weights_are_reloaded(tmp_path):
    for offset_hu in (7, 9):
        assert np.array_equal(
            monaict.denoise(create_noisy_block(), write_test_bundle(create_offset_network(offset_hu), tmp_path)),
            create_noisy_block() + offset_hu,
        )


@pytest.mark.parametrize(
    ("hu", "options", "message"),
    [
        (np.zeros(5), {}, "must have shape"),
        (np.zeros((0, 8, 8)), {}, "must have shape"),
        (np.broadcast_to(0, (5000, 5000)), {}, "4096"),
        ("scan.dcm", {}, "real numbers"),
        (create_noisy_block() > 0, {}, "real numbers"),
        (np.where(create_noisy_block() > 50, np.nan, create_noisy_block()), {}, "NaN"),
        ((create_noisy_block() + 1024) / 4096, {}, "not in HU"),
        (create_noisy_block() + 1024, {}, "not in HU"),
        (create_noisy_block() + 2048, {}, "not in HU"),
        (create_noisy_block()[:, 8:28, 14:40] + 32768, {}, "not in HU"),
        (create_noisy_block(), {"strength": float("nan")}, "strength must be"),
        (create_noisy_block(), {"prior": create_noisy_block()}, "takes no prior"),
        (create_noisy_block(), {"prior": create_noisy_block(2)}, "same slices"),
    ],
)
def test_invalid_input_is_rejected(hu, options, message):
    with pytest.raises(MonaictError, match=message):
        monaict.denoise(hu, PLUS_7, **options)


@pytest.mark.parametrize(
    "convert", [np.asarray, lambda hu: MetaTensor(hu.T[None].copy(), affine=torch.diag(torch.tensor([-1, -1, 5, 1.0])))]
)
def test_a_prior_that_is_shifted_or_from_another_patient_is_rejected(convert):
    network, rng = create_random_network("pkaid_net"), np.random.default_rng(0)
    anatomy, other_anatomy = (body_phantom(seed, slices=2, size=192).hu for seed in (0, 1))
    image, prior, other_prior = (
        hu + rng.normal(0, noise_sd_hu, hu.shape)
        for hu, noise_sd_hu in ((anatomy, 30), (anatomy, 15), (other_anatomy, 15))
    )
    assert monaict.denoise(convert(image), network, convert(prior)).shape == convert(image).shape
    for wrong_prior in (other_prior, np.roll(prior, 2, axis=-1)):
        with pytest.raises(MonaictError, match="prior does not match the image"):
            monaict.denoise(convert(image), network, convert(wrong_prior))


@pytest.mark.cuda
def test_a_gpu_agrees_with_the_plain_network():
    network, hu = create_random_network("redcnn"), create_noisy_block(20, 512, 512)
    with torch.no_grad():
        expected = network(torch.from_numpy(hu[:, None]))[:, 0].numpy()
    assert np.abs(monaict.denoise(hu, network) - expected).max() < 1
