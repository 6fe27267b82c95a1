"""Paired tests, Holm's correction and inter-reader agreement. An undefined statistic is NaN."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

# Means of scores are fractions such as 1/3. Rounding makes equal differences tie exactly.
_TIE_DECIMALS = 9


def compute_paired_t_test(differences: ArrayLike) -> tuple[float, float, float]:
    """Return the two-sided p-value and the 95% confidence limits of the mean. Undefined for constant differences."""
    differences = np.asarray(differences, float).round(_TIE_DECIMALS)
    if len(np.unique(differences)) < 2:
        return math.nan, math.nan, math.nan
    result = stats.ttest_1samp(differences, 0)
    low, high = result.confidence_interval()
    return float(result.pvalue), float(low), float(high)


def compute_wilcoxon_p_value(differences: ArrayLike) -> float:
    """Return the two-sided p-value of the signed-rank test, with zero differences discarded."""
    differences = np.asarray(differences, float).round(_TIE_DECIMALS)
    if not len(differences):
        return math.nan
    nonzero = differences[differences != 0]
    return float(stats.wilcoxon(nonzero).pvalue) if len(nonzero) > 1 else 1.0


def adjust_holm(p_values: ArrayLike) -> np.ndarray:
    """Return Holm's adjusted p-values: the k-th smallest of m becomes the maximum over j <= k of (m - j + 1) p_j."""
    p_values = np.asarray(p_values, float)
    order = np.argsort(p_values)
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def compute_ordinal_alpha(scores: np.ndarray) -> float:
    """Return Krippendorff's alpha with the ordinal metric, for (reader, image) scores with NaN where missing.

    alpha = 1 - (n - 1) sum(o_ck d_ck) / sum(n_c n_k d_ck), where o is the coincidence matrix, n_c its margins and n its
    total. The ordinal d_ck is the squared difference between the mid-ranks of the values c and k.
    """
    is_scored = ~np.isnan(scores)
    pairable = scores[:, is_scored.sum(axis=0) > 1]
    values = np.unique(pairable[~np.isnan(pairable)])
    if len(values) < 2:
        return math.nan
    counts = (pairable[..., None] == values).sum(axis=0)  # (image, value)
    # The diagonal counts each score with itself, which is harmless because its distance is zero.
    coincidences = counts.T @ (counts / (counts.sum(axis=1, keepdims=True) - 1))
    margins = counts.sum(axis=0)
    mid_ranks = np.cumsum(margins) - margins / 2
    distances = np.subtract.outer(mid_ranks, mid_ranks) ** 2
    return float(1 - (margins.sum() - 1) * (coincidences * distances).sum() / (margins @ distances @ margins))


def compute_weighted_kappa(first: np.ndarray, second: np.ndarray) -> float:
    """Return Cohen's kappa with quadratic weights: 1 - the mean squared difference / its value under independence."""
    expected = first.var() + second.var() + (first.mean() - second.mean()) ** 2
    return float(1 - np.mean((first - second) ** 2) / expected) if expected else math.nan
