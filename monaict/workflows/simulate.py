"""Simulate low-dose scans from routine scans or from the built-in phantoms, for `monaict simulate`."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from monaict.io import Derivation, Series, Slab, open_writer, resolve_output_directory
from monaict.io.dicom.new_series import open_new_series_writer
from monaict.jobs import Job
from monaict.simulation import KERNELS, FanBeam, Protocol, measure_noise, simulate_noise, simulate_scan
from monaict.simulation.noise import Seed
from monaict.utils.errors import MonaictError
from monaict.workflows.simulation_inputs import (
    create_named_phantom,
    iterate_slab_bounds,
    prefix_simulation_errors,
    read_sample_and_seed,
    run_simulation_jobs,
    validate_seed,
)

logger = logging.getLogger(__name__)

ROUTINE_PHOTONS = 1e6
"""The blank-scan count that `dose` is a fraction of for a phantom, which has no noise to measure."""

Scanner = Callable[..., np.ndarray]
"""Maps `(hu, seed=, padding=, first_slice=)` to the low-dose HU of those slices."""


@dataclass(frozen=True, kw_only=True)
class LowDose:
    """The scan to simulate: a `dose` fraction of the input's, or a blank-scan count of `photons`."""

    dose: float | None = None
    photons: float | None = None
    preset: str = "clinical"
    kernel: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if (self.dose is None) == (self.photons is None):
            raise MonaictError("Exactly one of `dose` and `photons` must be set.")
        if self.dose is not None and not 0.01 <= self.dose <= 1:
            raise MonaictError(
                f"`dose` must be a fraction from 0.01 to 1, such as 0.25 for a quarter, got {self.dose:g}."
            )
        if self.photons is not None and not 100 <= self.photons <= 1e12:
            raise MonaictError(f"`photons` must be from 100 to 1e12, such as 1e5, got {self.photons:g}.")
        if self.preset not in ("clinical", "paper"):
            raise MonaictError(f"`preset` must be clinical or paper, got {self.preset!r}.")
        if self.kernel is not None and self.kernel not in KERNELS:
            raise MonaictError(f"`kernel` must be one of {', '.join(KERNELS)}, got {self.kernel!r}.")
        if self.dose is not None and (self.kernel or self.preset == "paper"):
            raise MonaictError("`dose` uses the protocol of the input; `kernel` and `preset` require `photons`.")
        validate_seed(self.seed)

    @property
    def description(self) -> str:
        return f"{100 * self.dose:.3g}% dose" if self.dose else f"{self.photons:g} photons"

    @property
    def derivation(self) -> Derivation:
        settings = {key: value for key, value in asdict(self).items() if value is not None}
        return Derivation(self.description, settings, kind="simulated", dose_fraction=self.dose)


def simulate_low_dose(
    source: Path | str,
    output: Path | str,
    request: LowDose,
    *,
    series: Sequence[int] | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write a low-dose copy of each series in a file, directory tree or data list, and return the output paths.

    Raises:
        MonaictError: if any series fails, after all the others are complete.
    """
    output_directory = resolve_output_directory(output)

    def write_low_dose_series(job: Job) -> None:
        with prefix_simulation_errors(job.series):
            sample, seed = read_sample_and_seed(job.series, request.seed)
            scan = _create_series_scanner(job.series, sample, request)
        with open_writer(job.series, output_directory, request.derivation, overwrite) as writer:
            for start, stop in iterate_slab_bounds(job.series.name, job.series.shape):
                slab = job.series.read(start, stop)
                writer.write(scan(slab.hu, seed=seed, padding=slab.padding, first_slice=start), slab)

    return run_simulation_jobs(
        source, output_directory, [request.derivation], write_low_dose_series, series=series, overwrite=overwrite
    )


def simulate_phantom(
    name: str,
    output: Path | str,
    request: LowDose,
    *,
    slices: int | None = None,
    size: int | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write a phantom as two DICOM series, `low-dose` and `noise-free`, and return their directories."""
    output_directory = resolve_output_directory(output).absolute()
    phantom = create_named_phantom(name, request.seed, slices=slices, size=size)
    shape = (phantom.slices, phantom.size, phantom.size)
    scan = _create_preset_scanner(request, shape, phantom.pixel_spacing_mm)
    open_phantom_writer = partial(
        open_new_series_writer,
        shape=shape,
        pixel_spacing_mm=phantom.pixel_spacing_mm,
        slice_thickness_mm=phantom.slice_thickness_mm,
        slice_spacing_mm=phantom.slice_spacing_mm,
        study=f"{name} {request.seed}",
        overwrite=overwrite,
    )
    noisy_directory, clean_directory = output_directory / "low-dose", output_directory / "noise-free"
    noisy_derivation = replace(request.derivation, description=f"{name}, {request.description}")
    clean_derivation = Derivation(f"{name}, noise-free", kind="truth")
    with (
        open_phantom_writer(noisy_directory, derivation=noisy_derivation, number=1) as write_noisy,
        open_phantom_writer(clean_directory, derivation=clean_derivation, number=2) as write_clean,
    ):
        for start, stop in iterate_slab_bounds(name, shape):
            hu = phantom.select_slab(start, stop).hu
            write_noisy(scan(hu, seed=request.seed, first_slice=start))
            write_clean(hu)
    logger.info(
        "Wrote %s at %s to %s, and without noise to %s.", name, request.description, noisy_directory, clean_directory
    )
    return [noisy_directory, clean_directory]


def _create_series_scanner(series: Series, sample: Slab, request: LowDose) -> Scanner:
    if (dose := request.dose) is None:
        return _create_preset_scanner(request, series.shape, series.pixel_spacing_mm)
    noise_model = measure_noise(
        sample.hu, series.pixel_spacing_mm, slice_thickness_mm=series.slice_thickness_mm, padding=sample.padding
    )
    logger.info(
        "%s: the measured noise has an SD of %.1f HU and a mean frequency of %.2f per mm.",
        series.name,
        noise_model.noise_sd_hu,
        noise_model.mean_frequency_per_mm,
    )
    return lambda hu, **slab_options: hu + noise_model.added_noise(hu, dose, **slab_options)


def _create_preset_scanner(
    request: LowDose, shape: tuple[int, ...], pixel_spacing_mm: float | tuple[float, float]
) -> Scanner:
    photons = request.photons or ROUTINE_PHOTONS * (request.dose or 1)
    geometry = FanBeam.clinical(shape, pixel_spacing_mm)
    if request.preset == "paper":
        geometry = replace(FanBeam.paper(geometry.size), shape=geometry.shape)
        protocol = Protocol(geometry=geometry, photons=photons, kernel=KERNELS[request.kernel or "ramp"])
        return partial(simulate_scan, protocol=protocol)
    protocol = Protocol.clinical(geometry, photons, kernel=KERNELS[request.kernel or "standard"])

    def add_noise(hu: np.ndarray, seed: Seed, padding: np.ndarray | None = None, first_slice: int = 0) -> np.ndarray:
        return hu + simulate_noise(hu, protocol, seed, padding=padding, first_slice=first_slice)

    return add_noise
