"""The GPU's layers. They also run on the CPU, with the same rounding, so their logic is tested everywhere."""

import copy

import pytest
import torch

from monaict.models import load_network
from monaict.networks.accelerate import accelerate, mixed_precision, replace_modules
from tests.networks.builders import (
    compute_relative_error,
    create_noisy_scan,
    create_random_pkaid_net,
    create_random_redcnn,
)

pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])


def create_half_precision_copy(network, device):
    network = copy.deepcopy(network)
    return (
        accelerate(network, device)
        if device == "cuda"
        else replace_modules(network, mixed_precision.MODULE_REPLACEMENTS)
    )


@pytest.mark.parametrize("outer_autocast", [False, True])
def test_stays_within_one_hu_of_float32(device, outer_autocast):
    network = create_random_redcnn(channels=96 if device == "cuda" else 8, border=20, low_pass_sigma=4)
    hu = create_noisy_scan(2, 64, 48)
    with torch.no_grad():
        expected = network(hu)
        with torch.autocast(device, torch.float16, enabled=outer_autocast):
            denoised = create_half_precision_copy(network, device)(hu.to(device))
    assert denoised.dtype == torch.float32
    assert 0 < (denoised.cpu() - expected).abs().max() < 1


@torch.no_grad()
def test_pkaid_net_stays_within_one_hu_at_the_papers_noise(device):
    network, hu = create_random_pkaid_net(widths=(8, 8, 16, 16, 16)), 24 * create_noisy_scan(2, 64, 48, channels=2)
    assert (create_half_precision_copy(network, device)(hu.to(device)).cpu() - network(hu)).abs().max() < 1


def test_pkaid_net_trains_in_half_precision(device):
    network, hu = create_random_pkaid_net(widths=(4, 4, 4, 4, 4)).train(), create_noisy_scan(4, 32, 32)
    accelerated = create_half_precision_copy(network, device)
    denoised = accelerated(hu.to(device))
    assert 0 < compute_relative_error(denoised.cpu() - hu, network(hu) - hu) < 0.05
    denoised.mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in accelerated.single.parameters())


def test_scaled_gradients_follow_float32(device):
    network = create_random_redcnn(channels=8).train()
    accelerated = create_half_precision_copy(network, device)
    hu = create_noisy_scan(2, 32, 32)
    ((network(hu) - hu) / 1024).square().mean().backward()
    scaler = torch.amp.GradScaler(device)
    scaler.scale(((accelerated(hu.to(device)) - hu.to(device)) / 1024).square().mean()).backward()
    scaler.unscale_(torch.optim.Adam(accelerated.parameters()))
    for half, full in zip(accelerated.parameters(), network.parameters(), strict=True):
        assert compute_relative_error(half.grad.cpu(), full.grad) < 0.05


@pytest.mark.parametrize("name", ["redcnn", "redcnn-lite"])
@torch.no_grad()
def test_shipped_weights_stay_within_one_hu_beside_metal(device, name):
    network, hu = load_network(name), create_noisy_scan(1, *(512, 512) if device == "cuda" else (24, 24))
    hu[..., 8:12, 8:12] = 8000
    assert (create_half_precision_copy(network, device)(hu.to(device)).cpu() - network(hu)).abs().max() < 1
