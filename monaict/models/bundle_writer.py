"""Writing a network as a complete bundle."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from monaict import __version__, networks
from monaict.models.metadata import (
    FORMAT_VERSION,
    parse_network_config,
    read_metadata,
    stamp_versions,
    validate_settings,
)
from monaict.models.model_card import format_data_license, format_model_card
from monaict.models.paths import METADATA, SHIPPED_MODELS, WEIGHTS, Model, get_bundle_directory
from monaict.models.registry import (
    BUNDLE_NAMES,
    find_network_spec,
    get_bundle_name,
    get_default_settings,
    get_network_config,
)
from monaict.models.serialization import compute_model_hash, load_network
from monaict.models.weights import copy_weights
from monaict.networks.accelerate import get_original_class
from monaict.utils.atomic import is_empty_directory, update_directory, write_atomically, write_directory_atomically
from monaict.utils.errors import MonaictError

_CONFIG_NAMES = (
    "metadata.json",
    "inference.json",
    "evaluate.json",
    "train.json",
    "multi_gpu_train.json",
    "logging.conf",
)


def validate_bundle_output(output_dir: Model) -> None:
    """Reject a directory that `write_bundle` would reject. Training calls this before it starts."""
    output = Path(output_dir)
    if any(output.resolve() == get_bundle_directory(bundle).resolve() for bundle in BUNDLE_NAMES):
        raise MonaictError(
            f"{output} is an installed bundle, which is never overwritten; choose another output directory."
        )
    if output.exists() and not (output / METADATA).is_file() and not is_empty_directory(output):
        raise MonaictError(f"{output} already exists and is not a bundle; choose a new or empty output directory.")


def validate_storable(network: nn.Module) -> None:
    """Reject a network that `load_network` could not rebuild. Training calls this before it starts."""
    config = get_network_config(network)
    if (name := get_original_class(network).__name__) != config["network"]:
        raise MonaictError(
            f"{name} would be reloaded as its base class {config['network']}; "
            "register it with monaict.models.register_network."
        )
    try:
        validate_settings(name, config["settings"])
    except ValueError as error:
        raise MonaictError(
            f"A bundle cannot store the {name} setting {error}; use numbers, identifiers, None or lists of these."
        ) from None


def write_bundle(network: nn.Module, output_dir: Model, model_card_fields: Mapping[str, object] | None = None) -> None:
    """Write `network` as a complete bundle, or update the bundle in `output_dir`. No partial model is ever visible.

    Args:
        model_card_fields: rows of the model card, such as {"Training steps": 4000}. No paths or patient details.
    """
    output, fields = Path(output_dir), model_card_fields or {}
    validate_bundle_output(output)
    validate_storable(network)
    try:
        if not output.is_dir():
            with write_directory_atomically(output) as staged_directory:
                _write_bundle_files(network, staged_directory, fields)
            return
        with update_directory(output, sort_key=lambda path: (path == WEIGHTS, path != METADATA)) as staged_directory:
            _write_bundle_files(network, staged_directory, fields)
            if not _has_same_config(output / METADATA, network):
                (output / WEIGHTS).unlink(missing_ok=True)  # The old weights must never be read with the new settings.
    except OSError as error:
        raise MonaictError(
            f"Cannot write {output} ({error.strerror}); free some space or choose another directory."
        ) from error


def install_weights(model: Model, name: str) -> None:
    """For maintainers: make a trained bundle's weights the shipped model `name` of this checkout."""
    bundle, stem = SHIPPED_MODELS[name]
    _write_model(load_network(model), get_bundle_directory(bundle), stem, ["inference.json"] if stem == "model" else [])


def _has_same_config(metadata_path: Path, network: nn.Module) -> bool:
    try:
        return parse_network_config(metadata_path.read_bytes, "model", metadata_path) == get_network_config(network)
    except MonaictError:
        return False


def _write_bundle_files(network: nn.Module, root: Path, fields: Mapping[str, object]) -> None:
    template_directory = get_bundle_directory(get_bundle_name(network))
    for name in ("configs", "docs"):
        (root / name).mkdir()
    for relative_path in ("LICENSE", *(f"configs/{name}" for name in _CONFIG_NAMES)):
        # `copyfile` does not copy permissions, which are read-only in some installations.
        shutil.copyfile(template_directory / relative_path, root / relative_path)
    metadata = read_metadata(root)
    metadata.pop("eval_metrics", None)
    metadata["changelog"] = {metadata["version"]: f"Trained with monaict {__version__}"}
    metadata["data_source"] = "See docs/README.md"
    metadata["monaict"]["models"] = {}
    if (name := get_network_config(network)["network"]) not in networks.__all__:
        metadata |= {"name": f"{name} CT denoising", "description": f"A {name} that denoises CT slices, from HU to HU."}
    _write_json(root / METADATA, metadata)
    _write_model(network, root, "model", ["inference.json", "train.json"])
    (root / "docs" / "README.md").write_text(format_model_card(metadata, network, fields), encoding="utf-8")
    (root / "docs" / "data_license.txt").write_text(format_data_license(template_directory), encoding="utf-8")


def _write_model(network: nn.Module, root: Path, stem: str, config_names: Sequence[str]) -> None:
    """Save the weights, and write their settings to the metadata and to each config's `network_def`."""
    network_config, weights = get_network_config(network), copy_weights(network)
    # torch saves this attribute, which identifies the file as monaict's after it has been copied out of its bundle.
    weights._metadata["monaict"] = {"format_version": FORMAT_VERSION}  # type: ignore[attr-defined]
    with write_atomically(root / WEIGHTS.with_stem(stem)) as staged_path, staged_path.open("wb") as file:
        torch.save(weights, file)
    metadata = read_metadata(root)
    metadata["monaict"]["models"][stem] = {**network_config, "fingerprint": compute_model_hash(network)}
    stamp_versions(metadata)
    _write_json(root / METADATA, metadata)
    for path in (root / "configs" / name for name in config_names):
        config = json.loads(path.read_text(encoding="utf-8"))
        _update_network_def(config, network_config["network"], network_config["settings"])
        _write_json(path, config)


def _update_network_def(config: dict[str, Any], name: str, settings: dict[str, Any]) -> None:
    network_def = config["network_def"]
    if network_def["_target_"] != f"monaict.networks.{name}":
        config["network_def"] = {"_target_": "monaict.models.create_network", "network_name": name, **settings}
        return
    # The config may set an argument that `settings` omits because the network has its default value.
    defaults = get_default_settings(find_network_spec(name).network_class)
    for key, value in ({key: defaults[key] for key in network_def if key in defaults} | settings).items():
        reference = str(network_def.get(key))
        if reference.startswith("@") and reference[1:] in config:
            config[reference[1:]] = value
        else:
            network_def[key] = value


def _write_json(path: Path, content: object) -> None:
    with write_atomically(path) as staged_path:
        staged_path.write_text(json.dumps(content, indent=4) + "\n", encoding="utf-8")
