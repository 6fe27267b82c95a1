"""Analyse scans of a physical phantom, before and after any denoiser. This module imports no torch."""

import logging
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from monaict.evaluation.checks import Check
from monaict.evaluation.comparison.cohort import get_case_key
from monaict.evaluation.comparison.methods import describe_model, find_methods
from monaict.evaluation.comparison.pairing import Aligned
from monaict.evaluation.phantom.measure import measure_phantom
from monaict.evaluation.phantom.recognition import shows_phantom
from monaict.evaluation.phantom.regions import select_region_slices
from monaict.evaluation.phantom.report import build_phantom_report
from monaict.evaluation.phantom.summary import (
    Summary,
    create_views,
    iterate_result_rows,
    summarize_insert,
    summarize_region,
)
from monaict.evaluation.phantom.verdict import check_phantom
from monaict.evaluation.phantom.volume import Volume
from monaict.evaluation.report.content import View
from monaict.evaluation.report.writer import prepare_output_directory, write_report
from monaict.io import Series, find_series
from monaict.io.staging import translate_write_errors
from monaict.utils.errors import MonaictError
from monaict.utils.hashing import compute_digest
from monaict.utils.progress import Progress, raise_failures

logger = logging.getLogger(__name__)

TASK_DIAMETER_RANGE_MM = (0.5, 30.0)
PIXEL_SPACING_RANGE_MM = (0.05, 2.0)
_RECOGNITION_SLICE_COUNT, _MIN_PHANTOM_SLICE_FRACTION = 7, 0.4


@dataclass
class _Results:
    series: list[Summary] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    views: list[View] = field(default_factory=list)
    rows: list[Summary] = field(default_factory=list)
    models: list[str] = field(default_factory=list)


def analyze_phantom(
    original: Path | str,
    output: Path | str,
    *,
    denoised: Path | str | None = None,
    series_number: int | None = None,
    task_diameter_mm: float = 5.0,
    assume_phantom: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write `report.html`, `metrics.json` and `results.csv` into `output`, and return the content of `metrics.json`.

    Args:
        original: a file or a directory tree. Each series is analysed separately, unless `series_number` selects one.
        denoised: the same slices from any denoiser.
        task_diameter_mm: the diameter of the disc for which d' is computed.
        assume_phantom: whether to measure a scan that is not recognised as a phantom.

    Raises:
        MonaictError: a series could not be measured. The report on the other series is written first.
    """
    if not TASK_DIAMETER_RANGE_MM[0] <= task_diameter_mm <= TASK_DIAMETER_RANGE_MM[1]:
        raise MonaictError(f"task_diameter_mm must be in {list(TASK_DIAMETER_RANGE_MM)}, got {task_diameter_mm:g}.")
    pairs, failures, warnings = _find_inputs(Path(original).expanduser(), denoised, series_number)
    accepted = []
    for series, aligned in pairs:
        try:
            _validate_scan(series, assume_phantom=assume_phantom)
            accepted.append((series, aligned))
        except MonaictError as error:
            failures.append(str(error))
        finally:
            series.release_voxels()
    if not accepted:
        raise_failures(failures)
    sources = [(series.fingerprint, aligned and aligned.series.fingerprint) for series, aligned in accepted]
    output_directory, fingerprint = Path(output).expanduser(), compute_digest(sources, float(task_diameter_mm))[:16]
    prepare_output_directory(output_directory, fingerprint, overwrite=overwrite)

    results = _Results()
    for series, aligned in accepted:
        try:
            _analyze_series(series, aligned, results, output_directory, task_diameter_mm)
        except MonaictError as error:
            failures.append(str(error))
    if not results.series:
        raise_failures(failures)
    if assume_phantom:
        warnings.append("The scans were assumed to show a phantom. On anatomy, these figures mean nothing.")
    if any(series.denoised for series, _ in accepted):
        warnings.append("An original series was itself denoised by monaict.")
    report = build_phantom_report(
        results.series,
        results.checks,
        results.views,
        models=list(dict.fromkeys(results.models)),
        task_diameter_mm=task_diameter_mm,
        warnings=warnings,
        unmeasured=[f"{len(failures)} of the series or files (see the log)"] if failures else [],
    )
    metrics = {"task_diameter_mm": task_diameter_mm, "series": results.series}
    record = write_report(output_directory, report, metrics=metrics, result_rows=results.rows, fingerprint=fingerprint)
    raise_failures(failures)
    return record


def _find_inputs(
    original: Path, denoised: Path | str | None, series_number: int | None
) -> tuple[list[tuple[Series, Aligned | None]], list[str], list[str]]:
    """Return each selected series with its denoised series, the messages about unreadable CT, and the warnings."""
    pairs: list[tuple[Series, Aligned | None]]
    failures, warnings = [], []
    if denoised is None:
        discovery = find_series(original)
        pairs = [(series, None) for series in discovery.require_series(original)]
        failures = [
            str(item) for item in discovery.failed if series_number is None or item.may_belong_to(series_number)
        ]
    else:
        (method,) = find_methods(original, denoised, None)
        pairs = [(pair.original, pair.denoised) for pair in method.pairs]
        if method.unpaired_count and series_number is None:
            warnings.append(f"{method.unpaired_count} of the original series had no denoised series, and were omitted.")
    if not (selected := [pair for pair in pairs if series_number in (None, pair[0].number)]):
        numbers = ", ".join(str(series.number) for series, _ in pairs[:20] if series.number is not None) or "none"
        raise_failures([*failures, f"{original} has no usable series {series_number}; its series numbers: {numbers}."])
    return selected, failures, warnings


def _format_series(series: Series) -> str:
    return str(series.path) + ("" if series.number is None else f" (series {series.number})")


def _validate_scan(series: Series, *, assume_phantom: bool) -> None:
    """Raise MonaictError unless `series` can be analysed. Only a few slices are read."""
    (row_mm, column_mm), (min_mm, max_mm) = series.pixel_spacing_mm, PIXEL_SPACING_RANGE_MM
    if not (math.isclose(row_mm, column_mm, rel_tol=0.005) and min_mm <= row_mm <= max_mm):
        raise MonaictError(
            f"{_format_series(series)} has pixels of {row_mm:g} x {column_mm:g} mm; expected square pixels of "
            f"{min_mm:g} to {max_mm:g} mm. Give the scanner's axial reconstruction."
        )
    indices = np.unique((np.arange(_RECOGNITION_SLICE_COUNT) + 0.5) * series.shape[0] // _RECOGNITION_SLICE_COUNT)
    images = series.take(indices.astype(int)).filled
    votes = [vote for image in images if (vote := shows_phantom(image, row_mm)) is not None]
    if not votes:
        raise MonaictError(
            f"{_format_series(series)} shows no phantom: no solid object at least 50 mm wide was found. Give a series "
            "whose slices pass through the phantom."
        )
    if np.mean(votes) < _MIN_PHANTOM_SLICE_FRACTION and not assume_phantom:
        raise MonaictError(
            f"{_format_series(series)} does not look like a phantom: it has no circular or elliptical surface, no "
            "dominant uniform material and no set of equal rods. Use `monaict evaluate` for a patient scan, or "
            "--assume-phantom for an anthropomorphic phantom."
        )


@contextmanager
def _map_slices(
    series: Series, indices: Iterable[int], directory: Path, advance: Callable[[], None]
) -> Iterator[np.ndarray]:
    """Decode the slices once into an unnamed temporary file, so that a long scan is not held in memory."""
    with translate_write_errors(directory), tempfile.TemporaryFile(dir=directory) as file:
        for index in indices:
            file.write(series.take([index]).filled.tobytes())
            advance()
        file.flush()
        series.release_voxels()
        yield np.asarray(np.memmap(file, np.float32, "r")).reshape(-1, *series.shape[1:])


def _analyze_series(
    series: Series, aligned: Aligned | None, results: _Results, directory: Path, task_diameter_mm: float
) -> None:
    number, slice_count, pixel_mm = len(results.series) + 1, series.shape[0], series.pixel_spacing_mm[0]
    step_mm = float(np.median(np.abs(np.diff(series.positions_mm)))) if slice_count > 1 else 0.0
    with ExitStack() as stack:
        with Progress("Reading slices", slice_count * (2 if aligned else 1)) as progress:
            hu = stack.enter_context(_map_slices(series, range(slice_count), directory, progress.advance))
            denoised = stack.enter_context(_map_slices(*aligned, directory, progress.advance)) if aligned else None
        # Repeated scans of one slice have no spacing.
        volume = Volume(hu, pixel_mm, step_mm if step_mm > 0.05 else series.slice_thickness_mm)
        with Progress("Searching the phantom", len(volume.slabs) + len(select_region_slices(volume))) as progress:
            result = measure_phantom(volume, denoised, task_diameter_mm=task_diameter_mm, advance=progress.advance)
        if not (result.inserts or result.regions):
            raise MonaictError(
                f"{_format_series(series)} has no round insert and no uniform region with noise. Give slices through "
                "the phantom's insert module or uniform module."
            )
        results.views += create_views(result, volume, denoised, f"Series {number}")
    logger.info("Series %d: %s", number, _format_series(series))
    record = aligned.series.derivation if aligned and aligned.series.denoised else None
    summary = {
        "series": number,
        "series_number": series.number,
        "kernel": series.kernel,
        "kvp": series.kvp,
        "energy_kev": series.energy_kev,
        "ctdi_vol_mgy": series.ctdi_vol_mgy,
        "slice_count": slice_count,
        "slice_thickness_mm": series.slice_thickness_mm,
        "pixel_mm": pixel_mm,
        "model": record.model_name if record else None,
        "strength": record.strength if record else None,
        "weights": record.weights_hash if record else None,
        "inserts": [summarize_insert(insert, pixel_mm) for insert in result.inserts],
        "regions": [summarize_region(region) for region in result.regions],
    }
    results.series.append(summary)
    # Directories are often named after people, so only results.csv holds their names.
    names = {"case": get_case_key(series), "series_name": series.name}
    results.rows += [names | row for row in iterate_result_rows(summary)]
    results.checks += check_phantom(result, f"series {number}")
    results.models += [describe_model(aligned.series)] if aligned else []
