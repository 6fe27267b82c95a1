import numpy as np
import pytest
import torch
from torch import nn

from monaict.data.cases import Case
from monaict.data.targets import IterativeTargetSampler, denoise_slab
from monaict.networks import PKAIDNet
from monaict.utils.errors import MonaictError
from tests.data.spectral_builders import write_vmi
from tests.networks.builders import create_noisy_scan, create_random_pkaid_net


def create_numbered_slices(count, offset=0):
    """Slice i holds 100 i + `offset` everywhere."""
    return np.broadcast_to(100.0 * np.arange(count)[:, None, None] + offset, (count, 16, 16))


def create_case(image, patient="a", **series):
    return Case(patient=patient, image=image, slices=range(image.shape[0]), **series)


def create_sampler(directory, *cases, **options):
    use_prior = cases[0].prior is not None
    sampler = IterativeTargetSampler(cases=cases, use_prior=use_prior, cache_dir=directory / "cache", **options)
    sampler.prepare()
    return sampler


def draw_samples(sampler, count=60):
    """Return samples whose slabs are reduced to one pixel, (channels, slices)."""
    random = np.random.RandomState(0)
    return [
        {key: value[..., 8, 8].round() if np.ndim(value) else value for key, value in sampler.draw(random).items()}
        for _ in range(count)
    ]


def test_a_slab_never_crosses_a_gap_or_a_phase(tmp_path):
    z = [0, 2, 4, 6, 8, 10, 30, 32, 34, 0, 2]
    write_vmi(tmp_path / "image", 50, create_numbered_slices(9), z=z[:9])
    image = write_vmi(
        tmp_path / "image", 50, create_numbered_slices(2, 900), z=z[9:], first_index=9, AcquisitionNumber=2
    )
    samples = draw_samples(create_sampler(tmp_path, create_case(image)))
    assert {tuple(sample["noisy"][0] / 100) for sample in samples} == {(0, 1, 2, 3, 4, 5), (6, 7, 8), (9, 10)}
    assert {sample["label"][0, sample["slice_index"]] / 100 for sample in samples} == set(range(11))


@pytest.mark.parametrize(("z", "expected"), [([0, 2, 4], True), ([0, 2.5, 5], False), ([0], False)])
def test_context_is_used_up_to_the_spacing_at_which_inference_uses_it(tmp_path, z, expected):
    image = write_vmi(tmp_path / "image", 50, create_numbered_slices(len(z)), z=z)
    assert draw_samples(create_sampler(tmp_path, create_case(image)), 1)[0]["has_context"] == expected


def test_the_first_signal_is_the_scanners_ir_and_otherwise_the_estimate(tmp_path):
    image = write_vmi(tmp_path / "image", 50, create_numbered_slices(3))
    prior = write_vmi(tmp_path / "prior", 70, create_numbered_slices(3, 1))
    ir = write_vmi(tmp_path / "ir", 50, create_numbered_slices(3, 7), iterative=True)
    for signal, expected in ((ir, [7, 1]), (None, [0, 1])):
        (sample,) = draw_samples(create_sampler(tmp_path, create_case(image, prior=prior, signal=signal)), 1)
        assert not (sample["label"].T % 100 - expected).any()


def test_a_noise_scan_supplies_the_noise_of_its_patient_and_is_never_a_target(tmp_path):
    a, b, noise = (write_vmi(tmp_path / f"{offset}", 50, create_numbered_slices(2, offset)) for offset in (1, 2, 3))
    sampler = create_sampler(tmp_path, create_case(a), create_case(b, "b"), noise_cases=[create_case(noise)])
    assert {(sample["label"][0, 0], sample["noisy"][0, 0]) for sample in draw_samples(sampler)} == {(1, 3), (2, 2)}


def test_a_refresh_replaces_the_signal_of_both_channels_and_deletes_the_previous_one(tmp_path):
    image, prior = (write_vmi(tmp_path / f"{energy}", energy, create_numbered_slices(3)) for energy in (50, 70))
    sampler = create_sampler(tmp_path, create_case(image, prior=prior))
    for offset in (3, 5):
        teacher = PKAIDNet(widths=[2] * 5, bands=0, low_pass_sigma=0)
        nn.init.constant_(teacher.guided.unet.head.bias, offset / 1000)
        nn.init.constant_(teacher.single.unet.head.bias, 2 * offset / 1000)
        sampler.refresh(teacher)
        sampler.prepare()
        (sample,) = draw_samples(sampler, 1)
        np.testing.assert_array_equal(sample["label"] - sample["noisy"], [[offset] * 3, [2 * offset] * 3])
    assert len(list(tmp_path.glob("cache/targets-*/*.npy"))) == 1


@torch.no_grad()
def test_a_slab_is_denoised_with_its_neighbours_and_copies_of_the_centre_beyond_its_ends():
    network, hu = create_random_pkaid_net(widths=[2] * 5, context_slices=1), create_noisy_scan(3, 16, 16, 2)
    expected = network.denoise_all(hu[torch.tensor([[0, 0, 1], [0, 1, 2], [1, 2, 2]])].transpose(1, 2))
    np.testing.assert_allclose(denoise_slab(network, hu.numpy(), use_context=True), expected, atol=0.01)


def test_a_swapped_prior_in_a_list_is_refused(tmp_path):
    image, prior = write_vmi(tmp_path / "image", 70), write_vmi(tmp_path / "prior", 50)
    with pytest.raises(MonaictError, match="swapped"):
        create_sampler(tmp_path, create_case(image, prior=prior))
