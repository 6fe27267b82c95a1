"""Compare denoised scans with their originals, a few slices at a time, and write the report."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from monaict.evaluation.checks import Check
from monaict.evaluation.comparison.cohort import compare_methods, create_result_row
from monaict.evaluation.comparison.gallery import Gallery, SeriesViews
from monaict.evaluation.comparison.measure import SliceImages, SliceResult, SliceScores, compare_slice
from monaict.evaluation.comparison.methods import DenoisedPaths, Method, describe_model, find_methods
from monaict.evaluation.comparison.pairing import Pair
from monaict.evaluation.comparison.report import build_comparison_report
from monaict.evaluation.comparison.rois import Roi
from monaict.evaluation.comparison.summary import (
    Summary,
    measure_sample_kurtosis,
    measure_sample_vif,
    pool_scores,
    select_sample_indices,
    summarize_series,
)
from monaict.evaluation.comparison.verdict import check_series
from monaict.evaluation.image_metrics import Window, parse_window
from monaict.evaluation.report.writer import convert_to_json, prepare_output_directory, write_report
from monaict.io import Series
from monaict.utils.errors import MonaictError
from monaict.utils.hashing import compute_digest
from monaict.utils.progress import Progress

logger = logging.getLogger(__name__)

DEFAULT_WINDOWS = ("default", "soft-tissue")
_THREAD_COUNT = min(os.cpu_count() or 1, 8)


def compare_scans(
    original: Path | str,
    denoised: DenoisedPaths,
    output: Path | str,
    *,
    reference: Path | str | None = None,
    windows: Sequence[str] | None = None,
    rois: Sequence[str] | None = None,
    vif: bool = True,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write `report.html`, `metrics.json` and `results.csv` into `output`, and return the content of `metrics.json`.

    Args:
        original: a file, a directory tree or a data list, whose labels are the default `reference`.
        denoised: one path, or one for each method: a sequence, or a mapping from method name to path.
        windows: names or "LOW,HIGH" in HU. The first one is checked, and is used for VIF.
        rois: each is NAME:X,Y,RADIUS[,SLICE].
        vif: whether to compute VIF against the reference, which imports torch.
    """
    parsed_windows = {name: parse_window(name) for name in windows or DEFAULT_WINDOWS}
    parsed_rois = [Roi.parse(text) for text in rois or ()]
    methods = find_methods(Path(original), denoised, reference)
    pairs = [pair for method in methods for pair in method.pairs]
    _validate_rois(parsed_rois, pairs)
    sources = [(pair.original, pair.denoised.series, pair.reference and pair.reference.series) for pair in pairs]
    settings = convert_to_json([parsed_windows, parsed_rois, [method.name for method in methods]])
    fingerprint = compute_digest([[x and x.fingerprint for x in source] for source in sources], settings)[:16]
    output_directory = Path(output).expanduser()
    prepare_output_directory(output_directory, fingerprint, overwrite=overwrite)

    with Progress("Comparing slices", sum(pair.original.shape[0] for pair in pairs)) as progress:
        comparison = _Comparison(parsed_windows, parsed_rois, progress, vif=vif, method_count=len(methods))
        method_summaries = [comparison.add_method(method, index) for index, method in enumerate(methods)]
    metrics = {
        "windows_hu": {name: (window.low_hu, window.high_hu) for name, window in parsed_windows.items()},
        "scores": method_summaries[0]["scores"],
        "patients": method_summaries[0]["patients"],
        "methods": method_summaries,
        "comparisons": compare_methods(comparison.summaries),
        "series": comparison.summaries,
    }
    report = build_comparison_report(metrics, comparison.checks, comparison.gallery.views)
    return write_report(output_directory, report, metrics=metrics, result_rows=comparison.rows, fingerprint=fingerprint)


class _Comparison:
    """Accumulates the results of all methods. A series or patient has the same number in each of them."""

    def __init__(
        self, windows: Mapping[str, Window], rois: Sequence[Roi], progress: Progress, *, vif: bool, method_count: int
    ) -> None:
        self.windows, self.rois, self.progress, self.vif, self.method_count = windows, rois, progress, vif, method_count
        self.gallery = Gallery()
        self.summaries: list[Summary] = []
        self.checks: list[Check] = []
        self.rows: list[dict[str, Any]] = []
        self._series_numbers: dict[Series, int] = {}
        self._patient_numbers: dict[str, int] = {}

    def add_method(self, method: Method, method_index: int) -> Summary:
        scores_by_patient: dict[int, list[SliceScores]] = defaultdict(list)
        for pair in method.pairs:
            number = self._series_numbers.setdefault(pair.original, len(self._series_numbers) + 1)
            patient = self._patient_numbers.setdefault(pair.patient, len(self._patient_numbers) + 1)
            label = f"series {number}" + (f", {method.name}" if self.method_count > 1 else "")
            reference = pair.reference.series if pair.reference else None
            suffix = f", against {reference.path}" if reference else ""
            logger.info("S%s: %s, from %s%s", label[1:], pair.denoised.series.path, pair.original.path, suffix)

            views = SeriesViews(pair.original, f"S{label[1:]}", self.rois)
            measurements, slice_scores = self._measure_pair(pair, views)
            summary = {"series": number, "patient": patient, "method": method.name, "label": label}
            summary |= _describe_pair(pair) | measurements
            checks = list(check_series(summary, label))
            flagged = not all(check.passed for check in checks)
            self.gallery.add_series(views, series_number=number, method_index=method_index, flagged=flagged)
            self.summaries.append(summary)
            self.checks += checks
            self.rows.append(create_result_row(summary, checks, pair.original, reference))
            scores_by_patient[patient] += slice_scores
        return {
            "name": method.name,
            "models": list(dict.fromkeys(describe_model(pair.denoised.series) for pair in method.pairs)),
            "unpaired_count": method.unpaired_count,
            "scores": pool_scores([item for scores in scores_by_patient.values() for item in scores]),
            "patients": [{"patient": key, "scores": pool_scores(x)} for key, x in sorted(scores_by_patient.items())],
        }

    def _measure_pair(self, pair: Pair, views: SeriesViews) -> tuple[Summary, list[SliceScores]]:
        spacing_mm, sample_indices = pair.original.pixel_spacing_mm, select_sample_indices(pair.original.shape[0])
        results, samples = [], []
        for result, images in self._compare_slices(pair):
            views.add_slice(result, images)
            results.append(result)
            samples += [images] if result.number - 1 in sample_indices else []
            self.progress.advance()
        window = next(iter(self.windows.values()))
        summary = summarize_series(results, spacing_mm) | {
            "kurtosis": measure_sample_kurtosis(samples, spacing_mm),
            "vif": measure_sample_vif(samples, spacing_mm, window) if self.vif else None,
        }
        return summary, [result.scores for result in results]

    def _compare_slices(self, pair: Pair) -> Iterator[tuple[SliceResult, SliceImages]]:
        is_truth = pair.reference is not None and pair.reference.series.derivation_type == "truth"

        def read_slice(index: int) -> SliceImages:
            original = pair.original.read(index, index + 1)
            reference = pair.reference.read(index).hu[0] if pair.reference else None
            return SliceImages(original.hu[0], pair.denoised.read(index).hu[0], reference, original.padding[0])

        def measure_slice(index: int, images: SliceImages) -> tuple[SliceResult, SliceImages]:
            spacing_mm = pair.original.pixel_spacing_mm
            result = compare_slice(
                index + 1,
                images,
                pixel_spacing_mm=spacing_mm,
                windows=self.windows,
                rois=self.rois,
                reference_is_truth=is_truth,
            )
            return result, images

        indices, batch_size = range(pair.original.shape[0]), 2 * _THREAD_COUNT
        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            for start in indices[::batch_size]:
                futures = [pool.submit(measure_slice, i, read_slice(i)) for i in indices[start : start + batch_size]]
                yield from (future.result() for future in futures)


def _validate_rois(rois: Sequence[Roi], pairs: Sequence[Pair]) -> None:
    names = [roi.name for roi in rois]
    for roi in rois:
        if names.count(roi.name) > 1:
            raise MonaictError(f"ROI names must be unique, but {roi.name!r} is used {names.count(roi.name)} times.")
        if not any(roi.lies_within(pair.original.shape) for pair in pairs):
            slice_count, row_count, column_count = pairs[0].original.shape
            raise MonaictError(
                f"ROI {roi.name!r} lies outside {pairs[0].original.path}; expected X from 0 to {column_count - 1}, "
                f"Y from 0 to {row_count - 1} and a slice from 1 to {slice_count}."
            )


def _describe_acquisition(series: Series) -> Summary:
    """Omits the name and path: directories are often named after patients, and reports are shared."""
    return {
        "series_number": series.number,
        "fingerprint": series.fingerprint[:12],
        "kernel": series.kernel,
        "kvp": series.kvp,
        "energy_kev": series.energy_kev,
        "ctdi_vol_mgy": series.ctdi_vol_mgy,
        "shape": series.shape,
        "pixel_spacing_mm": series.pixel_spacing_mm,
        "slice_thickness_mm": series.slice_thickness_mm,
    }


def _describe_pair(pair: Pair) -> Summary:
    record = pair.denoised.series.derivation if pair.denoised.series.denoised else None
    return _describe_acquisition(pair.original) | {
        "positions_mm": pair.original.positions_mm,
        "model": record.model_name if record else None,
        "strength": record.strength if record else None,
        "weights": record.weights_hash if record else None,
        "reference": _describe_acquisition(pair.reference.series) if pair.reference else None,
    }
