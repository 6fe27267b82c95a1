"""Unblind the scores, and compare each method with a baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from monaict.evaluation.reader_study import statistics
from monaict.evaluation.reader_study.scores import ScoreRecord
from monaict.evaluation.reader_study.study import Study

SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One method minus the baseline, on one scale."""

    method: str
    mean_difference: float
    confidence_interval: tuple[float, float]
    t_test_p: float
    wilcoxon_p: float
    wilcoxon_holm_p: float


@dataclass(frozen=True, kw_only=True)
class PairAgreement:
    readers: tuple[str, str]
    image_count: int
    weighted_kappa: float
    equal_fraction: float
    within_one_fraction: float


@dataclass(frozen=True, kw_only=True)
class ScaleResult:
    """`means` and `sds` are by method, over the `sample_size` patients or cases."""

    scale: str
    sample_size: int
    means: dict[str, float]
    sds: dict[str, float]
    grade_counts: dict[str, list[int]]
    comparisons: list[Comparison]
    ordinal_alpha: float
    reader_pairs: list[PairAgreement]


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """`unit` is "patient" or "case". `score_counts` and `expected_score_count` are for each reader."""

    baseline: str
    unit: str
    score_counts: dict[str, int]
    expected_score_count: int
    excluded_score_count: int
    scales: list[ScaleResult]

    @property
    def is_complete(self) -> bool:
        return all(count == self.expected_score_count for count in self.score_counts.values())


def unblind_scores(study: Study, records: Sequence[ScoreRecord]) -> np.ndarray:
    """Return the scores as (scale, reader, case, method), with NaN where there is none."""
    scores = np.full((len(study.scales), len(study.readers), len(study.cases), len(study.methods)), np.nan)
    for record in records:
        trial = study.orders[record.reader_index][record.trial_index]
        scores[record.scale_index, record.reader_index, *trial] = record.score
    return scores


def find_complete_blocks(scores: np.ndarray) -> np.ndarray:
    """Return the (scale, reader, case) mask of blocks in which every method is scored.

    Only these are compared. Otherwise a strict reader or a difficult case would lower only some methods' means.
    """
    return np.all(~np.isnan(scores), axis=-1)


def analyze_scores(study: Study, scores: np.ndarray, baseline_index: int, *, per_case: bool = False) -> Analysis:
    """Analyze the result of `unblind_scores`. Unless `per_case`, the cases of one patient count as one observation."""
    patient_indices = np.array([case.patient_index for case in study.cases])
    unit_indices = np.arange(len(study.cases)) if per_case else patient_indices
    is_scored = ~np.isnan(scores)
    return Analysis(
        baseline=study.methods[baseline_index],
        unit="case" if len(set(unit_indices)) == len(study.cases) else "patient",
        score_counts=dict(zip(study.readers, is_scored.sum(axis=(0, 2, 3)).tolist(), strict=True)),
        expected_score_count=study.trial_count * len(study.scales),
        excluded_score_count=int(is_scored[~find_complete_blocks(scores)].sum()),
        scales=[
            _analyze_scale(study, scale, scale_scores, unit_indices, baseline_index)
            for scale, scale_scores in zip(study.scales, scores, strict=True)
        ],
    )


def _analyze_scale(
    study: Study, scale: str, scores: np.ndarray, unit_indices: np.ndarray, baseline_index: int
) -> ScaleResult:
    is_complete = find_complete_blocks(scores)
    observations = _average_scores(scores, is_complete, unit_indices)
    columns = dict(zip(study.methods, observations.T, strict=True))
    image_scores = scores.reshape(len(study.readers), -1)
    return ScaleResult(
        scale=scale,
        sample_size=len(observations),
        means={method: float(column.mean()) if len(column) else math.nan for method, column in columns.items()},
        sds={method: float(column.std(ddof=1)) if len(column) > 1 else math.nan for method, column in columns.items()},
        grade_counts={
            method: np.bincount(column.astype(int) - 1, minlength=len(study.grades)).tolist()
            for method, column in zip(study.methods, scores[is_complete].T, strict=True)
        },
        comparisons=_compare_methods(columns, study.methods[baseline_index]) if len(observations) else [],
        ordinal_alpha=statistics.compute_ordinal_alpha(image_scores),
        reader_pairs=_compare_readers(study.readers, image_scores),
    )


def _average_scores(scores: np.ndarray, is_complete: np.ndarray, unit_indices: np.ndarray) -> np.ndarray:
    """Return (unit, method) means: over the readers of each case, and then over the cases of each unit."""
    case_indices = np.flatnonzero(is_complete.any(axis=0))
    case_means = np.array([scores[is_complete[:, index], index].mean(axis=0) for index in case_indices])
    units = unit_indices[case_indices]
    return np.reshape([case_means[units == unit].mean(axis=0) for unit in np.unique(units)], (-1, scores.shape[-1]))


def _compare_methods(columns: dict[str, np.ndarray], baseline: str) -> list[Comparison]:
    differences = {method: column - columns[baseline] for method, column in columns.items() if method != baseline}
    p_values = [statistics.compute_wilcoxon_p_value(values) for values in differences.values()]
    comparisons = []
    for method, p_value, adjusted in zip(differences, p_values, statistics.adjust_holm(p_values), strict=True):
        t_test_p, low, high = statistics.compute_paired_t_test(differences[method])
        comparisons.append(
            Comparison(
                method=method,
                mean_difference=float(differences[method].mean()),
                confidence_interval=(low, high),
                t_test_p=t_test_p,
                wilcoxon_p=p_value,
                wilcoxon_holm_p=float(adjusted),
            )
        )
    return comparisons


def _compare_readers(readers: Sequence[str], image_scores: np.ndarray) -> list[PairAgreement]:
    agreements = []
    for first_index, second_index in combinations(range(len(readers)), 2):
        pair = image_scores[[first_index, second_index]]
        first, second = pair[:, ~np.isnan(pair).any(axis=0)]
        if len(first):
            agreements.append(
                PairAgreement(
                    readers=(readers[first_index], readers[second_index]),
                    image_count=len(first),
                    weighted_kappa=statistics.compute_weighted_kappa(first, second),
                    equal_fraction=float(np.mean(first == second)),
                    within_one_fraction=float(np.mean(np.abs(first - second) <= 1)),
                )
            )
    return agreements
