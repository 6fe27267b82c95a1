"""The limits that a faithful denoiser meets on the phantoms."""

from collections.abc import Iterator

from monaict.evaluation.checks import Z_95, Check, Estimate, check_tolerance
from monaict.evaluation.kurtosis import MAX_EXCESS_KURTOSIS
from monaict.evaluation.observer import Detectability
from monaict.evaluation.qa.measure import LARGE_LESION, SMALL_LESION, Calcification, Lesion, Measurements
from monaict.evaluation.qa.protocols import QaProtocol

MAX_CHECKED_CALCIFICATION_NOISE_SD_HU = 20.0
_SOFT_TISSUE_INSERTS = ("water", "soft tissue", "enhanced liver")
_SOFT_TISSUE_TOLERANCE_HU, _OTHER_TOLERANCE_HU, _SPECTRAL_TOLERANCE_HU, _RELATIVE_TOLERANCE = 1.0, 3.0, 5.0, 0.005
_METAL_TOLERANCE_PERCENT, _TTF_TOLERANCE_PERCENT = 2.0, 5.0
_MIN_CONTRAST_PERCENT, _MAX_NOISE_FREE_CHANGE_HU = 85.0, 2.0
_ROUNDING_PERCENT = 0.01


def check_measurements(measurements: Measurements) -> Iterator[Check]:
    """Yield one scan's checks. If noise hides low contrast, only the iodine insert stands for the CT numbers."""
    protocol = measurements.protocol
    yield from _check_ct_numbers(measurements)
    for lesion in measurements.iodine_calcium:
        yield _check_contrast("Iodine and calcium", lesion, protocol.name, _MIN_CONTRAST_PERCENT)
    if measurements.detectability:
        for name, pin in measurements.metal.items():
            change = Estimate(pin.shift_hu.value / pin.true_hu, pin.shift_hu.standard_error / pin.true_hu).to_percent()
            yield check_tolerance("Metal", f"{name}, {protocol.name}", change, _METAL_TOLERANCE_PERCENT, "%")
        ratio = measurements.resolution["high contrast"].ttf50_ratio
        change = Estimate(ratio.value - 1, ratio.standard_error).to_percent()
        subject = f"TTF50 of bone, {protocol.name}"
        yield check_tolerance("High-contrast resolution", subject, change, _TTF_TOLERANCE_PERCENT, "%")
        minimums = {
            LARGE_LESION: _MIN_CONTRAST_PERCENT,
            SMALL_LESION: protocol.limits.min_small_lesion_contrast_percent,
        }
        for key, min_percent in minimums.items():
            if min_percent is not None:
                yield _check_contrast("Lesion contrast", measurements.get_lesion(key), protocol.name, min_percent)
        yield _check_detectability(measurements.detectability, protocol.name)
    if measurements.calcification and protocol.noise_sd_hu <= MAX_CHECKED_CALCIFICATION_NOISE_SD_HU:
        yield from _check_calcification(measurements.calcification, protocol)
    kurtosis = measurements.kurtosis.after
    finding, limit = f"excess kurtosis {kurtosis:z.2f}", f"at most {MAX_EXCESS_KURTOSIS:g}"
    yield Check("False structures", protocol.name, finding, limit, kurtosis, high=MAX_EXCESS_KURTOSIS)


def check_noise_free_change(name: str, change_hu: float) -> Check:
    finding, limit = f"{change_hu:.2f} HU RMS", f"at most {_MAX_NOISE_FREE_CHANGE_HU:g} HU"
    return Check("Noise-free phantom", name, finding, limit, Estimate(change_hu), high=_MAX_NOISE_FREE_CHANGE_HU)


def _check_ct_numbers(measurements: Measurements) -> Iterator[Check]:
    protocol = measurements.protocol
    for name, insert in measurements.ct_numbers.items():
        if protocol.resolves_low_contrast or name == "iodine":
            tolerance_hu = _SOFT_TISSUE_TOLERANCE_HU if name in _SOFT_TISSUE_INSERTS else _OTHER_TOLERANCE_HU
            tolerance_hu = _SPECTRAL_TOLERANCE_HU if protocol.energy_kev else tolerance_hu
            tolerance_hu = max(tolerance_hu, _RELATIVE_TOLERANCE * abs(insert.true_hu))
            yield check_tolerance("CT numbers", f"{name}, {protocol.name}", insert.shift_hu, tolerance_hu, " HU")


def _check_retention(topic: str, subject: str, quantity: str, ratio: Estimate, min_percent: float) -> Check:
    percent = ratio.to_percent()
    return Check(topic, subject, f"{percent:.1f}% of {quantity}", f"at least {min_percent:g}%", percent, min_percent)


def _check_contrast(topic: str, lesion: Lesion, scan_name: str, min_percent: float) -> Check:
    subject = f"{lesion.diameter_mm:g} mm, {lesion.contrast_hu:.0f} HU, {scan_name}"
    return _check_retention(topic, subject, "the contrast", lesion.contrast_ratio, min_percent)


def _check_calcification(calcification: Calcification, protocol: QaProtocol) -> Iterator[Check]:
    subject, limits = f"{calcification.diameter_mm:g} mm, {calcification.peak_hu:+g} HU", protocol.limits
    for quantity, ratio, min_percent in (
        ("peak", calcification.peak_ratio, limits.min_calcification_peak_percent),
        ("d'", calcification.detectability.ratio, limits.min_calcification_d_prime_percent),
    ):
        if min_percent is not None:
            yield _check_retention(
                "Calcification", f"{quantity} of {subject}, {protocol.name}", f"the {quantity}", ratio, min_percent
            )


def _check_detectability(detectability: Detectability, scan_name: str) -> Check:
    ratio = detectability.ratio.to_percent()
    return Check(
        "Detectability",
        f"{SMALL_LESION[0]:g} mm, {SMALL_LESION[1]:g} HU, {scan_name}",
        "{:.1f}% of the input's d' (95% interval {:.1f} to {:.1f})".format(ratio.value, *ratio.interval),
        "the interval reaches 100%",
        ratio,
        100 - Z_95 * ratio.standard_error - _ROUNDING_PERCENT,
    )
