"""Denoise files through a bundle's `inference.json`."""

from collections.abc import Sequence
from pathlib import Path

from torch import nn

from monaict.models import Model, get_bundle_name, load_network, validate_prior_support
from monaict.workflows.bundle import run_bundle


def denoise_files(
    source: Path | str,
    output: Path | str,
    *,
    model: Model | nn.Module = "redcnn",
    prior: Path | str | None = None,
    strength: float = 1.0,
    preserve_texture: bool = False,
    single_slice: bool = False,
    series: Sequence[int | str] | None = None,
    overwrite: bool = False,
    redenoise: bool = False,
) -> list[Path]:
    """Denoise the CT in a file, directory tree or data list, and return the output path of each series.

    The options are those of `monaict denoise`. For repeated calls, pass the result of `load_network` as `model`.

    Raises:
        MonaictError: if any series fails, after all the others are complete.
    """
    network = model if isinstance(model, nn.Module) else load_network(model)
    validate_prior_support(network, prior)
    parser = run_bundle(
        get_bundle_name(network),
        "inference.json",
        dataset_dir=source,
        output_dir=output,
        trained_network=network,
        strength=strength,
        preserve_texture=preserve_texture,
        single_slice=single_slice,
        series=series,
        overwrite=overwrite,
        redenoise=redenoise,
        **({} if prior is None else {"prior": prior}),
    )
    return parser.get_parsed_content("job_queue").result.output_paths
