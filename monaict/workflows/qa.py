"""The phantom test of a model, through its bundle's inference pipeline."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

import monaict
from monaict.evaluation.qa.protocols import (
    CONVENTIONAL,
    DEFAULT_LIMITS,
    PKAID_LIMITS,
    PKAID_WITHOUT_PRIOR,
    SPECTRAL,
    QaProtocol,
    measure_protocol,
)
from monaict.evaluation.qa.report import build_qa_report
from monaict.evaluation.qa.suite import run_qa
from monaict.evaluation.report.writer import convert_to_json, prepare_output_directory, write_report
from monaict.io import find_series
from monaict.models import Model, compute_model_hash, get_bundle_name, get_model_name, load_network
from monaict.utils.errors import MonaictError
from monaict.utils.hashing import compute_digest


def run_model_qa(
    output: Path | str,
    *,
    model: Model | nn.Module = "redcnn",
    strength: float = 1.0,
    use_prior: bool = True,
    like: Path | str | None = None,
    series_number: int | None = None,
    repeats: int = 6,
    size: int = 512,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write `report.html`, `metrics.json` and `results.csv` into `output`, and return the content of `metrics.json`.

    Args:
        use_prior: whether PKAID-Net is tested on spectral scans with a 70 keV prior. Other networks ignore it.
        like: a scan whose protocol replaces the built-in ones. `series_number` selects one of several series in it.
    """
    network = model if isinstance(model, nn.Module) else load_network(model)
    is_pkaid = get_bundle_name(network) == "pkaid_net"
    protocols: tuple[QaProtocol, ...]
    if like is not None:
        limits = PKAID_LIMITS if is_pkaid else DEFAULT_LIMITS
        series = find_series(like).require_original_series(like, series_number)
        protocols = (measure_protocol(series, limits=limits, use_prior=is_pkaid and use_prior),)
    elif series_number is not None:
        raise MonaictError(f"Series number {series_number} was given without a scan to select it from.")
    else:
        protocols = CONVENTIONAL if not is_pkaid else SPECTRAL if use_prior else PKAID_WITHOUT_PRIOR

    identity = {"model": get_model_name(network), "weights": compute_model_hash(network), "strength": float(strength)}
    settings = identity | {"repeats": repeats, "size": size, "seed": seed}
    settings["spectral"] = any(protocol.energy_kev is not None for protocol in protocols)
    output_directory, fingerprint = Path(output).expanduser(), compute_digest(settings, convert_to_json(protocols))[:16]
    prepare_output_directory(output_directory, fingerprint, overwrite=overwrite)

    def denoise(hu: np.ndarray, prior: np.ndarray | None = None) -> np.ndarray:
        return monaict.denoise(hu, network, prior, strength, single_slice=True)

    result = run_qa(denoise, protocols, repeats=repeats, size=size, seed=seed)
    subtitle = (
        "Model {model}, strength {strength:g}, weights {weights:.12}. {repeats} noise fields a scan, seed {seed}."
    )
    subtitle = subtitle.format(**settings) + ("" if like is None else f" {_describe_protocol(protocols[0])}")
    metrics = settings | {
        "scans": {measurements.protocol.name: measurements for measurements in result.measurements},
        "noise_free_change_hu": result.noise_free_change_hu,
    }
    rows = [{"scan": name, **identity, **figures} for name, figures in result.summarize_scans().items()]
    report = build_qa_report(result, subtitle)
    return write_report(output_directory, report, metrics=metrics, result_rows=rows, fingerprint=fingerprint)


def _describe_protocol(protocol: QaProtocol) -> str:
    energy = "" if protocol.energy_kev is None else f", {protocol.energy_kev:g} keV with a 70 keV prior"
    return (
        f"Your protocol: {protocol.noise_sd_hu:.1f} HU of noise, {protocol.pixel_spacing_mm:.2f} mm pixels, "
        f"{protocol.slice_thickness_mm:.3g} mm slices{energy}."
    )
