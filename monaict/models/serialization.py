"""Stored networks: a bare state dict in a bundle's `models/`, with its settings in `configs/metadata.json`."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from monaict.models.importers import import_redcnn
from monaict.models.metadata import parse_network_config, read_metadata
from monaict.models.paths import METADATA, SHIPPED_MODELS, WEIGHTS, Model, get_bundle_directory, resolve_weights_path
from monaict.models.registry import create_network, get_bundle_name, get_network_config
from monaict.models.torchscript import read_torchscript
from monaict.models.weights import Weights, copy_weights, read_checkpoint, validate_state_dict, validate_weight_shapes
from monaict.utils.errors import MonaictError


def load_network(model: Model) -> nn.Module:
    """Load a shipped model, a trained bundle or another project's RED-CNN checkpoint.

    The network is unaccelerated, on the CPU and in evaluation mode. Only a bundle's weights and settings are read.
    """
    path = resolve_weights_path(model)
    if (metadata_path := path.absolute().parent.parent / METADATA).is_file() or not path.is_file():
        weights = validate_state_dict(read_checkpoint(path), path)
        return _build_network(parse_network_config(metadata_path.read_bytes, path.stem, metadata_path), weights, path)
    return import_redcnn(
        path, lambda settings, weights: _build_network({"network": "RedCNN", "settings": settings}, weights, path)
    )


def load_exported(path: Path) -> nn.Module:
    """Rebuild the network in an exported `model.ts`, so that it can be accelerated.

    TorchScript is code, so unlike for `load_network` the file must be trusted.
    """
    metadata, state_dict = read_torchscript(path)
    config = parse_network_config(lambda: metadata, "model", path)
    # TorchScript also saves non-persistent buffers.
    names = create_network(config["network"], **config["settings"]).state_dict()
    weights = {name: tensor for name, tensor in state_dict.items() if name in names}
    return _build_network(config, validate_state_dict(weights, path), path)


def resolve_network(model: Model | nn.Module | None, network_def: nn.Module, bundle_root: Model) -> nn.Module:
    """For configs: return `model` if it is given, and otherwise `network_def` with the weights in `bundle_root`."""
    if model is not None:
        network = model if isinstance(model, nn.Module) else load_network(model)
        if (bundle := get_bundle_name(network)) != get_bundle_name(network_def):
            raise MonaictError(
                f"model has architecture {type(network).__name__}, but network_def expects "
                f"{type(network_def).__name__}. Use the {bundle} bundle."
            )
        return network
    path = Path(bundle_root) / WEIGHTS
    weights = validate_state_dict(read_checkpoint(path), path)
    validate_weight_shapes(network_def, weights, path)
    network_def.load_state_dict(weights)
    return network_def.eval()


def compute_model_hash(network: nn.Module) -> str:
    """Return a short hash of the settings and weights, independent of the file or device that holds them."""
    digest = hashlib.sha256(json.dumps(get_network_config(network), sort_keys=True).encode())
    for tensor in copy_weights(network).values():
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()[:16]


def get_model_name(network: nn.Module) -> str:
    """Return the name that a derived image records: that of a shipped model or "custom BUNDLE", never a path."""
    bundle, model_hash = get_bundle_name(network), compute_model_hash(network)
    entries = read_metadata(get_bundle_directory(bundle))["monaict"]["models"]
    locations = [(bundle, stem) for stem, entry in entries.items() if entry.get("fingerprint") == model_hash]
    return next((name for name, location in SHIPPED_MODELS.items() if location in locations), f"custom {bundle}")


def _build_network(config: Mapping[str, Any], weights: Weights, path: Path) -> nn.Module:
    try:
        with torch.device("meta"):  # Detects invalid settings before any memory is allocated for them.
            validate_weight_shapes(create_network(config["network"], **config["settings"]), weights, path)
    except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
        raise MonaictError(f"The network settings stored with {path} are not valid; copy it again.") from error
    with torch.random.fork_rng(devices=[]):
        network = create_network(config["network"], **config["settings"])
    network.load_state_dict(weights)
    return network.eval()
