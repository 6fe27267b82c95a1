"""Find the input and the priors of a denoising run, and fill its job queue."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import nn

from monaict.data.datalist import find_inputs
from monaict.data.prior import Prior, PriorSelector
from monaict.inferers import SliceContext
from monaict.io import Derivation, get_output_path, resolve_output_directory
from monaict.io.volumes.series import VolumeSeries
from monaict.jobs import InferenceJobQueue, Job
from monaict.models import accepts_prior, compute_model_hash, get_model_name, validate_prior_support


@dataclass(eq=False, kw_only=True)
class InferenceJob(Job):
    """One series to denoise. The slices in `context_runs` are denoised with their neighbours."""

    prior: Prior | None
    context_runs: list[range]


def create_inference_queue(
    *,
    dataset_dir: str | None,
    output_dir: str,
    network: nn.Module,
    slice_context: SliceContext,
    strength: float,
    preserve_texture: bool = False,
    series: Sequence[int | str] | None = None,
    prior: str | None = None,
    overwrite: bool = False,
    redenoise: bool = False,
) -> InferenceJobQueue[InferenceJob]:
    """Return a queue with a job for each of this rank's series whose output is not complete.

    Args:
        series: the numbers or names of the series to denoise; all by default.
        prior: the path of PKAID-Net's priors, if they are not in `dataset_dir`.
        overwrite: replace output that was derived from other input or with other settings.
        redenoise: also select series that monaict has denoised.
    """
    output_directory = resolve_output_directory(output_dir)
    queue = InferenceJobQueue[InferenceJob](output_directory, overwrite=overwrite, redenoise=redenoise)
    if dataset_dir is None:
        return queue
    validate_prior_support(network, prior)
    inputs = find_inputs(dataset_dir, output_dir=output_directory)
    selected_series = queue.select_series(inputs, dataset_dir, series)
    explicit_priors = find_inputs(prior).require_series(prior) if prior else None
    prior_selector = PriorSelector(inputs, explicit_priors) if accepts_prior(network) else None
    protected_series = [candidate for candidate in explicit_priors or () if not candidate.denoised]

    # A setting is recorded only where it changes the pixels, so that other output still counts as complete.
    run_labels = [get_model_name(network)]
    run_settings: dict[str, object] = {"weights": compute_model_hash(network), "strength": float(strength)}
    if strength != 1:
        run_labels.append(f"strength {strength:g}")
    if preserve_texture:
        run_labels.append("texture preserved")
        run_settings["preserve_texture"] = True

    for image in selected_series:
        with queue.capture_series_errors(image):
            labels, settings = list(run_labels), dict(run_settings)
            image_prior = prior_selector.select(image) if prior_selector else None
            if image_prior:
                settings["prior"] = image_prior.series.fingerprint[:16]
                image_prior.series.release_voxels()
            has_spacing = not (isinstance(image, VolumeSeries) and image.has_default_affine)
            context_runs = slice_context.select_runs(image.runs, image.positions_mm) if has_spacing else []
            if context_runs:
                settings["context_slices"] = slice_context.context_slices
                settings["max_context_spacing_mm"] = float(slice_context.max_spacing_mm)
            elif getattr(network, "context_slices", 0):
                labels.append("single slice")
                settings["single_slice"] = True
            derivation = Derivation(", ".join(labels), settings)
            job = InferenceJob(
                series=image,
                derivations=[derivation],
                output_path=get_output_path(image, output_directory, derivation),
                prior=image_prior,
                context_runs=context_runs,
            )
            queue.add_job(job, protected_series)
    return queue
