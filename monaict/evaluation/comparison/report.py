"""The verdict and the headline figures of the report on denoised scans, from the content of `metrics.json`."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from monaict.evaluation.checks import Check
from monaict.evaluation.comparison.measure import STAGES, WITHOUT_RIM
from monaict.evaluation.comparison.sections import build_sections, format_number
from monaict.evaluation.comparison.summary import Summary
from monaict.evaluation.image_metrics import Window
from monaict.evaluation.report.content import Highlight, Report, View
from monaict.io.scan_field import RIM_WIDTH_MM

_MAX_LISTED_SERIES = 8
# The key of each measurement that can be missing, its display name, and the cause.
_OPTIONAL_MEASUREMENTS = (
    ("noise", "noise", "no uniform square of tissue"),
    ("ct_numbers", "CT numbers", "too few pixels of any one tissue"),
    ("edge_detail_removed_percent", "blur", "no clear edges"),
)


def build_comparison_report(metrics: Summary, checks: Sequence[Check], views: Sequence[View]) -> Report:
    methods, summaries = metrics["methods"], metrics["series"]
    slice_counts = {summary["series"]: summary["shape"][0] for summary in summaries}
    warnings = [
        f"{method['unpaired_count']} of the original series had no result from {method['name']}, and were excluded."
        for method in methods
        if method["unpaired_count"]
    ]
    unmeasured = []
    for key, name, cause in _OPTIONAL_MEASUREMENTS:
        if numbers := list(dict.fromkeys(summary["series"] for summary in summaries if not summary[key])):
            listed = ", ".join(map(str, numbers[:_MAX_LISTED_SERIES])) + (", ..." * (len(numbers) > _MAX_LISTED_SERIES))
            warnings.append(f"Could not measure {name} in series {listed}: {cause}.")
            unmeasured.append(name + (f" in {len(numbers)} of {len(slice_counts)} series" * (len(slice_counts) > 1)))
    scored_count = len({summary["series"] for summary in summaries if summary["scores"]})
    if 0 < scored_count < len(slice_counts):
        warnings.append(f"Only {scored_count} of {len(slice_counts)} series have a reference.")
    subtitle = [_describe_method(method) for method in methods]
    subtitle += [f"Patients: {len({summary['patient'] for summary in summaries})}."]
    subtitle += [f"Series: {len(slice_counts)}. Slices: {sum(slice_counts.values())}."]
    subtitle += ["Scored against a reference." if scored_count else "No reference was given."]
    scope = (
        "The checks detect shifted CT numbers, blurred edges, erased or added structures, and excessive residual "
        "noise. They do not show diagnostic quality, or the loss of a lesion that is too faint to stand out from the "
        "noise: monaict qa measures that."
    )
    if any(score["region"] == WITHOUT_RIM for method in methods for score in method["scores"]):
        scope += (
            f" Scores exclude the rim of the scan field (its outer {RIM_WIDTH_MM:g} mm and beyond), where "
            "reconstructions at different doses disagree."
        )
    return Report(
        title="Denoised CT against its original",
        subtitle=" ".join(subtitle),
        summary=_summarize_findings(metrics, checks),
        scope=scope,
        checks=checks,
        highlights=[highlight for method in methods for highlight in _build_highlights(metrics, method)],
        views=views,
        sections=build_sections(metrics),
        warnings=warnings,
        unmeasured=unmeasured,
    )


def _describe_method(method: Summary) -> str:
    models = "; ".join(method["models"])
    return f"Model {models}." if models.startswith(f"{method['name']},") else f"{method['name']}: {models}."


def _average_noise(metrics: Summary, method: Summary, key: str) -> np.ndarray | None:
    """Return the mean of a noise figure over one method's series, before and after denoising."""
    noises = [x["noise"] for x in metrics["series"] if x["method"] == method["name"] and x["noise"]]
    return np.mean([[noise[stage][key] for stage in STAGES] for noise in noises], axis=0) if noises else None


def _summarize_findings(metrics: Summary, checks: Sequence[Check]) -> str:
    sentences = []
    for method in metrics["methods"]:
        changes = [
            f"{name} {format_number(100 * (values[1] / values[0] - 1), '+z.0f')}%"
            for key, name in (("noise_sd_hu", "noise SD"), ("mean_frequency_per_mm", "its mean frequency"))
            if (values := _average_noise(metrics, method, key)) is not None
        ]
        changes += [f"PSNR {format_number(x['gain_db']['mean'], '+z.2f')} dB" for x in method["scores"][:1]]
        sentences.append(f"{method['name']}: {', '.join(changes) or 'noise not measured'}.")
    worst = max(checks, key=_compute_severity)
    prefix = "Closest to its limit" if worst.passed else "Worst"
    return " ".join([*sentences, f"{prefix}: {worst.finding} ({worst.topic}: {worst.subject})."])


def _compute_severity(check: Check) -> tuple[bool, bool, float]:
    """Order checks of different units by the fraction of the limit that they use.

    "Reference" ranks last, because its limit is only a rounding allowance.
    """
    value = check.estimate.value if check.low == -math.inf else abs(check.estimate.value)
    return not check.passed, check.topic != "Reference", value / check.high if check.high else math.inf


def _build_highlights(metrics: Summary, method: Summary) -> list[Highlight]:
    def format_stages(values: Iterable[float], spec: str, unit: str) -> str:
        return " → ".join(format_number(value, spec) for value in values) + unit

    prefix = f"{method['name']}: " if len(metrics["methods"]) > 1 else ""
    highlights = [
        Highlight(format_stages(values, spec, unit), prefix + label)
        for key, label, spec, unit in (
            ("noise_sd_hu", "Noise SD", ".1f", " HU"),
            ("mean_frequency_per_mm", "Mean noise frequency", ".2f", " /mm"),
        )
        if (values := _average_noise(metrics, method, key)) is not None
    ]
    for score in method["scores"][:1]:
        window = Window(*metrics["windows_hu"][score["window"]])
        for key, label, spec, unit in (("psnr_db", "PSNR", ".2f", " dB"), ("ssim", "SSIM", ".3f", "")):
            means = [score[stage][key]["mean"] for stage in STAGES]
            highlights.append(Highlight(format_stages(means, spec, unit), f"{prefix}{label}, {window}"))
    return highlights
