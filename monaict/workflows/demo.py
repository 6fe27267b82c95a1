"""The demonstration: simulated scans are written as DICOM, denoised as any user's would be, and scored."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from torch import nn

from monaict.evaluation.image_metrics import slice_metrics
from monaict.io import find_series, write_new_series
from monaict.io.staging import translate_write_errors
from monaict.models import load_network
from monaict.simulation import FanBeam, Protocol, simulate_scan
from monaict.simulation.phantoms import Phantom, body_phantom, cardiac_phantom
from monaict.simulation.spectral import SpectralProtocol, simulate_vmi
from monaict.utils.atomic import write_atomically
from monaict.workflows.denoise import denoise_files

logger = logging.getLogger(__name__)

SEED = 2017
SLICES = 2
PHOTONS = 2.5e5  # about a quarter of a routine dose
VMI_NOISE_SD_HU = 300.0


@dataclass(frozen=True)
class Example:
    """A noisy scan, the network's output for it, and the same scan without noise."""

    title: str
    network_name: str
    noisy: np.ndarray
    denoised: np.ndarray
    truth: np.ndarray
    display_hu: tuple[float, float]

    def format_scores(self) -> str:
        before, after = (slice_metrics(image, self.truth) for image in (self.noisy, self.denoised))
        rows = (("psnr_db", "PSNR", " dB", 1), ("rmse_hu", "RMSE", " HU", 1), ("ssim", "SSIM", "", 3))
        return f"{self.network_name} on {self.title}, window [-1000, 1000] HU:" + "".join(
            f"\n  {name}  {np.mean(before[key]):7.{digits}f} -> {np.mean(after[key]):.{digits}f}{unit}"
            for key, name, unit, digits in rows
        )


def run_demo(output: Path, *, overwrite: bool = False) -> tuple[list[Example], Path]:
    """Return an example for each network, and the path of the figure that shows them."""
    networks = load_network("redcnn"), load_network("pkaid-net")
    output = output.expanduser()
    examples = [
        _run_low_dose_example(output / "low-dose", networks[0], overwrite),
        _run_photon_counting_example(output / "photon-counting", networks[1], overwrite),
    ]
    figure_path = output / "before-after.png"
    with translate_write_errors(figure_path), write_atomically(figure_path) as staging_path:
        _create_figure(examples).savefig(staging_path, dpi=128)
    return examples, figure_path


def _run_low_dose_example(directory: Path, network: nn.Module, overwrite: bool) -> Example:
    logger.info("Simulating a low-dose scan of the built-in body phantom. The first run also compiles the CPU kernels.")
    phantom = body_phantom(SEED, slices=SLICES, region="liver")
    protocol = Protocol.clinical(FanBeam.clinical(phantom.hu.shape[1:], phantom.pixel_spacing_mm), PHOTONS)
    truth, noisy = (simulate_scan(phantom.hu, protocol, seed) for seed in (None, SEED))
    _write_study(directory, phantom, {"noisy": (noisy, None), "noise-free": (truth, None)}, overwrite)
    (denoised_path,) = denoise_files(directory / "noisy", directory / "denoised", model=network, overwrite=overwrite)
    return Example(
        "a low-dose abdomen", "RED-CNN", _read_hu(directory / "noisy"), _read_hu(denoised_path), truth, (-160, 240)
    )


def _run_photon_counting_example(directory: Path, network: nn.Module, overwrite: bool) -> Example:
    logger.info("Simulating a photon-counting scan of the built-in cardiac phantom.")
    phantom = cardiac_phantom(SEED, slices=SLICES, size=384, pixel_spacing_mm=0.3)
    protocol = SpectralProtocol(noise_sd_hu=VMI_NOISE_SD_HU)
    vmis = simulate_vmi(phantom.materials, phantom.pixel_spacing_mm, (50, 70), protocol=protocol, seed=SEED, ir=False)
    images = {"noisy": (vmis[50].fbp, 50), "prior": (vmis[70].fbp, 70), "noise-free": (vmis[50].truth, 50)}
    _write_study(directory, phantom, images, overwrite)
    (denoised_path,) = denoise_files(
        directory / "noisy", directory / "denoised", model=network, prior=directory / "prior", overwrite=overwrite
    )
    return Example(
        "a 50 keV heart",
        "PKAID-Net",
        _read_hu(directory / "noisy"),
        _read_hu(denoised_path),
        vmis[50].truth,
        (-400, 1600),
    )


def _write_study(
    directory: Path, phantom: Phantom, images: Mapping[str, tuple[np.ndarray, int | None]], overwrite: bool
) -> None:
    """Write one study. `images` maps each series name to its HU and its energy in keV."""
    for number, (name, (hu, energy_kev)) in enumerate(images.items(), 1):
        write_new_series(
            hu,
            directory / name,
            pixel_spacing_mm=phantom.pixel_spacing_mm,
            slice_thickness_mm=phantom.slice_spacing_mm,
            description=f"Demo, {name}",
            study=f"demo {directory.name}",
            number=number,
            energy_kev=energy_kev,
            overwrite=overwrite,
        )


def _read_hu(directory: Path) -> np.ndarray:
    return find_series(directory).require_series(directory)[0].read().hu


def _create_figure(examples: list[Example]) -> Figure:
    figure = Figure(figsize=(12, 4.35 * len(examples)), layout="constrained", facecolor="black")
    for example, row in zip(examples, figure.subplots(len(examples), 3, squeeze=False), strict=True):
        low_hu, high_hu = example.display_hu
        panels = {
            f"Before: {example.title}, {low_hu:g} to {high_hu:g} HU": example.noisy,
            f"After {example.network_name}": example.denoised,
            "The same scan without noise": example.truth,
        }
        for axes, (title, hu) in zip(row, panels.items(), strict=True):
            axes.imshow(hu[len(hu) // 2], cmap="gray", vmin=low_hu, vmax=high_hu)
            axes.set_title(title, color="white", fontsize=11)
            axes.set_axis_off()
    return figure
