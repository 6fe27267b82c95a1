import functools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from monaict.networks import PKAIDNet
from monaict.networks.pkaid.bands import smooth_binomial
from monaict.networks.pkaid.correction import LowFrequencyCorrection, TextureRetention
from monaict.networks.pkaid.mixing import AdaptiveSliceMixer
from monaict.utils.errors import MonaictError

EXTENSIONS = {
    "context_slices": 2,
    "mixing_threshold": 2.6,
    "use_prior_residual": True,
    "band_limit": 12.0,
    "edge_ratio": 0.0,
}


def create_random_network(**options):
    torch.manual_seed(0)
    network = PKAIDNet(widths=[4] * 5, **options).eval()
    for stage in (network.single, network.guided):
        nn.init.normal_(stage.unet.head.weight, std=0.5)
        nn.init.constant_(stage.unet.head.bias, 0.2)
    return network.requires_grad_(False)


def draw_noise(*shape, sd=100.0):
    return sd * torch.randn(shape, generator=torch.Generator().manual_seed(1))


@settings(max_examples=12, deadline=None)
@given(st.integers(1, 50), st.integers(1, 50), st.sampled_from([1, 2]), st.sampled_from([0, 5]))
def test_a_new_network_returns_an_image_of_any_size_exactly(rows, columns, channels, bands):
    hu = draw_noise(2, channels, rows, columns)
    assert torch.equal(PKAIDNet(widths=[2] * 5, bands=bands).eval()(hu), hu[:, :1])


def test_the_plain_network_is_nine_modules_with_two_channels_in():
    unet = PKAIDNet(bands=0).guided.unet
    modules = [m for m in unet.modules() if isinstance(m, nn.Sequential)]
    assert len(modules) == 9
    assert modules[0][0].in_channels == 2
    assert all([type(layer) for layer in m[:3]] == [nn.Conv2d, nn.BatchNorm2d, nn.ELU] for m in modules)


@pytest.mark.parametrize("options", [{}, EXTENSIONS | {"use_prior_residual": False}])
def test_scaling_and_shifting_the_image_scales_and_shifts_the_result(options):
    network, hu = create_random_network(anchor_hu=0, **options), draw_noise(1, 2, 48, 48)
    changed = hu * torch.tensor([12.0, 3.0]).view(1, 2, 1, 1) + 500
    assert (network(hu) - hu[:, :1]).std() > 10
    torch.testing.assert_close((network(changed) - 500) / 12, network(hu), atol=0.5, rtol=0)


def test_the_prior_is_denoised_by_the_one_channel_network_and_changes_the_result():
    network, hu = create_random_network(), draw_noise(1, 2, 32, 32)
    both = network.denoise_all(hu)
    torch.testing.assert_close(both[:, :1], network(hu))
    torch.testing.assert_close(both[:, 1:], network(hu[:, 1:]))
    assert (network(torch.cat([hu[:, :1], hu[:, 1:].flip(2)], 1)) - both[:, :1]).std() > 1


def test_an_offset_made_by_the_layers_is_removed_in_evaluation_only():
    network, hu = PKAIDNet(widths=[2] * 5, bands=0), draw_noise(2, 1, 32, 32)
    nn.init.constant_(network.single.unet.head.bias, 0.05)
    torch.testing.assert_close(network.train()(hu), hu + 50)
    torch.testing.assert_close(network.eval()(hu), hu, atol=1e-3, rtol=0)


def test_the_noise_level_ignores_padding_and_a_strong_edge():
    hu = draw_noise(1, 1, 128, 128, sd=20.0)
    estimate_noise_level = PKAIDNet(widths=[2] * 5).single.estimate_noise_level
    plain = estimate_noise_level(hu).mean()
    hu[..., :32] = 0
    hu[..., 92:] += 1000
    level = estimate_noise_level(hu)[..., 36:] / plain
    assert level.min() > 0.6 and level.max() < 2


def test_settings_rebuild_the_network_and_bad_ones_are_refused():
    network = create_random_network(bands=3)
    PKAIDNet(**network.settings).load_state_dict(network.state_dict())
    with pytest.raises(MonaictError, match="five widths"):
        PKAIDNet(widths=[16, 32])


def test_torchscript_takes_one_or_two_channels_with_or_without_context():
    network = create_random_network(**EXTENSIONS, texture_fraction=0.3)
    scripted = torch.jit.script(network)
    for hu in (draw_noise(1, 1, 33, 20), draw_noise(1, 2, 17, 40), draw_noise(1, 2, 5, 16, 16)):
        torch.testing.assert_close(scripted(hu), network(hu), atol=0.01, rtol=0)


def test_the_anchor_restores_a_small_insert_in_a_low_noise_scan_and_excludes_strong_noise():
    lost = torch.zeros(1, 1, 128, 128)
    anchor = functools.partial(LowFrequencyCorrection(10.0, 10.0), denoised=lost.clone())
    lost[..., 58:70, 58:70] = 15
    fine = draw_noise(1, 1, 128, 128, sd=1.0)
    fine = fine - smooth_binomial(fine, 1)
    assert anchor(lost + 40 * fine)[..., 61:67, 61:67].mean() == pytest.approx(15, abs=2)
    assert anchor(40 * fine).std() < 0.25 * 40 * fine.std()
    assert anchor(draw_noise(1, 1, 128, 128, sd=1200.0))[..., 32:96, 32:96].std() < 0.04 * 1200


def test_the_anchor_restores_the_input_only_at_edges_far_above_the_noise():
    anchor, step, removed = (
        LowFrequencyCorrection(10.0, 0.0, edge_ratio=9.0),
        torch.zeros(1, 1, 128, 128),
        draw_noise(1, 1, 128, 128, sd=5.0),
    )
    step[..., 64:] = 1
    strong, faint = ((removed - anchor(removed, contrast * step))[0, 0] for contrast in (1500, 20))
    assert strong[:, 62:66].std() < 0.5
    assert min(strong[:, :40].std(), faint[:, 62:66].std()) > 4.5


@pytest.mark.parametrize("bands", [0, 5])
def test_context_changes_the_result_in_either_direction_alike_and_copies_of_the_centre_do_not(bands):
    network, hu = create_random_network(**EXTENSIONS, bands=bands), draw_noise(2, 2, 5, 20, 24)
    single_slice = network(hu[:, :, 2])
    assert network(hu).shape == (2, 1, 20, 24) and (network(hu) - single_slice).std() > 0.05
    torch.testing.assert_close(network(hu.flip(2)), network(hu), atol=0.01, rtol=0)
    torch.testing.assert_close(network(hu[:, :, [2] * 5]), single_slice, atol=0.01, rtol=0)
    with pytest.raises(ValueError, match="requires 5 slices, got 3"):
        network(hu[:, :, :3])


def test_with_a_band_limit_the_error_at_an_edge_does_not_grow_with_its_contrast():
    def measure_change(band_limit, contrast_hu):
        stage = PKAIDNet(widths=[2] * 5, band_limit=band_limit).single.eval()
        nn.init.constant_(stage.unet.head.bias, 0.01)
        stage.estimate_noise_level = lambda image: torch.full_like(image, 5)
        hu = torch.zeros(1, 1, 32, 32)
        hu[..., 16:] = contrast_hu
        return (stage(hu) - hu).abs().max().item()

    assert measure_change(12, 30000) == pytest.approx(measure_change(12, 3000), rel=0.05)
    assert measure_change(0, 30000) == pytest.approx(10 * measure_change(0, 3000), rel=0.05)


@pytest.mark.parametrize(("noise_sd_hu", "expected"), [(10, 0.4), (180, 0.2), (1200, 0.0)])
def test_texture_is_retained_at_clinical_noise_levels_only(noise_sd_hu, expected):
    removed = draw_noise(1, 1, 64, 64, sd=noise_sd_hu)
    assert (TextureRetention(0.4, 180)(removed) / removed).mean().item() == pytest.approx(expected, abs=0.02)


def test_training_targets_retain_no_texture():
    plain, textured = (create_random_network(texture_fraction=fraction) for fraction in (0.0, 0.4))
    hu = draw_noise(1, 1, 32, 32, sd=10.0)
    assert torch.equal(textured.denoise_all(hu), plain(hu))
    torch.testing.assert_close(textured(hu), 0.6 * plain(hu) + 0.4 * hu, atol=0.01, rtol=0)


def test_a_network_without_extensions_has_the_settings_of_bundle_format_1():
    assert list(PKAIDNet(widths=[2] * 5).settings) == ["widths", "bands", "low_pass_sigma", "anchor_hu", "use_prior"]
    assert PKAIDNet(widths=[2] * 5, **EXTENSIONS).settings.items() >= EXTENSIONS.items()


def test_the_mixer_averages_strong_noise_but_not_an_object_in_one_slice():
    mixer, noise = AdaptiveSliceMixer(2.6), draw_noise(12, 2, 7, 64, 64, sd=500.0)
    assert mixer(noise).std() < 0.55 * 500
    torch.testing.assert_close(mixer(noise / 100), noise[:, :, 3] / 100, atol=0.01, rtol=0)
    for index, expected in ((3, 1.0), (4, 0.0)):
        stack = noise.clone()
        stack[:, 1, index, 28:36, 28:36] += 1000
        response = (mixer(stack) - mixer(noise))[:, 1, 29:35, 29:35].mean() / 1000
        assert response.item() == pytest.approx(expected, abs=0.08)


def test_a_missing_neighbour_gets_no_weight():
    stack = draw_noise(1, 1, 3, 32, 32, sd=5000.0)[:, :, [1, 1, 2]]
    torch.testing.assert_close(AdaptiveSliceMixer(1e3)(stack), stack[:, :, 1:].mean(2), atol=0.1, rtol=0)


def test_the_anchor_adds_little_noise_at_the_image_border():
    removed = draw_noise(4, 1, 64, 64, sd=1200.0)
    restored = LowFrequencyCorrection(16.0, 0.0)(removed, 0 * removed)
    # A half Gaussian passes 1200 * sqrt(2) / (2 * sqrt(pi) * 16) = 30 HU of white noise.
    assert restored[..., 0, :].square().mean().sqrt() < 60
