"""Simulated scans, and the networks that are measured on them."""

import functools
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from monaict.inferers import SliceContext
from monaict.networks.accelerate import get_default_device
from monaict.simulation import KERNELS
from monaict.simulation.phantoms import cardiac_phantom
from monaict.simulation.spectral import Materials, SpectralProtocol, simulate_vmi
from monaict.utils.hashing import compute_digest

FIELD_MM = 102.4


class Scan(NamedTuple):
    energy_kev: float
    pixel_mm: float
    noise_sd_hu: float  # of the FBP
    kernel: str = "vascular"
    iterative: bool = False
    decomposition_noise: float = 1.0
    slice_overlap: int = 1
    ir_noise_fraction: float = 0.4


PAPER_SCAN = Scan(50, 0.2, 1200, slice_overlap=2, ir_noise_fraction=0.13)


@dataclass(frozen=True)
class Experiment:
    """`networks` maps names to networks. Exam `i` of a table has the seed `first_seed + i`."""

    networks: dict
    exam_count: int
    first_seed: int
    data_directory: Path | None
    picture_directory: Path | None
    cache_directory: Path | None


def scan_materials(materials, scan, seed, *, ir=False):
    """Return the `Vmi` at the scan's energy, and its prior."""
    protocol = SpectralProtocol(
        noise_sd_hu=scan.noise_sd_hu,
        noise_energy_kev=scan.energy_kev,
        kernel=KERNELS.get(scan.kernel),
        slice_overlap=scan.slice_overlap,
        ir_noise_fraction=scan.ir_noise_fraction,
        decomposition_noise=scan.decomposition_noise,
    )
    vmis = simulate_vmi(materials, scan.pixel_mm, (scan.energy_kev, 70), protocol, seed, ir=ir or scan.iterative)
    return vmis[scan.energy_kev], vmis[70]


def cache_on_disk(function):
    """Store `function(scan, *arguments)` in the experiment's cache directory, if it has one."""

    @functools.wraps(function)
    def load_or_compute(experiment, scan, *arguments):
        if experiment.cache_directory is None:
            return function(scan, *arguments)
        path = experiment.cache_directory / compute_digest(function.__name__, list(scan), list(arguments))
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps(function(scan, *arguments)))
        return pickle.loads(path.read_bytes())

    return load_or_compute


@cache_on_disk
def scan_heart(scan, seed, slice_count):
    """Return the phantom's landmarks, the image and its prior."""
    size = round(FIELD_MM / scan.pixel_mm)
    phantom = cardiac_phantom(seed, slices=slice_count, size=size, pixel_spacing_mm=scan.pixel_mm)
    return phantom.landmarks, *scan_materials(phantom.materials, scan, seed, ir=[50] if scan == PAPER_SCAN else False)


@cache_on_disk
def scan_water(scan, seed, slice_count):
    """Return (slices, 2, 256, 256): the image and its prior."""
    water = Materials(*np.zeros((3, slice_count, 256, 256), np.float32))
    return np.stack([vmi.fbp for vmi in scan_materials(water, scan, seed)], axis=1)


@torch.no_grad()
def denoise_stack(network, hu, *, single_slice=False):
    """Map adjacent slices (slices, channels, rows, columns) to (slices, rows, columns)."""
    context = SliceContext(network=network, max_spacing_mm=np.inf, single_slice=single_slice)
    runs = context.select_runs([range(len(hu))], np.arange(len(hu)))
    stack, outputs = torch.tensor(hu, dtype=torch.float32, device=get_default_device()), []
    for slab in context.split_into_slabs(hu[:, 0].shape, runs, 2**20):
        inputs = stack[slab.inputs.start : slab.inputs.stop]
        if slab.context_indices is not None:
            inputs = inputs[torch.as_tensor(slab.context_indices)].transpose(1, 2)
        outputs.append(network(inputs)[:, 0].cpu().numpy().copy())
    return np.concatenate(outputs)
