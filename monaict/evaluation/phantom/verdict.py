"""The limits that a faithful denoiser meets on a phantom scan. They are this project's, not those of a standard."""

import math
from collections.abc import Iterator

from monaict.evaluation.checks import Check, Estimate, check_tolerance
from monaict.evaluation.kurtosis import MAX_EXCESS_KURTOSIS
from monaict.evaluation.phantom.measure import AFTER, BEFORE, InsertResult, PhantomResult, RegionResult

_UNIFORM_TOLERANCE_HU, _INSERT_TOLERANCE_HU, _RELATIVE_TOLERANCE = 1.0, 3.0, 0.01
# Scanners clip at -1024 HU, which raises the mean of noisy air by up to this fraction of its SD.
_AIR_HU, _AIR_CLIPPING_FRACTION = -950.0, 0.4
# The CT number of a smaller insert depends on the resolution, so only its contrast is checked.
_MIN_CT_NUMBER_DIAMETER_MM = 8.0
_MIN_CONTRAST_PERCENT, _MIN_TTF50_PERCENT, _MIN_D_PRIME_PERCENT = 85.0, 90.0, 90.0
_STANDARD_ERROR_COUNT, _KURTOSIS_STANDARD_ERROR_COUNT, _MIN_CONTRAST_STANDARD_ERRORS = 3, 2, 4


def check_phantom(result: PhantomResult, series_label: str) -> Iterator[Check]:
    """Yield the checks of a denoised scan against its original."""
    for region in result.regions:
        yield from _check_region(region, f"region {region.name}, {series_label}")
    for insert in result.inserts:
        description = f"{2 * insert.insert.disc.circle.radius_mm:.0f} mm, {insert.stages[BEFORE].contrast_hu:+z.0f} HU"
        yield from _check_insert(insert, f"insert {insert.name} ({description}), {series_label}")


def _check_shift(subject: str, shift: Estimate, tolerance_hu: float) -> Check:
    tolerance_hu += _STANDARD_ERROR_COUNT * shift.standard_error
    return check_tolerance("CT numbers", subject, shift, tolerance_hu, " HU")


def _check_region(region: RegionResult, subject: str) -> Iterator[Check]:
    if region.shift_hu:
        yield _check_shift(subject, region.shift_hu, _UNIFORM_TOLERANCE_HU)
    if kurtosis := region.kurtosis:
        limit = MAX_EXCESS_KURTOSIS + max(kurtosis.before.value, 0)
        # Sparse false structures raise the standard error too, so its allowance is bounded.
        limit += min(_KURTOSIS_STANDARD_ERROR_COUNT * kurtosis.after.standard_error, MAX_EXCESS_KURTOSIS)
        finding = f"excess kurtosis {kurtosis.before.value:z.2f} to {kurtosis.after.value:z.2f}"
        yield Check("False structures", subject, finding, f"at most {limit:.2f}", kurtosis.after, high=limit)


def _check_insert(insert: InsertResult, subject: str) -> Iterator[Check]:
    if insert.shift_hu is None:
        return
    before, after = insert.stages[BEFORE], insert.stages[AFTER]
    if 2 * insert.insert.disc.circle.radius_mm >= _MIN_CT_NUMBER_DIAMETER_MM:
        tolerance_hu = max(_INSERT_TOLERANCE_HU, _RELATIVE_TOLERANCE * abs(before.mean_hu))
        tolerance_hu += _AIR_CLIPPING_FRACTION * before.noise_sd_hu if before.mean_hu < _AIR_HU else 0
        yield _check_shift(subject, insert.shift_hu, tolerance_hu)
    if abs(before.contrast_hu) > _MIN_CONTRAST_STANDARD_ERRORS * insert.standard_error_hu:
        ratio = Estimate(
            after.contrast_hu / before.contrast_hu, insert.shift_hu.standard_error / abs(before.contrast_hu)
        )
        min_percent = _MIN_CONTRAST_PERCENT - 100 * ratio.standard_error
        yield _check_retention("Insert contrast", subject, "contrast", ratio, min_percent)
    for topic, quantity, value_before, value_after, min_percent in (
        ("Resolution", "TTF50", before.find_ttf_frequency(0.5), after.find_ttf_frequency(0.5), _MIN_TTF50_PERCENT),
        ("Detectability", "NPWE d'", before.d_prime, after.d_prime, _MIN_D_PRIME_PERCENT),
    ):
        if math.isfinite(value_before) and math.isfinite(value_after):
            # The relative error of a TTF is of the order of 1 / total CNR.
            ratio = Estimate(value_after / value_before)
            yield _check_retention(topic, subject, quantity, ratio, min_percent - 100 / insert.total_cnr)


def _check_retention(topic: str, subject: str, quantity: str, ratio: Estimate, min_percent: float) -> Check:
    percent = ratio.to_percent()
    finding, limit = f"{percent.value:.0f}% of the {quantity}", f"at least {min_percent:.0f}%"
    return Check(topic, subject, finding, limit, percent, min_percent)
