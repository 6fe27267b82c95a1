"""The limits for real scans. They are wider than on phantoms, because each scan is a single noisy sample."""

import math
from collections.abc import Iterator

from monaict.evaluation.checks import Check, Estimate, check_tolerance
from monaict.evaluation.comparison.summary import LESION_DIAMETER_MM, Summary
from monaict.evaluation.kurtosis import MAX_EXCESS_KURTOSIS, Kurtosis

SOFT_TISSUE = "water and soft tissue"
_SOFT_TISSUE_TOLERANCE_HU, _OTHER_TOLERANCE_HU, _RELATIVE_TOLERANCE = 3.0, 10.0, 0.03
# Scanners clip at -1024 HU, which raises the mean of noisy air by up to this fraction of its SD.
_AIR_CLIPPING_FRACTION = 0.4
_EDGE_TOLERANCE_PERCENT = 5.0
# Limits are widened by this many standard errors.
_STANDARD_ERROR_COUNT, _KURTOSIS_STANDARD_ERROR_COUNT = 3, 2
_CERTAIN_SIGNIFICANCE, _SLICES_PER_FALSE_POSITIVE = 8.0, 10
_ROUNDING_HU = 0.3
_MAX_PATIENT_EXCESS_KURTOSIS = 2.0
_MAX_NOISE_SD_RATIO, _MAX_LESION_SCALE_NOISE_RATIO = 1.5, 2.5
MAX_LESION_SCALE_NOISE_HU = 10.0


def check_series(summary: Summary, name: str) -> Iterator[Check]:
    """Yield the checks on one entry of `series` in `metrics.json`."""
    yield from _check_ct_numbers(summary, name)
    if (loss := summary["edge_detail_removed_percent"]) is not None:
        finding = f"{abs(loss.value):.1f}% of edge detail {'removed' if loss.value >= 0 else 'added'}"
        limit = _EDGE_TOLERANCE_PERCENT + _STANDARD_ERROR_COUNT * loss.standard_error
        yield Check("Edges", name, finding, f"at most {limit:.1f}%", loss, -limit, limit)
    yield _check_spots(summary, name)
    if noise := summary["noise"]:
        # In stronger noise, a region that looks uniform can hide anatomy, which a good denoiser then uncovers.
        can_verify_uniformity = noise["before"]["lesion_scale_sd_hu"] <= MAX_LESION_SCALE_NOISE_HU
        if can_verify_uniformity and (kurtosis := summary["kurtosis"]) and math.isfinite(kurtosis.after.standard_error):
            yield _check_kurtosis(kurtosis, name)
        yield from _check_residual_noise(noise, summary["slice_thickness_mm"], name)
    for score in summary["scores"][:1]:
        before, after = (score[stage]["rmse_hu"]["mean"] for stage in ("before", "after"))
        finding, limit_text = f"RMSE {before:.1f} to {after:.1f} HU", "no higher than before"
        yield Check("Reference", name, finding, limit_text, Estimate(after - before), high=_ROUNDING_HU)


def _check_shift(subject: str, shift: Estimate, tolerance_hu: float) -> Check:
    tolerance_hu += _STANDARD_ERROR_COUNT * shift.standard_error
    return check_tolerance("CT numbers", subject, shift, tolerance_hu, " HU")


def _check_ct_numbers(summary: Summary, name: str) -> Iterator[Check]:
    for tissue_name, tissue in summary["ct_numbers"].items():
        tolerance_hu = max(_OTHER_TOLERANCE_HU, _RELATIVE_TOLERANCE * tissue["mean_hu"])
        if tissue_name in ("fat", SOFT_TISSUE):
            tolerance_hu = _SOFT_TISSUE_TOLERANCE_HU
        elif tissue_name == "air":
            tolerance_hu += _AIR_CLIPPING_FRACTION * tissue["removed_sd_hu"]
        yield _check_shift(f"{tissue_name}, {name}", tissue["shift_hu"], tolerance_hu)
    if len(summary["slices"]) > 1:
        slice_checks = [
            _check_shift(f"{SOFT_TISSUE}, worst slice ({item['slice']}), {name}", shift, _OTHER_TOLERANCE_HU)
            for item in summary["slices"]
            if (shift := item["shift_hu"].get(SOFT_TISSUE))
        ]
        yield from sorted(slice_checks, key=lambda check: check.margin)[:1]


def _check_spots(summary: Summary, name: str) -> Check:
    spots, max_count = summary["spots"], 1 + len(summary["slices"]) // _SLICES_PER_FALSE_POSITIVE
    certain_count = sum(spot["significance"] >= _CERTAIN_SIGNIFICANCE for spot in spots)
    erased_count = sum(spot["erased"] for spot in spots)
    finding, limit = (
        f"{erased_count} erased and {len(spots) - erased_count} added",
        f"at most {max_count}, as by chance",
    )
    if certain_count:
        finding += f", {certain_count} beyond {_CERTAIN_SIGNIFICANCE:g} SDs"
        limit = f"none beyond {_CERTAIN_SIGNIFICANCE:g} SDs, and {limit}"
    return Check("Small structures", name, finding, limit, Estimate(len(spots)), high=0 if certain_count else max_count)


def _check_kurtosis(kurtosis: Kurtosis, name: str) -> Check:
    limit = MAX_EXCESS_KURTOSIS if kurtosis.is_phantom else _MAX_PATIENT_EXCESS_KURTOSIS
    limit += max(kurtosis.before.value, 0) + _KURTOSIS_STANDARD_ERROR_COUNT * kurtosis.after.standard_error
    finding = f"excess kurtosis {kurtosis.before.value:z.2f} to {kurtosis.after.value:z.2f}"
    region = "uniform phantom" if kurtosis.is_phantom else "uniform tissue"
    return Check("False structures", f"{region}, {name}", finding, f"at most {limit:.2f}", kurtosis.after, high=limit)


def _check_residual_noise(noise: Summary, slice_thickness_mm: float, name: str) -> Iterator[Check]:
    """Smoothing lowers the pixel SD without lowering the coarse noise that hides lesions, so both are checked."""
    after, scale = noise["after"], f"at the {LESION_DIAMETER_MM:g} mm scale"
    if reference := noise.get("reference"):
        for topic, key, quantity, limit in (
            ("Residual noise", "noise_sd_hu", "noise SD", _MAX_NOISE_SD_RATIO),
            ("Noise texture", "lesion_scale_sd_hu", f"noise {scale}", _MAX_LESION_SCALE_NOISE_RATIO),
        ):
            ratio = Estimate(after[key] / reference[key])
            finding = f"{ratio:.2f} times the reference's {quantity}"
            yield Check(topic, name, finding, f"at most {limit:g} times", ratio, high=limit)
    else:
        # Thin slices are read averaged, so their noise is scaled to a slab as thick as the lesion.
        slab_factor = math.sqrt(min(slice_thickness_mm / LESION_DIAMETER_MM, 1))
        sd_hu, limit_hu = Estimate(after["lesion_scale_sd_hu"] * slab_factor), MAX_LESION_SCALE_NOISE_HU
        yield Check("Residual noise", name, f"{sd_hu:.1f} HU {scale}", f"at most {limit_hu:g} HU", sd_hu, high=limit_hu)
