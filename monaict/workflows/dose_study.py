"""The dose study of one series, through a model's inference pipeline."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from monaict.evaluation.dose_study.experiment import run_experiment
from monaict.evaluation.dose_study.lesions import DEFAULT_LESIONS, Lesion
from monaict.evaluation.dose_study.patches import Denoiser
from monaict.evaluation.dose_study.report import (
    Study,
    build_dose_report,
    create_views,
    list_result_rows,
    summarize_study,
)
from monaict.evaluation.dose_study.scene import MIN_SITE_COUNT, Scene, build_scene, measure_noise_agreement
from monaict.evaluation.report.writer import convert_to_json, prepare_output_directory, write_report
from monaict.io import Series, find_series
from monaict.models import Model, compute_model_hash, get_bundle_name, get_model_name, load_network
from monaict.networks import RedCNN
from monaict.networks.accelerate.tiling import get_redcnn_halo
from monaict.simulation.noise_model import UnmeasurableNoiseError, measure_noise
from monaict.transforms.slab import MAX_STRENGTH
from monaict.utils.errors import MonaictError
from monaict.utils.hashing import compute_digest
from monaict.workflows.denoise_array import denoise_array
from monaict.workflows.simulation_inputs import prefix_simulation_errors, read_sample_and_seed, validate_seed

DEFAULT_DOSES = (1.0, 0.75, 0.5, 0.25, 0.1)
_MIN_DOSE, _MAX_DOSE_COUNT, _MAX_LESION_COUNT = 0.01, 12, 8
_SITE_COUNT_RANGE, _REPEAT_RANGE = (MIN_SITE_COUNT, 100), (8, 64)
_MIN_STACK_LENGTH = 3
_MIN_RELIABLE_SITE_COUNT = 10
_MAX_NOISE_MISMATCH = 1.25


def run_dose_study(
    source: Path | str,
    output: Path | str,
    *,
    model: Model | nn.Module = "redcnn",
    strength: float = 1.0,
    doses: Sequence[float] = DEFAULT_DOSES,
    lesions: Sequence[Lesion] = DEFAULT_LESIONS,
    series_number: int | None = None,
    slice_numbers: Sequence[int] = (),
    sites: int = 24,
    repeats: int = 16,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write `report.html`, `metrics.json` and `results.csv` into `output`, and return the content of `metrics.json`.

    Args:
        source: one routine-dose series or uniform phantom scan. `series_number` selects one of several.
        doses: fractions of the scan's dose. The full dose is always included.
        slice_numbers: the slices to put lesions in, counted from 1. By default, those with the most uniform tissue.
        sites: the maximum number of lesion sites.
        repeats: the number of noise realisations at each site and dose.
    """
    doses, lesions = sorted({1.0, *map(float, doses)}, reverse=True), list(dict.fromkeys(lesions))
    _validate_settings(doses, lesions, strength, sites, repeats)
    validate_seed(seed)
    series = find_series(source).require_original_series(source, series_number)
    if not all(1 <= number <= series.shape[0] for number in slice_numbers):
        raise MonaictError(f"Slice numbers must be from 1 to {series.shape[0]}, got {list(slice_numbers)}.")
    network = model if isinstance(model, nn.Module) else load_network(model)
    with prefix_simulation_errors(series):
        sample, noise_seed = read_sample_and_seed(series, seed)

    identity = {"model": get_model_name(network), "weights": compute_model_hash(network), "strength": float(strength)}
    settings = identity | {"doses": doses, "lesions": convert_to_json(lesions), "repeats": repeats, "seed": seed}
    output_directory = Path(output).expanduser()
    fingerprint = compute_digest(settings, sites, list(slice_numbers), series.fingerprint)[:16]
    prepare_output_directory(output_directory, fingerprint, overwrite=overwrite)

    try:
        noise_model = measure_noise(
            sample.filled, series.pixel_spacing_mm, slice_thickness_mm=series.slice_thickness_mm, padding=sample.padding
        )
    except UnmeasurableNoiseError:
        raise MonaictError(f"{series.path} has no uniform region with measurable noise; choose another scan.") from None
    scene = build_scene(
        series,
        noise_model,
        lesions,
        site_count=sites,
        stack_length=max(2 * getattr(network, "context_slices", 0) + 1, _MIN_STACK_LENGTH),
        seed=np.ravel(noise_seed).tolist(),
        slice_indices=[number - 1 for number in slice_numbers],
    )
    # A series without adjacent slices is denoised slice by slice, and so is its study.
    denoiser = create_denoiser(network, strength, scene.slice_spacing_mm if scene.is_correlation_measured else None)
    result = run_experiment(scene, denoiser, doses, repeats=repeats)
    study = Study(scene, lesions, result, series.ctdi_vol_mgy, measure_noise_agreement(scene))

    subtitle = (
        f"Model {identity['model']}, strength {strength:g}, weights {identity['weights']:.12}. "
        f"{scene.pixel_spacing_mm:.2f} mm pixels, {series.slice_thickness_mm:.3g} mm slices{study.format_ctdi(1.0)}. "
        f"{scene.site_count} sites with {repeats} noise realisations each, seed {seed}."
    )
    warnings = _list_warnings(series, scene, network, study.noise_agreement, slice_numbers)
    report = build_dose_report(study, subtitle, create_views(scene, denoiser, result.doses), warnings)
    rows = [identity | row for row in list_result_rows(study)]
    metrics = settings | summarize_study(study)
    return write_report(output_directory, report, metrics=metrics, result_rows=rows, fingerprint=fingerprint)


def create_denoiser(network: nn.Module, strength: float, slice_spacing_mm: float | None) -> Denoiser:
    """Wrap `network`'s pipeline. Only RED-CNN has a receptive field that is small enough for patches."""
    context_slices = getattr(network, "context_slices", 0) if slice_spacing_mm else 0

    def denoise(stacks: np.ndarray) -> np.ndarray:
        if context_slices:
            return np.asarray(denoise_array(stacks, network, None, strength, slice_spacing_mm, centre_only=True))
        return np.asarray(denoise_array(stacks[:, 0], network, None, strength))

    if not isinstance(network, RedCNN):
        return Denoiser(denoise, None, context_slices)
    low_pass_radius_px = network.low_pass.radius if network.low_pass else 0
    return Denoiser(denoise, get_redcnn_halo(network) + low_pass_radius_px, context_slices)


def _validate_settings(
    doses: Sequence[float], lesions: Sequence[Lesion], strength: float, sites: int, repeats: int
) -> None:
    if not all(_MIN_DOSE <= dose <= 1 for dose in doses):
        invalid = next(dose for dose in doses if not _MIN_DOSE <= dose <= 1)
        raise MonaictError(f"A dose must be a fraction from {_MIN_DOSE:g} to 1, such as 0.25, got {invalid:g}.")
    for name, value, (minimum, maximum) in (
        ("The number of doses below 1", len(doses) - 1, (1, _MAX_DOSE_COUNT)),
        ("The number of lesions", len(lesions), (1, _MAX_LESION_COUNT)),
        ("strength", strength, (0, MAX_STRENGTH)),
        ("sites", sites, _SITE_COUNT_RANGE),
        ("repeats", repeats, _REPEAT_RANGE),
    ):
        if not minimum <= value <= maximum:
            raise MonaictError(f"{name} must be from {minimum:g} to {maximum:g}, got {value:g}.")


def _list_warnings(
    series: Series, scene: Scene, network: nn.Module, noise_agreement: float, slice_numbers: Sequence[int]
) -> list[str]:
    warnings = []
    if not 1 / _MAX_NOISE_MISMATCH < noise_agreement < _MAX_NOISE_MISMATCH:
        warnings.append(
            f"The simulated full dose has {noise_agreement:.0%} of the scan's noise SD at the lesion sites, so the "
            "noise model fits this scan poorly."
        )
    if series.iterative:
        warnings.append(
            "The scan is an iterative or learned reconstruction. Lower doses are simulated as filtered "
            "back-projection with its texture, which does not model how it responds to dose and contrast."
        )
    if scene.site_count < _MIN_RELIABLE_SITE_COUNT:
        warnings.append(f"The study has only {scene.site_count} lesion sites, so its intervals are wide.")
    if unused := sorted(set(slice_numbers) - {scene_slice.index + 1 for scene_slice in scene.slices}):
        warnings.append(f"Slices {unused} have no lesion site: they are not uniform, or too close to another slice.")
    if not scene.is_correlation_measured:
        warnings.append("The scan has no adjacent slices, so slice averaging assumes contiguous, independent ones.")
    if get_bundle_name(network) == "pkaid_net":
        warnings.append("PKAID-Net is tested without a 70 keV prior.")
    return warnings
