"""The training checkpoint's format version, and migrations from earlier versions."""

from pathlib import Path
from typing import Any

import torch

from monaict.utils.errors import MonaictError

FORMAT_VERSION = 2

# Keys of format 1, mapped to their current names.
_RENAMED_SETTINGS: dict[str, str] = {}
_RENAMED_HANDLERS = {"average": "ema", "best": "best_model", "refresher": "target_refresher"}
_RENAMED_SCHEDULE_KEYS = {"decay_from": "decay_start_step", "validations": "validation_count"}
_RENAMED_SNAPSHOT_KEYS = {"first_score": "initial_score"}
_RENAMED_ROUND_KEYS = {"fault": "failure_reason", "kept": "accepted"}

# The default settings of monaict 0.2.0, which wrote format 1.
_REDCNN_DEFAULTS_1 = {
    "start_from": "auto", "widen": 1, "channels": 96, "layers": 10, "shortcuts": True, "deconvolution": True,
    "last_relu": False, "noise": "matched", "noise_fields": 4, "noise_over_own": [0.6, 4.0],
    "noise_sd_hu": [3.0, 300.0], "photons": [100000.0], "keep_noise": 0.25, "clean_with": "start",
    "clean_strength": 1.0, "average_thin_slices": True, "max_slices": 96, "phantoms": 4, "phantom_share": 0.12,
    "patch_size": 72, "scales": [1, 1, 1, 0.5], "degrees": [0], "sharp_edges": 0.25, "textures": 0.4,
    "probe_share": 0.125, "plainest_probe": 32.0, "linearity": 1000.0, "batch_size": 8, "average_decay": 0.999,
    "fall_back": True, "val_slices": 24, "val_patches": 64,
}  # fmt: skip
_PKAID_DEFAULTS_1 = {
    "start_from": "auto", "rounds": 3, "stable_change": 0.02, "reject_drift": True, "drift_slices": 12,
    "patch_size": 128, "average_slices": 5, "thin_share": 0.0, "max_shift": 16, "noise_weights": [1.0, 4.0],
    "max_noise_hu": 2000.0, "other_scanners": 0.0, "use_neighbour": True, "inserts": 3.0, "clean_prior": False,
    "max_slices": 100, "phantoms": 4, "batch_size": 4, "average_decay": 0.99, "val_slices": 20, "val_patches": 32,
    "bfloat16": False,
}  # fmt: skip


def load_training_checkpoint(path: Path) -> dict[str, Any]:
    """Read a checkpoint of any supported version, and return it in the current format."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = checkpoint["format_version"]
        if version <= FORMAT_VERSION:
            return _migrate_format_1(checkpoint) if version == 1 else checkpoint
    except Exception as error:  # The unpickler raises almost any exception type on a damaged file.
        raise MonaictError(f"{path} is not a readable checkpoint; set `overwrite` to train from the start.") from error
    raise MonaictError(f"{path} has format_version {version}, from a newer monaict; upgrade monaict to resume it.")


def _migrate_format_1(checkpoint: dict[str, Any]) -> dict[str, Any]:
    handlers, stopped = _rename_keys(checkpoint["parts"], _RENAMED_HANDLERS), False
    handlers["best_model"] = _rename_keys(handlers["best_model"], _RENAMED_SNAPSHOT_KEYS)
    if refresher := handlers.get("target_refresher"):
        history = [_rename_keys(record, _RENAMED_ROUND_KEYS) for record in refresher["history"]]
        for record in history:
            stopped = record.pop("last")
        accepted_model = _rename_keys(refresher["kept"], _RENAMED_SNAPSHOT_KEYS)
        handlers["target_refresher"] = {"history": history, "accepted_model": accepted_model}
    schedule = _rename_keys(checkpoint["trainer"]["schedule"], _RENAMED_SCHEDULE_KEYS) | {"stopped": stopped}
    # A setting that was left at its default follows the current default, so that the same command resumes the run.
    defaults = _PKAID_DEFAULTS_1 if refresher else _REDCNN_DEFAULTS_1
    settings = {name: value for name, value in checkpoint["settings"].items() if (name, value) not in defaults.items()}
    return {
        "format_version": 2,
        "data_fingerprint": checkpoint["data"],
        "settings": _rename_keys(settings, _RENAMED_SETTINGS),
        "network_settings": _infer_pkaid_settings(handlers["ema"]) if refresher else None,
        "model_card_fields": {"Started from": "a checkpoint of monaict 0.2.0"},
        "trainer": checkpoint["trainer"] | {"schedule": schedule},
        "handlers": handlers,
    }


def _infer_pkaid_settings(weights: dict[str, torch.Tensor]) -> dict[str, Any]:
    """Return the settings of a format-1 PKAID-Net, whose architecture differs from the current `network_def`."""
    levels = ("first", "down.0", "down.1", "down.2", "down.3")
    bands = len(weights["single.unet.head.weight"]) - 1
    return {
        "widths": [len(weights[f"single.unet.{level}.0.weight"]) for level in levels],
        "bands": bands,
        "low_pass_sigma": 10.0 if bands else 0.0,  # The values of train.json and paper.json.
        "anchor_hu": 10.0,
        "use_prior": any(name.startswith("guided.") for name in weights),
    }


def _rename_keys(mapping: dict[str, Any], new_names: dict[str, str]) -> dict[str, Any]:
    return {new_names.get(name, name): value for name, value in mapping.items()}
