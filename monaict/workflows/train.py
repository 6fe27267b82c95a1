"""Training through a bundle."""

from pathlib import Path
from typing import Any

import torch

from monaict.models import SHIPPED_MODELS
from monaict.utils.errors import MonaictError
from monaict.workflows.bundle import run_bundle


def train_model(model: str, data: Path | str, output: Path | str, *, paper: bool = False, **settings: Any) -> None:
    """Train `model` on a directory, file or data list, and write the bundle `output`.

    Args:
        paper: follow the paper's recipe, from random weights.
        settings: overrides of the bundle's train.json. None keeps a default.
    """
    if (name := model.lower().replace("_", "-")) not in SHIPPED_MODELS:
        raise MonaictError(f"Cannot train '{model}'; choose one of {', '.join(SHIPPED_MODELS)}.")
    if name == "redcnn-lite" and paper:
        raise MonaictError("The paper has no redcnn-lite; the paper's recipe applies to redcnn.")
    if name == "redcnn-lite":
        settings["start_from"] = settings.get("start_from") or name
    configs = ["train.json", "paper.json"] if paper else ["train.json"]
    with torch.random.fork_rng(devices=[]):  # The config seeds torch's global generator.
        run_bundle(SHIPPED_MODELS[name][0], configs, dataset_dir=data, output_dir=output, **settings)
