"""The series and phantoms that the low-dose and the spectral simulation take as input."""

import math
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from monaict.data.datalist import find_inputs
from monaict.io import Derivation, Series, Slab, get_output_path
from monaict.jobs import Job, SeriesJobQueue
from monaict.simulation import FanBeam
from monaict.simulation.noise import Seed
from monaict.simulation.noise_model import select_fit_slices
from monaict.simulation.phantoms import Phantom, body_phantom, cardiac_phantom
from monaict.simulation.symmetry import GROUP
from monaict.utils.errors import MonaictError
from monaict.utils.parallel import get_thread_count
from monaict.utils.progress import Progress

PHANTOMS: dict[str, Callable[..., Phantom]] = {"phantom:body": body_phantom, "phantom:cardiac": cardiac_phantom}
_MAX_PHANTOM_PIXELS = 2**27
_MAX_SLAB_PIXELS = 2**23
_MAX_TILT_DEGREES = 35


def run_simulation_jobs(
    source: Path | str,
    output_directory: Path,
    derivations: Sequence[Derivation],
    write_outputs: Callable[[Job], None],
    *,
    series: Sequence[int] | None,
    overwrite: bool,
) -> list[Path]:
    """Call `write_outputs` for each selected series that lacks any of `derivations`.

    Returns:
        For each series, its one output, or the directory that holds all of them.
    """
    queue = SeriesJobQueue[Job](output_directory, action="simulated", overwrite=overwrite)
    for image in queue.select_series(find_inputs(source, output_dir=output_directory), source, series):
        with queue.capture_series_errors(image):
            output_path = os.path.commonpath(
                [get_output_path(image, output_directory, derivation) for derivation in derivations]
            )
            queue.add_job(Job(series=image, derivations=list(derivations), output_path=Path(output_path)))
    queue.run_jobs(write_outputs)
    queue.report_results()
    return queue.result.output_paths


def validate_seed(seed: int) -> None:
    if seed < 0:
        raise MonaictError(f"`seed` must be zero or more, got {seed}.")


def create_named_phantom(name: str, seed: int, *, slices: int | None = None, size: int | None = None) -> Phantom:
    """Return the phantom of a key of `PHANTOMS`. `slices` and `size` default to that phantom's own."""
    if name not in PHANTOMS:
        raise MonaictError(f"Unknown phantom {name!r}; use {' or '.join(PHANTOMS)}.")
    if slices is not None and slices < 1:
        raise MonaictError(f"`slices` must be 1 or more, got {slices}.")
    if size is not None and not 32 <= size <= 2048:
        raise MonaictError(f"`size` must be from 32 to 2048 pixels, got {size}.")
    dimensions = {key: value for key, value in (("slices", slices), ("size", size)) if value is not None}
    phantom = PHANTOMS[name](seed, **dimensions)
    if phantom.slices > (max_slices := _MAX_PHANTOM_PIXELS // phantom.size**2):
        raise MonaictError(f"`slices` must be at most {max_slices} for size {phantom.size}, got {phantom.slices}.")
    return phantom


@contextmanager
def prefix_simulation_errors(series: Series) -> Iterator[None]:
    """Add the path of `series` to the errors of the simulation package, which receives only arrays."""
    try:
        yield
    except MonaictError as error:
        raise MonaictError(f"{series.path} cannot be simulated: {error}") from None


def read_sample_and_seed(series: Series, seed: int) -> tuple[Slab, Seed]:
    """Validate the geometry of `series`, and return a sample of its slices and the seed of its noise."""
    FanBeam.clinical(series.shape, series.pixel_spacing_mm)
    if abs(series.plane.normal[2]) < math.cos(math.radians(_MAX_TILT_DEGREES)):
        raise MonaictError("its slices are not axial, so they are not the acquisition planes; use the axial series.")
    sample = series.take(select_fit_slices(series.shape[0]))
    # The seed includes a checksum of the pixels, so the noise differs between series and is equal between formats.
    pixels = np.where(sample.padding, 0, np.rint(sample.hu)).astype("<i4")
    return sample, (seed, zlib.crc32(pixels.tobytes()))


def iterate_slab_bounds(label: str, shape: tuple[int, int, int]) -> Iterator[tuple[int, int]]:
    """Yield each slab's (start, stop), with progress. A slab has a slice group for each thread, if memory allows."""
    slice_count, row_count, column_count = shape
    slab_length = GROUP * max(min(get_thread_count(), _MAX_SLAB_PIXELS // (GROUP * row_count * column_count)), 1)
    with Progress(f"Simulating {label}", slice_count) as progress:
        for start in range(0, slice_count, slab_length):
            stop = min(start + slab_length, slice_count)
            yield start, stop
            progress.advance(stop - start)
