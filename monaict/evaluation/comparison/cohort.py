"""The rows of `results.csv`, and paired statistics between methods with the patient as the unit."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from monaict.evaluation.checks import Check
from monaict.evaluation.comparison.measure import STAGES
from monaict.evaluation.comparison.summary import Summary
from monaict.evaluation.comparison.verdict import SOFT_TISSUE
from monaict.evaluation.image_metrics import METRICS, parse_window
from monaict.io import Series

ORIGINAL_METHOD = "original"
COMPARED_METRICS = ("psnr_db", "ssim", "vif", "noise_sd_hu", "mean_frequency_per_mm", "lesion_scale_sd_hu")
_NOISE_METRICS = COMPARED_METRICS[3:]


@dataclass(frozen=True)
class PairedDifference:
    """The mean over patients of `method` minus `baseline`, with a paired t-test.

    Attributes:
        interval: the 95% confidence interval, which is not adjusted for multiple comparisons.
        p_value: two-sided, and Holm-adjusted over all pairs of methods for this metric.
        higher_count: the number of patients in whom `method` has the higher value.
    """

    metric: str
    method: str
    baseline: str
    patient_count: int
    mean_difference: float
    interval: tuple[float, float]
    p_value: float
    higher_count: int


def get_stage_metrics(summary: Summary, stage: str) -> dict[str, float]:
    """Return the scores and noise figures that one series has `before` or `after` denoising."""
    values = {name: score[stage][name]["mean"] for score in summary["scores"][:1] for name in METRICS}
    values |= {"vif": summary["vif"][stage]} if summary["vif"] else {}
    return values | ({name: summary["noise"][stage][name] for name in _NOISE_METRICS} if summary["noise"] else {})


def get_case_key(series: Series) -> str:
    """Return the relative path of a series' directory or volume file, with header identifiers replaced."""
    return series.name.rpartition("/")[0] or "." if series.format == "dicom" else series.name


def create_result_row(
    summary: Summary, checks: Sequence[Check], original: Series, reference: Series | None
) -> dict[str, Any]:
    row: dict[str, Any] = {"case": get_case_key(original), "series_name": original.name}
    row |= {key: summary[key] for key in ("patient", "series", "method", "model", "strength", "weights")}
    flagged_topics = dict.fromkeys(check.topic for check in checks if not check.passed)
    row |= {"passed": not flagged_topics, "flagged": ", ".join(flagged_topics), "slice_count": summary["shape"][0]}
    row |= {key: summary[key] for key in ("kernel", "kvp", "energy_kev", "ctdi_vol_mgy", "slice_thickness_mm")}
    for score in summary["scores"][:1]:
        row |= {"reference": reference and reference.name, "window": str(parse_window(score["window"]))}
        row |= {"region": score["region"], "gain_db": score["gain_db"]["mean"]}
    before, after = (get_stage_metrics(summary, stage) for stage in STAGES)
    for name in before:
        row |= {f"{name}_before": before[name], f"{name}_after": after[name]}
    if reference_noise := (summary["noise"] or {}).get("reference"):
        row |= {f"{name}_reference": reference_noise[name] for name in _NOISE_METRICS}
    soft_tissue, edge_loss = summary["ct_numbers"].get(SOFT_TISSUE), summary["edge_detail_removed_percent"]
    return row | {
        "soft_tissue_shift_hu": soft_tissue and soft_tissue["shift_hu"].value,
        "edge_detail_removed_percent": edge_loss and edge_loss.value,
        "spot_count": len(summary["spots"]),
        "excess_kurtosis_before": summary["kurtosis"] and summary["kurtosis"].before.value,
        "excess_kurtosis_after": summary["kurtosis"] and summary["kurtosis"].after.value,
    }


def compare_methods(summaries: Sequence[Summary]) -> list[PairedDifference]:
    """Compare every two methods, and each with the original, on the series that both cover.

    A patient's series are averaged first, because they are not independent. A pair needs at least two patients.
    """
    patients = {summary["series"]: summary["patient"] for summary in summaries}
    values: dict[str, dict[int, dict[str, float]]] = defaultdict(dict)
    for summary in summaries:
        values[ORIGINAL_METHOD][summary["series"]] = get_stage_metrics(summary, "before")
        values[summary["method"]][summary["series"]] = get_stage_metrics(summary, "after")
    results = []
    for metric in COMPARED_METRICS:
        metric_results = []
        for baseline, method in itertools.combinations(values, 2):
            differences = _compute_patient_differences(values[method], values[baseline], metric, patients)
            if len(differences) > 1:
                metric_results.append(_test_differences(differences, metric, method, baseline))
        results += _adjust_holm(metric_results)
    return results


def _compute_patient_differences(
    method: Mapping[int, dict[str, float]],
    baseline: Mapping[int, dict[str, float]],
    metric: str,
    patients: Mapping[int, int],
) -> np.ndarray:
    by_patient = defaultdict(list)
    for number in method.keys() & baseline.keys():
        difference = method[number].get(metric, math.nan) - baseline[number].get(metric, math.nan)
        if math.isfinite(difference):
            by_patient[patients[number]].append(difference)
    return np.array([np.mean(differences) for differences in by_patient.values()])


def _test_differences(differences: np.ndarray, metric: str, method: str, baseline: str) -> PairedDifference:
    count, mean = len(differences), float(differences.mean())
    standard_error = float(differences.std(ddof=1)) / math.sqrt(count)
    half_width = float(stdtrit(count - 1, 0.975)) * standard_error
    p_value = 2 * float(stdtr(count - 1, -abs(mean) / standard_error)) if standard_error else float(mean == 0)
    interval, higher_count = (mean - half_width, mean + half_width), int((differences > 0).sum())
    return PairedDifference(metric, method, baseline, count, mean, interval, p_value, higher_count)


def _adjust_holm(results: list[PairedDifference]) -> list[PairedDifference]:
    p_values = np.array([result.p_value for result in results])
    order = np.argsort(p_values)
    p_values[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(results), 0, -1)), 1)
    return [replace(result, p_value=p_value) for result, p_value in zip(results, p_values.tolist(), strict=True)]
