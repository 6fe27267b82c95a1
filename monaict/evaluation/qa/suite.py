"""The phantom test of any denoising function, on arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from monaict.evaluation.checks import Check
from monaict.evaluation.qa.measure import (
    LARGE_LESION,
    SMALL_LESION,
    ExampleSlice,
    Measurements,
    PhantomExperiment,
    count_denoised_slices,
)
from monaict.evaluation.qa.protocols import CONVENTIONAL, QaProtocol
from monaict.evaluation.qa.scans import QaScan
from monaict.evaluation.qa.verdict import check_measurements, check_noise_free_change
from monaict.utils.constants import AIR_HU
from monaict.utils.errors import MonaictError
from monaict.utils.progress import Progress

Denoiser = Callable[..., Any]
NOISE_FREE = "no noise"


@dataclass(frozen=True)
class QaResult:
    """`examples` maps each protocol's name, and `NOISE_FREE`, to one slice of each phantom."""

    checks: list[Check]
    measurements: list[Measurements]
    noise_free_change_hu: dict[str, float]
    examples: dict[str, dict[str, ExampleSlice]]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def summarize_scans(self) -> dict[str, dict[str, float]]:
        """Return the main figures as plain floats, by scan name. Each ratio is after / before denoising."""
        return {measurements.protocol.name: _summarize_scan(measurements) for measurements in self.measurements}

    def __str__(self) -> str:
        return "\n".join(f"{'ok  ' if check.passed else 'FAIL'} {check}" for check in self.checks)


def run_qa(
    denoiser: Denoiser,
    protocols: Sequence[QaProtocol | QaScan] = CONVENTIONAL,
    *,
    repeats: int = 6,
    size: int = 512,
    seed: int = 0,
) -> QaResult:
    """Test a function that maps a stack of independent slices in HU to an array or tensor of the same shape.

    Args:
        denoiser: called as `denoiser(hu)`. If any protocol is spectral, it is called as `denoiser(hu, prior)`, and
            `prior` is None for the other protocols.
        protocols: or the result of `create_qa_scans`, which then sets `repeats`, `size` and `seed`.
        repeats: the number of noise fields for each protocol. Standard errors fall with its square root.
    """
    scans = [item if isinstance(item, QaScan) else QaScan(item, repeats, size, seed) for item in protocols]
    takes_prior = any(scan.protocol.energy_kev is not None for scan in scans)
    noise_free_phantoms, full_size = scans[0].noise_free_phantoms, scans[0].size
    with Progress("Testing on phantoms", len(noise_free_phantoms) + sum(map(count_denoised_slices, scans))) as progress:

        def denoise(images: np.ndarray) -> np.ndarray:
            hu, *priors = images.swapaxes(0, 1).copy()
            output = denoiser(hu, priors[0] if priors else None) if takes_prior else denoiser(hu)
            denoised = np.asarray(output.detach().float().cpu() if hasattr(output, "detach") else output, np.float32)
            if denoised.shape != hu.shape:
                raise MonaictError(f"The denoiser returned shape {denoised.shape} for input of shape {hu.shape}.")
            if not np.isfinite(denoised).all():
                raise MonaictError("The denoiser returned values that are not finite; check the model's weights.")
            progress.advance(len(images) if images.shape[-1] == full_size else 0)
            return denoised

        measurements, examples = [], {}
        outputs = denoise(np.stack(list(noise_free_phantoms.values())))
        while scans:  # Popping frees each scan's noise fields, unless the caller holds the scan.
            experiment = PhantomExperiment(denoise, scans.pop(0))
            measurements.append(experiment.measure())
            examples[experiment.protocol.name] = experiment.examples

    examples[NOISE_FREE] = {
        name: ExampleSlice(channels[0], output, channels[0])
        for (name, channels), output in zip(noise_free_phantoms.items(), outputs, strict=True)
    }
    changes_hu = {
        name: float(np.sqrt(np.mean(np.square(after - before), where=before > AIR_HU + 1)))
        for name, (before, after, _) in examples[NOISE_FREE].items()
    }
    checks = [check for scan_measurements in measurements for check in check_measurements(scan_measurements)]
    checks += map(check_noise_free_change, changes_hu, changes_hu.values())
    return QaResult(checks, measurements, changes_hu, examples)


def _summarize_scan(measurements: Measurements) -> dict[str, float]:
    before, after = measurements.noise["before"], measurements.noise["after"]
    figures = {
        "noise_sd_before_hu": before["noise_sd_hu"],
        "noise_sd_after_hu": after["noise_sd_hu"],
        "noise_sd_ratio": after["noise_sd_hu"] / before["noise_sd_hu"],
        "mean_frequency_ratio": after["mean_frequency_per_mm"] / before["mean_frequency_per_mm"],
        "excess_kurtosis": measurements.kurtosis.after.value,
    }
    if measurements.ct_numbers:
        figures["max_ct_number_shift_hu"] = max(abs(item.shift_hu.value) for item in measurements.ct_numbers.values())
    for task, resolution in measurements.resolution.items():
        figures[f"ttf50_ratio_{task.replace(' ', '_')}"] = resolution.ttf50_ratio.value
    if measurements.detectability:
        figures["lesion_10mm_contrast_ratio"] = measurements.get_lesion(LARGE_LESION).contrast_ratio.value
        figures["lesion_5mm_contrast_ratio"] = measurements.get_lesion(SMALL_LESION).contrast_ratio.value
        figures["lesion_5mm_d_prime_ratio"] = measurements.detectability.ratio.value
    if measurements.calcification:
        figures["calcification_peak_ratio"] = measurements.calcification.peak_ratio.value
        figures["calcification_d_prime_ratio"] = measurements.calcification.detectability.ratio.value
    for lesion in measurements.iodine_calcium:
        figures[f"iodine_calcium_{lesion.diameter_mm:g}mm_ratio"] = lesion.contrast_ratio.value
    return {name: float(value) for name, value in figures.items()}
