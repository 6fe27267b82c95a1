"""Small networks with known outputs, and scans to run them on."""

import numpy as np
import torch

from monaict.io import find_series, write_new_series
from monaict.models import write_bundle
from monaict.networks import PKAIDNet, RedCNN
from monaict.simulation import FanBeam, Protocol, simulate_noise
from monaict.simulation.phantoms import body_phantom, cardiac_phantom
from monaict.simulation.spectral import SpectralProtocol, simulate_vmi


def create_offset_network(offset_hu, **settings):
    """Return a RED-CNN that adds exactly `offset_hu`."""
    network = RedCNN(channels=2, layers=2, **settings)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.zero_()
        network.tconv1.bias.fill_(offset_hu / network.scale_hu)
    return network.eval()


def create_random_network(bundle_name, seed=0):
    """Return a network whose output depends on each pixel's neighbours, on their directions, and on the prior."""
    torch.manual_seed(seed)
    if bundle_name == "redcnn":
        network, weight_sd = RedCNN(channels=4, layers=6, border=5, low_pass_sigma=3.0), 0.06
    else:
        network, weight_sd = PKAIDNet(widths=[2, 2, 2, 2, 2]), 0.1
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(weight_sd * torch.randn_like(parameter))
    return network.eval()


class SliceMixingNetwork(RedCNN):
    """Returns the sum of adjacent slices times `weights`, or for single-slice input that slice plus 1 HU."""

    def __init__(self, weights=(0.125, 0.5, 0.375)):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            super().__init__(channels=2, layers=2)
        self.slice_weights = weights

    @property
    def context_slices(self):
        return len(self.slice_weights) // 2

    def forward(self, hu):
        if hu.ndim == 4:
            return hu[:, :1] + 1
        return sum(weight * hu[:, :1, index] for index, weight in enumerate(self.slice_weights))


def write_test_bundle(network, directory):
    write_bundle(network, directory)
    return directory


def create_noisy_block(slices=3, rows=40, columns=48, seed=0, padded=False):
    """Return integer HU: a noisy block of tissue in air, off centre."""
    hu = np.full((slices, rows, columns), -980.0)
    hu[:, rows // 8 : -rows // 4, columns // 4 : -columns // 8] = 40
    hu = np.maximum(np.round(hu + np.random.default_rng(seed).normal(0, 20, hu.shape)), -1024).astype(np.float32)
    if padded:
        hu[:, :6, :6] = -3024
    return hu


def write_test_series(hu, directory, **header):
    header = {"pixel_spacing_mm": 0.7, "slice_thickness_mm": 1.0, "description": "test", **header}
    return write_new_series(hu, directory, **header)


def write_vmi_study(directory):
    """Write a 50 keV series and its 70 keV prior, and return their HU."""
    prior = create_noisy_block(rows=64, columns=80)
    image = np.round(prior + 0.2 * (prior > -500) * 500 + np.random.default_rng(1).normal(0, 40, prior.shape))
    image = np.maximum(image, -1024).astype(np.float32)
    write_test_series(image, directory / "50", energy_kev=50, number=1)
    write_test_series(prior, directory / "70", energy_kev=70, number=2)
    return image, prior


def write_noisy_body(directory):
    """Write a small scan with simulated scanner noise, large enough to measure the noise and to train on."""
    phantom = body_phantom(0, slices=12, size=192)
    protocol = Protocol.clinical(FanBeam.clinical((192, 192), phantom.pixel_spacing_mm), 1e5)
    hu = phantom.hu + simulate_noise(phantom.hu, protocol, 0)
    return write_test_series(hu, directory, pixel_spacing_mm=phantom.pixel_spacing_mm)


def write_noisy_heart(directory):
    """Write a small photon-counting scan at 50 and 70 keV."""
    phantom = cardiac_phantom(0, slices=12, size=192, pixel_spacing_mm=0.6)
    vmis = simulate_vmi(phantom.materials, 0.6, (50, 70), SpectralProtocol(noise_sd_hu=150), ir=False)
    for number, (energy_kev, vmi) in enumerate(vmis.items(), 1):
        write_test_series(
            vmi.fbp, directory / f"{energy_kev:g}keV", pixel_spacing_mm=0.6, energy_kev=energy_kev, number=number
        )


def read_all_series(path):
    """Return the HU of every series under `path`, in order of name."""
    discovery = find_series(path)
    assert not discovery.failed
    return [series.read().hu for series in discovery.series]


def snapshot_directory(directory):
    return {path: path.read_bytes() for path in sorted(directory.rglob("*")) if path.is_file()}
