"""The content of a reader study's `report.html` and `results.csv`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from monaict.evaluation.reader_study.analysis import SIGNIFICANCE_LEVEL, Analysis, ScaleResult, find_complete_blocks
from monaict.evaluation.reader_study.scores import ScoreRecord
from monaict.evaluation.reader_study.study import Study
from monaict.evaluation.report.content import Highlight, Report, Section, Table

_UNDEFINED = "n/a"


def create_report(study: Study, analysis: Analysis) -> Report:
    score_count = sum(analysis.score_counts.values())
    return Report(
        title="Reader study",
        subtitle=f"Methods: {', '.join(study.methods)}. Readers: {', '.join(study.readers)}.",
        summary=_summarize_findings(study, analysis),
        scope="Scores are these readers' opinions of image quality; they do not measure diagnostic accuracy or CT "
        "numbers. A difference that is not significant does not show that two methods are equivalent.",
        highlights=[
            Highlight(str(len(study.cases)), "Cases"),
            Highlight(f"{score_count} of {analysis.expected_score_count * len(study.readers)}", "Scores entered"),
            Highlight(analysis.baseline, "Baseline"),
            Highlight("Shown beside each image" if study.has_reference else "None", "Labelled reference"),
        ],
        sections=[
            _create_mean_section(study, analysis),
            _create_comparison_section(analysis),
            _create_agreement_section(analysis),
            _create_count_section(study, analysis),
        ],
        warnings=_list_warnings(study, analysis),
        unmeasured=[] if analysis.is_complete else ["every image for every reader"],
    )


def list_result_rows(study: Study, records: Sequence[ScoreRecord], scores: np.ndarray) -> list[dict[str, Any]]:
    """Return one row for each expected score. A score that was not entered is empty."""
    times = {record[:3]: record.recorded for record in records}
    is_complete = find_complete_blocks(scores)
    rows = []
    for reader_index, trial_index, scale_index in np.ndindex(len(study.readers), study.trial_count, len(study.scales)):
        case_index, method_index = study.orders[reader_index][trial_index]
        score = scores[scale_index, reader_index, case_index, method_index]
        rows.append(
            {
                "reader": study.readers[reader_index],
                "image": trial_index + 1,
                "patient": study.cases[case_index].patient_index + 1,
                "case": case_index + 1,
                "method": study.methods[method_index],
                "scale": study.scales[scale_index],
                "score": None if np.isnan(score) else int(score),
                "compared": int(is_complete[scale_index, reader_index, case_index]),
                "recorded": times.get((reader_index, trial_index, scale_index)),
            }
        )
    return rows


def _compute_min_sample_size(study: Study) -> int:
    """The smallest two-sided signed-rank p-value of n pairs is 2 / 2**n, and Holm's correction multiplies it."""
    return math.floor(math.log2(2 * (len(study.methods) - 1) / SIGNIFICANCE_LEVEL)) + 1


def _summarize_findings(study: Study, analysis: Analysis) -> str:
    """State the worst finding first: the largest significant deficit, if there is one."""
    comparisons = [(result.scale, comparison) for result in analysis.scales for comparison in result.comparisons]
    if not comparisons:
        return "No reader has scored every method of a case yet."
    significant = [item for item in comparisons if item[1].wilcoxon_holm_p < SIGNIFICANCE_LEVEL]
    scale, worst = min(significant or comparisons, key=lambda item: item[1].mean_difference)
    finding = f"{worst.method}, {worst.mean_difference:+.2f} points for {scale}"
    if max(result.sample_size for result in analysis.scales) < _compute_min_sample_size(study):
        return f"Too few {analysis.unit}s to test the differences from {analysis.baseline}. The lowest: {finding}."
    if not significant:
        return f"No difference from {analysis.baseline} is significant after correction. The lowest: {finding}."
    return (
        f"{len(significant)} of {len(comparisons)} differences from {analysis.baseline} are significant after "
        f"correction. The lowest of them: {finding}."
    )


def _list_warnings(study: Study, analysis: Analysis) -> list[str]:
    warnings = []
    if analysis.excluded_score_count:
        warnings.append(
            f"{analysis.excluded_score_count} scores are not compared, because their reader has not scored every "
            "method of that case on that scale."
        )
    min_sample_size = _compute_min_sample_size(study)
    sample_size = min(result.sample_size for result in analysis.scales)
    if 0 < sample_size < min_sample_size:
        warnings.append(
            f"The sample is too small: the corrected Wilcoxon test needs at least {min_sample_size} {analysis.unit}s "
            f"to reach p < {SIGNIFICANCE_LEVEL}, and has {sample_size}."
        )
    return warnings


def _create_mean_section(study: Study, analysis: Analysis) -> Section:
    rows = [
        [result.scale, str(result.sample_size), *(_format_mean(result, method) for method in study.methods)]
        for result in analysis.scales
    ]
    lowest, highest = (f" ({grade})" if grade else "" for grade in (study.grades[0], study.grades[-1]))
    return Section(
        "Scores",
        f"From 1{lowest} to {len(study.grades)}{highest}. Scores are averaged over the readers first; the mean and "
        f"the SD are over the n {analysis.unit}s. * marks p < {SIGNIFICANCE_LEVEL} against {analysis.baseline} in an "
        "uncorrected paired Student's t-test. † marks a constant difference, for which that test is undefined.",
        tables=[Table("Mean ± SD", ["Scale", "n", *study.methods], rows)],
    )


def _format_mean(result: ScaleResult, method: str) -> str:
    text = _format_number(result.means[method])
    if result.sample_size < 2:
        return text
    text += f" ± {result.sds[method]:.2f}"
    for comparison in result.comparisons:
        if comparison.method == method and comparison.t_test_p < SIGNIFICANCE_LEVEL:
            return f"{text}*"
        if comparison.method == method and math.isnan(comparison.t_test_p) and comparison.mean_difference:
            return f"{text}†"
    return text


def _create_comparison_section(analysis: Analysis) -> Section:
    columns = ["Method", "Difference", "95% CI", "t-test p", "Wilcoxon p", "Corrected Wilcoxon p", "Significant"]
    tables = []
    for result in analysis.scales:
        rows = []
        for comparison in result.comparisons:
            low, high = comparison.confidence_interval
            direction = "higher" if comparison.mean_difference > 0 else "lower"
            rows.append(
                [
                    comparison.method,
                    f"{comparison.mean_difference:+.2f}",
                    _UNDEFINED if math.isnan(low) else f"{low:+.2f} to {high:+.2f}",
                    *map(_format_p_value, (comparison.t_test_p, comparison.wilcoxon_p, comparison.wilcoxon_holm_p)),
                    direction if comparison.wilcoxon_holm_p < SIGNIFICANCE_LEVEL else "no",
                ]
            )
        tables.append(Table(result.scale, columns, rows))
    return Section(
        f"Differences from {analysis.baseline}",
        f"Two-sided tests, paired by {analysis.unit}. Scores are ordinal, so significance is decided by the Wilcoxon "
        "signed-rank test, with Holm's correction for the comparisons within each scale. The t-test and its "
        "confidence interval (CI) are uncorrected.",
        tables=tables,
    )


def _create_agreement_section(analysis: Analysis) -> Section:
    scales = [result.scale for result in analysis.scales]
    alphas = [_format_number(result.ordinal_alpha) for result in analysis.scales]
    pair_rows = [
        [
            result.scale,
            *pair.readers,
            str(pair.image_count),
            _format_number(pair.weighted_kappa),
            f"{pair.equal_fraction:.0%}",
            f"{pair.within_one_fraction:.0%}",
        ]
        for result in analysis.scales
        for pair in result.reader_pairs
    ]
    pair_columns = ["Scale", "Reader", "Reader", "Images", "Weighted kappa", "Equal", "Within 1 point"]
    return Section(
        "Inter-reader agreement",
        "Krippendorff's ordinal alpha and Cohen's quadratically weighted kappa are 1 for perfect agreement and 0 for "
        "chance. They pool all methods, and are undefined without two readers and two different scores.",
        tables=[
            Table("All readers", ["Statistic", *scales], [["Alpha", *alphas]]),
            Table("Pairs of readers", pair_columns, pair_rows, label_column_count=3),
        ],
    )


def _create_count_section(study: Study, analysis: Analysis) -> Section:
    grade_columns = [f"{number} {grade}".strip() for number, grade in enumerate(study.grades, 1)]
    grade_rows = [
        [result.scale, method, *map(str, counts)]
        for result in analysis.scales
        for method, counts in result.grade_counts.items()
    ]
    reader_rows = [
        [name, f"{count} of {analysis.expected_score_count}"] for name, count in analysis.score_counts.items()
    ]
    return Section(
        "Counts",
        "results.csv lists every score.",
        tables=[
            Table("Progress", ["Reader", "Scores entered"], reader_rows),
            Table("Compared scores by grade", ["Scale", "Method", *grade_columns], grade_rows, label_column_count=2),
        ],
    )


def _format_number(value: float) -> str:
    return _UNDEFINED if math.isnan(value) else f"{value:.2f}"


def _format_p_value(value: float) -> str:
    return _UNDEFINED if math.isnan(value) else "< 0.0001" if value < 1e-4 else f"{value:.4f}"
