"""The locations of the installed bundles and of a model's files."""

import os
from pathlib import Path

from monaict.utils.errors import MonaictError

# Each shipped model's bundle, and the stem of its weights file.
SHIPPED_MODELS = {
    "redcnn": ("redcnn", "model"),
    "redcnn-lite": ("redcnn", "model_lite"),
    "pkaid-net": ("pkaid_net", "model"),
}
METADATA = Path("configs/metadata.json")
WEIGHTS = Path("models/model.pt")

Model = str | os.PathLike[str]


def get_bundle_directory(bundle_name: str) -> Path:
    """Return the installed bundle "redcnn" or "pkaid_net": inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (package if (package / "bundles").is_dir() else package.parent) / "bundles" / bundle_name


def resolve_weights_path(model: Model) -> Path:
    """Return the weights file for a shipped model's name, a bundle directory or a file path."""
    if isinstance(model, str) and (name := model.lower().replace("_", "-")) in SHIPPED_MODELS:
        bundle, stem = SHIPPED_MODELS[name]
        if Path(model, WEIGHTS).is_file() and not Path(model).samefile(get_bundle_directory(bundle)):
            raise MonaictError(
                f"'{model}' is both a shipped model and a bundle in the working directory; "
                f"write ./{model} for that bundle, or run from another directory for the shipped model."
            )
        return get_bundle_directory(bundle) / WEIGHTS.with_stem(stem)
    path = Path(model).expanduser()
    if not path.exists():
        raise MonaictError(f"Model '{model}' is neither an existing path nor one of {', '.join(SHIPPED_MODELS)}.")
    return path / WEIGHTS if path.is_dir() else path
