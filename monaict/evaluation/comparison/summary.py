"""Accumulate slice measurements into the figures of a series, as plain data for `metrics.json`."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from monaict.evaluation.checks import Estimate
from monaict.evaluation.comparison.fidelity import TISSUES
from monaict.evaluation.comparison.measure import (
    STAGES,
    WHOLE_IMAGE,
    WITHOUT_RIM,
    SliceImages,
    SliceResult,
    SliceScores,
)
from monaict.evaluation.image_metrics import METRICS, Window, compute_mean_and_sd
from monaict.evaluation.kurtosis import Kurtosis, measure_uniform_kurtosis
from monaict.evaluation.nps import NoiseSpectrum
from monaict.evaluation.vif import compute_vif
from monaict.io.scan_field import find_scan_field_rim
from monaict.utils.constants import AIR_HU

Summary = dict[str, Any]
LESION_DIAMETER_MM = 5.0
SAMPLE_SLICE_COUNT, VIF_SLICE_COUNT = 6, 3
_MIN_PIXEL_COUNT = 200
_MIN_REFERENCE_NOISE_SD_HU, _MIN_REFERENCE_FREQUENCY_RATIO = 4.0, 0.6
# Noise is correlated between neighbouring pixels, so this many pixels count as one independent sample.
_PIXELS_PER_SAMPLE = 8


def select_sample_indices(count: int, max_count: int = SAMPLE_SLICE_COUNT) -> list[int]:
    """Return up to `max_count` evenly spaced indices below `count`, for the costly measurements."""
    sample_count = min(count, max_count)
    return [(2 * i + 1) * count // (2 * sample_count) for i in range(sample_count)]


def summarize_series(results: Sequence[SliceResult], pixel_spacing_mm: tuple[float, float]) -> Summary:
    roi_statistics = {
        name: np.mean([result.roi_statistics[name] for result in results if name in result.roi_statistics], axis=0)
        for name in dict.fromkeys(name for result in results for name in result.roi_statistics)
    }
    spots = [{"slice": result.number, **asdict(spot)} for result in results for spot in result.fidelity.spots]
    return {
        "noise": _summarize_noise(results, pixel_spacing_mm),
        "ct_numbers": _summarize_tissues(np.sum([result.fidelity.tissues for result in results], axis=0)),
        "edge_detail_removed_percent": _estimate_edge_loss(np.sum([x.fidelity.edges for x in results], axis=0)),
        "spots": sorted(spots, key=lambda spot: -spot["significance"]),
        "rois": {
            name: {stage: {"mean_hu": mean, "sd_hu": sd} for stage, (mean, sd) in zip(STAGES, x.tolist(), strict=True)}
            for name, x in roi_statistics.items()
        },
        "scores": pool_scores([result.scores for result in results]),
        "slices": [_summarize_slice(result, pixel_spacing_mm) for result in results],
    }


def measure_sample_kurtosis(samples: Sequence[SliceImages], pixel_spacing_mm: tuple[float, float]) -> Kurtosis | None:
    padding = np.stack([images.padding for images in samples])
    stages = np.stack([(images.original, images.denoised) for images in samples], axis=1)
    original, denoised = np.where(padding, np.float32(AIR_HU), stages)
    return measure_uniform_kurtosis(original, denoised, max(pixel_spacing_mm), padding=padding)


def measure_sample_vif(
    samples: Sequence[SliceImages], pixel_spacing_mm: tuple[float, float], window: Window
) -> dict[str, float] | None:
    """Return the mean VIF before and after denoising over up to `VIF_SLICE_COUNT` samples, if they have a reference."""
    values = []
    for original, denoised, reference, padding in (
        samples[i] for i in select_sample_indices(len(samples), VIF_SLICE_COUNT)
    ):
        if reference is None:
            return None
        mask = ~(padding | find_scan_field_rim(original, pixel_spacing_mm))
        values.append([compute_vif(hu, reference, window, where=mask) for hu in (original, denoised)])
    return {stage: compute_mean_and_sd(column)[0] for stage, column in zip(STAGES, np.transpose(values), strict=True)}


def pool_scores(slice_scores: Sequence[SliceScores]) -> list[Summary]:
    """Return the mean and SD over slices for each window and region. The first entry is the one that is checked."""
    scored = [scores for scores in slice_scores if scores.values]
    redundant_regions = frozenset.intersection(*(scores.redundant_regions for scores in scored)) if scored else ()
    pooled = []
    for key in dict.fromkeys(key for scores in scored for key in scores.values if key[1] not in redundant_regions):
        values = np.array([scores.values[key] for scores in scored if key in scores.values])
        with np.errstate(invalid="ignore"):
            gain_db = _describe_distribution(values[:, 1, 0] - values[:, 0, 0])
        stages = {
            stage: {metric: _describe_distribution(values[:, i, j]) for j, metric in enumerate(METRICS)}
            for i, stage in enumerate(STAGES)
        }
        pooled.append({"window": key[0], "region": key[1], "slices": len(values), **stages, "gain_db": gain_db})
    return sorted(pooled, key=lambda score: {WITHOUT_RIM: 0, WHOLE_IMAGE: 1}.get(score["region"], 2))


def _describe_distribution(values: np.ndarray) -> dict[str, float]:
    return dict(zip(("mean", "sd"), compute_mean_and_sd(values), strict=True))


def _summarize_noise(results: Sequence[SliceResult], pixel_spacing_mm: tuple[float, float]) -> Summary | None:
    measured = [(len(x.square_corners), x.noise_power) for x in results if x.noise_power is not None]
    if not measured:
        return None
    # The reference's noise is compared on the same slices, and only if most slices have some.
    with_reference = [(count, power) for count, power in measured if len(power) > len(STAGES)]
    names = (*STAGES, "reference") if 2 * len(with_reference) > len(measured) else STAGES
    counts, powers = zip(*(measured if names == STAGES else with_reference), strict=True)
    mean_powers = np.average([power[: len(names)] for power in powers], axis=0, weights=counts)
    summary: Summary = {"squares": sum(counts)}
    for name, power in zip(names, mean_powers, strict=True):
        spectrum = NoiseSpectrum(power, pixel_spacing_mm)
        summary[name] = spectrum.to_dict() | {
            "lesion_scale_sd_hu": spectrum.compute_disc_mean_sd_hu(LESION_DIAMETER_MM)
        }
    if "reference" in summary and not _is_noise(summary["reference"], summary["before"]):
        del summary["reference"]
    return summary


def _is_noise(reference: Summary, original: Summary) -> bool:
    """Return whether the reference's spectrum is noise. Tissue texture is weak, or much coarser than the original."""
    min_frequency = _MIN_REFERENCE_FREQUENCY_RATIO * original["mean_frequency_per_mm"]
    return (
        reference["noise_sd_hu"] >= _MIN_REFERENCE_NOISE_SD_HU and reference["mean_frequency_per_mm"] >= min_frequency
    )


def _summarize_tissues(sums: np.ndarray) -> dict[str, Summary]:
    tissues = {}
    for name, (count, original_sum, change_sum, squared_change_sum) in zip(TISSUES, sums.tolist(), strict=True):
        if count >= _MIN_PIXEL_COUNT:
            sd_hu = math.sqrt(max(squared_change_sum / count - (change_sum / count) ** 2, 0))
            shift = Estimate(change_sum / count, sd_hu * math.sqrt(_PIXELS_PER_SAMPLE / count))
            tissues[name] = {
                "pixels": int(count),
                "mean_hu": original_sum / count,
                "shift_hu": shift,
                "removed_sd_hu": sd_hu,
            }
    return tissues


def _estimate_edge_loss(sums: np.ndarray) -> Estimate | None:
    """Return the slope of the removed detail on the original's, at the finest scale where edges exceed the noise.

    The denoised detail is the instrumental variable, since the original's shares its noise with the removed detail.
    """
    for scale_index, (count, cross_sum, denoised_sum, variance_sum) in enumerate(sums.tolist()):
        if count >= _MIN_PIXEL_COUNT and cross_sum:
            standard_error = 2**scale_index * math.sqrt(_PIXELS_PER_SAMPLE * variance_sum) / abs(cross_sum)
            return Estimate(1 - denoised_sum / cross_sum, standard_error).to_percent()
    return None


def _summarize_slice(result: SliceResult, pixel_spacing_mm: tuple[float, float]) -> Summary:
    noise_sd_hu = None
    if result.noise_power is not None:
        powers = zip(STAGES, result.noise_power, strict=False)
        noise_sd_hu = {stage: NoiseSpectrum(power, pixel_spacing_mm).noise_sd_hu for stage, power in powers}
    return {
        "slice": result.number,
        "noise_sd_hu": noise_sd_hu,
        "shift_hu": {name: tissue["shift_hu"] for name, tissue in _summarize_tissues(result.fidelity.tissues).items()},
        "edge_detail_removed_percent": _estimate_edge_loss(result.fidelity.edges),
        "scores": [
            {"window": window, "region": region}
            | {stage: dict(zip(METRICS, x, strict=True)) for stage, x in zip(STAGES, values.tolist(), strict=True)}
            for (window, region), values in result.scores.values.items()
            if region not in result.scores.redundant_regions
        ],
    }
