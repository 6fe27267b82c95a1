"""d' from ROIs at several sites, and the dose at which one curve reaches another's full-dose value.

The site is the sampling unit: its repeats share one background and one noise level. So every statistic is an array of
replicates, the estimate from all sites followed by the estimate without each site, and intervals are jackknife
intervals with Student's t for the number of sites.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

from monaict.evaluation.checks import Estimate
from monaict.evaluation.observer import compute_channel_responses

MAX_MATCHED_DOSE = 2.0
_EPSILON = 1e-12


@dataclass(frozen=True)
class Interval:
    """An estimate and its 95% confidence limits."""

    value: float
    low: float
    high: float


def compute_replicate_means(site_values: np.ndarray) -> np.ndarray:
    """Return the replicates (1 + sites, ...) of the mean of `site_values` (sites, ...)."""
    total, site_count = site_values.sum(axis=0, keepdims=True, dtype=np.float64), len(site_values)
    return np.concatenate([total / site_count, (total - site_values) / (site_count - 1)])


def compute_noise_sd(absent: np.ndarray) -> np.ndarray:
    """Return the replicates of the pixel SD between the repeats of `absent` (sites, repeats, size, size)."""
    return np.sqrt(compute_replicate_means(absent.var(axis=1, ddof=1, dtype=np.float64).mean(axis=(1, 2))))


def compute_site_d_prime(present: np.ndarray, absent: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """Return the replicates of the Hotelling d' of ROIs (sites, repeats, size, size) that share their noise.

    `channels` is (channels, size, size), or one such stack for each replicate. The covariance is pooled within sites,
    so the background is known to the observer and differences between sites are not counted as noise.
    """
    site_count, repeat_count = absent.shape[:2]
    channel_count = channels.shape[-3]
    responses = compute_channel_responses(np.stack([present, absent]), channels)
    responses = responses.reshape(2, site_count, repeat_count, -1, channel_count)
    responses = np.broadcast_to(responses, (2, site_count, repeat_count, site_count + 1, channel_count))
    means = responses.mean(axis=2, keepdims=True)
    residuals = responses - means
    is_included = np.concatenate([np.ones((1, site_count)), 1 - np.eye(site_count)])
    degrees_of_freedom = is_included.sum(axis=1) * (repeat_count - 1)
    difference = np.einsum("js,sjc->jc", is_included, (means[0] - means[1])[:, 0]) / is_included.sum(axis=1)[:, None]
    scatter = np.einsum("js,sjcd->jcd", is_included, np.einsum("ksrjc,ksrjd->sjcd", residuals, residuals)) / 2
    # The factor makes the inverse of a Wishart matrix unbiased, which removes the gain from training on the test data.
    precision = np.linalg.pinv(scatter, hermitian=True) * (degrees_of_freedom - channel_count - 1)[:, None, None]
    return np.sqrt(np.maximum(np.einsum("jc,jcd,jd->j", difference, precision, difference), 0))


def _compute_log(replicates: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(replicates, _EPSILON))


def _compute_limits(replicates: np.ndarray) -> tuple[float, float, float]:
    estimate = Estimate.from_jackknife(replicates[0], replicates[1:])
    half_width = float(stats.t.ppf(0.975, len(replicates) - 2)) * estimate.standard_error
    return estimate.value, estimate.value - half_width, estimate.value + half_width


def compute_interval(replicates: np.ndarray) -> Interval:
    """Return the interval of a positive statistic, symmetric in its logarithm."""
    return Interval(*np.exp(np.minimum(_compute_limits(_compute_log(replicates)), -math.log(_EPSILON))).tolist())


def find_matched_dose(doses: np.ndarray, curve: np.ndarray, reference: np.ndarray) -> Interval:
    """Return the dose below which `curve` (doses, replicates) first falls under the paired `reference` (replicates).

    `doses` descend from 1. The limits are the crossings of the ratio's confidence band, interpolated on logarithmic
    axes. Above the full dose the curve is extrapolated as the square root of dose, up to `MAX_MATCHED_DOSE`. Nothing
    is extrapolated below the lowest dose, which is returned if the curve never falls under the reference.
    """

    def find_crossing(log_ratios: np.ndarray) -> float:
        indices_below = np.flatnonzero(log_ratios < 0)
        if not indices_below.size:
            return float(doses[-1])
        if indices_below[0] == 0:
            return min(math.exp(-2 * max(log_ratios[0], -1)), MAX_MATCHED_DOSE)
        bracket = [indices_below[0], indices_below[0] - 1]
        return math.exp(np.interp(0, log_ratios[bracket], np.log(doses[bracket])))

    value, low, high = np.array([_compute_limits(row) for row in _compute_log(curve) - _compute_log(reference)]).T
    return Interval(find_crossing(value), find_crossing(high), find_crossing(low))
