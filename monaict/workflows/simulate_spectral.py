"""Simulate photon-counting exams from routine scans or from the built-in phantoms, for `monaict simulate --kev`.

An exam is one directory, with `50keV`, `50keV-ir` and `truth/50keV` for each energy. The header identifies the ground
truth, so that it is never selected as input, even if it is moved.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from monaict.io import Derivation, Series, open_writer, resolve_output_directory
from monaict.io.dicom.new_series import open_new_series_writer
from monaict.jobs import Job
from monaict.simulation.noise import Seed
from monaict.simulation.phantoms import Phantom
from monaict.simulation.spectral import Materials, SpectralProtocol, assign_materials, simulate_vmi
from monaict.simulation.spectral.protocol import validate_energies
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

_CARDIAC_PHANTOM = "phantom:cardiac"
_ROUTINE_NOISE_HU, _MAX_NOISE_HU = 150.0, 5000.0
_PHANTOM_SLICES, _PHANTOM_SIZE = 24, 512
_CARDIAC_FIELD_MM, _CARDIAC_PIXEL_RANGE_MM = 102.4, (0.2, 0.8)
_MAX_OVERLAP = 4


@dataclass(frozen=True)
class _Exam:
    energies_kev: tuple[float, ...]
    noise_sd_hu: float
    seed: int
    iterative: bool
    overwrite: bool

    @property
    def derivations(self) -> list[Derivation]:
        """One for each output series. None depends on the other energies, so a later run can add an energy."""
        settings, derivations = {"noise_sd_hu": self.noise_sd_hu, "seed": self.seed}, []
        for energy_kev in self.energies_kev:
            label, name = f"VMI {energy_kev:g} keV", f"{energy_kev:g}keV"
            fbp = Derivation(label, settings, "simulated", f"/{name}", energy_kev, iterative=False)
            derivations.append(fbp)
            if self.iterative:
                derivations.append(replace(fbp, description=f"{label} IR", suffix=f"/{name}-ir", iterative=True))
            derivations.append(replace(fbp, description=f"{label} truth", kind="truth", suffix=f"/truth/{name}"))
        return derivations

    def simulate_slab(
        self,
        materials: Materials,
        pixel_spacing_mm: float | tuple[float, float],
        derivations: Sequence[Derivation],
        *,
        overlap: int,
        seed: Seed,
        first_slice: int,
    ) -> Iterator[np.ndarray]:
        """Yield the HU of one slab for each of `derivations`."""
        protocol = SpectralProtocol(noise_sd_hu=self.noise_sd_hu, slice_overlap=overlap)
        ir_energies_kev = [output.energy_kev for output in derivations if output.iterative and output.energy_kev]
        vmis = simulate_vmi(
            materials, pixel_spacing_mm, self.energies_kev, protocol, seed, ir=ir_energies_kev, first_slice=first_slice
        )
        for derivation in derivations:
            vmi = vmis[derivation.energy_kev or 0]
            if derivation.kind == "truth":
                yield vmi.truth
            else:
                yield vmi.ir if derivation.iterative and vmi.ir is not None else vmi.fbp


def simulate_spectral(
    source: Path | str,
    output: Path | str,
    *,
    energies_kev: Sequence[float],
    noise_sd_hu: float | None = None,
    seed: int = 0,
    slices: int | None = None,
    size: int | None = None,
    iterative: bool = True,
    series: Sequence[int] | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write an exam for a named phantom, or for each series of a file, tree or list, and return the exam directories.

    Args:
        noise_sd_hu: the noise of FBP at 50 keV. The default is the PKAID-Net paper's for `phantom:cardiac`, and
            otherwise 150 HU.
        slices: a phantom's slice count.
        size: a phantom's width in pixels.
    """
    if not energies_kev:
        raise MonaictError("energies_kev is empty; pass one or more energies, such as 50 and 70 keV.")
    validate_energies(energies_kev)
    if noise_sd_hu is None:
        noise_sd_hu = SpectralProtocol.noise_sd_hu if source == _CARDIAC_PHANTOM else _ROUTINE_NOISE_HU
    if not 0 <= noise_sd_hu <= _MAX_NOISE_HU:
        raise MonaictError(f"`noise_sd_hu` must be from 0 to {_MAX_NOISE_HU:g} HU, got {noise_sd_hu:g}.")
    validate_seed(seed)
    unique_energies_kev = tuple(sorted({round(float(energy_kev), 2) for energy_kev in energies_kev}))
    exam = _Exam(unique_energies_kev, float(noise_sd_hu), seed, iterative, overwrite)
    output_directory = resolve_output_directory(output)
    if isinstance(source, str) and source.startswith("phantom:"):
        exam_directory = output_directory / f"{source.removeprefix('phantom:')}-{seed}"
        _write_phantom_exam(_create_thin_slice_phantom(source, seed, slices, size), exam_directory, exam)
        logger.info("Wrote %s", exam_directory)
        return [exam_directory]
    write_exam = partial(_write_series_exam, output_directory=output_directory, exam=exam)
    return run_simulation_jobs(
        source, output_directory, exam.derivations, write_exam, series=series, overwrite=overwrite
    )


def _create_thin_slice_phantom(name: str, seed: int, slices: int | None, size: int | None) -> Phantom:
    slices, size = _PHANTOM_SLICES if slices is None else slices, _PHANTOM_SIZE if size is None else size
    phantom = replace(create_named_phantom(name, seed, slices=slices, size=size), slice_spacing_mm=0.3, slice_overlap=2)
    if name == _CARDIAC_PHANTOM:
        return replace(phantom, pixel_spacing_mm=float(np.clip(_CARDIAC_FIELD_MM / size, *_CARDIAC_PIXEL_RANGE_MM)))
    return phantom


def _get_series_number(derivation: Derivation) -> int:
    """Return the energy in keV, plus 1000 for an iterative reconstruction or 2000 for the ground truth."""
    offset = 2000 if derivation.kind == "truth" else 1000 if derivation.iterative else 0
    return round(derivation.energy_kev or 0) + offset


def _write_phantom_exam(phantom: Phantom, exam_directory: Path, exam: _Exam) -> None:
    shape, derivations = (phantom.slices, phantom.size, phantom.size), exam.derivations
    with ExitStack() as stack:
        writers: list[Callable[[np.ndarray], None]] = [
            stack.enter_context(
                open_new_series_writer(
                    (exam_directory / derivation.suffix.lstrip("/")).absolute(),
                    shape,
                    derivation,
                    pixel_spacing_mm=phantom.pixel_spacing_mm,
                    slice_thickness_mm=phantom.slice_thickness_mm,
                    slice_spacing_mm=phantom.slice_spacing_mm,
                    study=f"spectral {exam_directory.name}",
                    number=_get_series_number(derivation),
                    kernel="sharp",
                    overwrite=exam.overwrite,
                )
            )
            for derivation in derivations
        ]
        for start, stop in iterate_slab_bounds(exam_directory.name, shape):
            images = exam.simulate_slab(
                phantom.select_slab(start, stop).materials,
                phantom.pixel_spacing_mm,
                derivations,
                overlap=phantom.slice_overlap,
                seed=exam.seed,
                first_slice=start,
            )
            for write_slab, hu in zip(writers, images, strict=True):
                write_slab(hu)


def _write_series_exam(job: Job, output_directory: Path, exam: _Exam) -> None:
    series = job.series
    with prefix_simulation_errors(series):
        _, seed = read_sample_and_seed(series, exam.seed)
    with ExitStack() as stack:
        writers = [
            stack.enter_context(open_writer(series, output_directory, derivation, exam.overwrite))
            for derivation in job.derivations
        ]
        for start, stop, overlap, run_index in _iterate_run_slabs(series):
            slab = series.read(start, stop)
            materials = assign_materials(slab.filled, seed, first_slice=start)
            # The offset between runs keeps the noise independent on the two sides of a gap.
            first_slice = start + run_index * _MAX_OVERLAP
            images = exam.simulate_slab(
                materials, series.pixel_spacing_mm, job.derivations, overlap=overlap, seed=seed, first_slice=first_slice
            )
            for writer, hu in zip(writers, images, strict=True):
                writer.write(hu, slab)


def _iterate_run_slabs(series: Series) -> Iterator[tuple[int, int, int, int]]:
    """Yield slabs split at run boundaries as (start, stop, slice thickness over spacing, run index)."""
    for start, stop in iterate_slab_bounds(series.name, series.shape):
        for run_index, run in enumerate(series.runs):
            if run.start < stop and start < run.stop:
                steps_mm = np.diff(series.positions_mm[run.start : run.stop])
                overlap = round(series.slice_thickness_mm / abs(steps_mm.mean())) if len(steps_mm) else 1
                yield max(start, run.start), min(stop, run.stop), min(max(overlap, 1), _MAX_OVERLAP), run_index
