import copy
from unittest.mock import patch

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from monaict.networks.accelerate import accelerate, tiling
from monaict.networks.accelerate.cpu import unet
from tests.networks.builders import create_noisy_scan, create_random_pkaid_net


@given(
    widths=st.tuples(*[st.sampled_from([1, 5, 8, 16, 24, 32])] * 5),
    bands=st.sampled_from([0, 2, 5, 7]),
    shape=st.tuples(st.integers(1, 2), st.integers(1, 90), st.integers(1, 90), st.integers(1, 3)),
)
@example(widths=(16, 32, 64, 96, 128), bands=5, shape=(1, 70, 130, 2))
@patch.object(unet, "MIN_PIXEL_COUNT", 0)
@torch.no_grad()
def test_agrees_with_the_plain_network_within_a_twentieth_of_a_hu(widths, bands, shape):
    network, hu = create_random_pkaid_net(widths=widths, bands=bands), create_noisy_scan(*shape)
    hu[..., :20, :20] = -1000  # noise-free padding
    assert (accelerate(network, "cpu").denoise_all(hu) - network.denoise_all(hu)).abs().max() < 0.05


@pytest.mark.parametrize("channel_count", [1, 2])
@patch.object(unet, "MIN_PIXEL_COUNT", 0)
@torch.no_grad()
def test_agrees_with_the_plain_network_with_context_and_a_band_limit(channel_count):
    network = create_random_pkaid_net(widths=(8,) * 5, context_slices=1, use_prior_residual=True, band_limit=4.0)
    hu = create_noisy_scan(2, 40, 50, 3 * channel_count).unflatten(1, (channel_count, 3))
    assert (accelerate(network, "cpu")(hu) - network(hu)).abs().max() < 0.05


@torch.no_grad()
def test_training_mode_uses_and_updates_batch_statistics():
    network, hu = create_random_pkaid_net(widths=(4,) * 5).train(), create_noisy_scan(2, 32, 32, channels=2)
    plain = copy.deepcopy(network)
    torch.testing.assert_close(accelerate(network, "cpu")(hu), plain(hu), atol=0.05, rtol=0)
    torch.testing.assert_close(network.state_dict(), plain.state_dict())


@pytest.mark.parametrize(("bands", "shape"), [(5, (1, 48, 5000)), (7, (1, 5000, 48)), (0, (3, 48, 5000))])
@torch.no_grad()
def test_tiles_leave_no_seam(monkeypatch, bands, shape):
    monkeypatch.setattr(tiling, "CPU_PIXELS", 150**2)
    network, hu = create_random_pkaid_net(widths=(4,) * 5, bands=bands), create_noisy_scan(*shape, channels=2)
    accelerated, tile_sizes = accelerate(network, "cpu"), []
    accelerated.guided.unet.register_forward_pre_hook(lambda _, inputs: tile_sizes.append(inputs[0][:, 0].numel()))
    assert (accelerated(hu) - network(hu)).abs().max() < 0.02
    assert max(tile_sizes) <= 300**2
