"""Import of other projects' RED-CNN checkpoints."""

import argparse
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from monaict.models.scaling_check import MAX_SHIFT_FRACTION, MAX_SHIFT_HU, measure_phantom_response
from monaict.models.weights import Weights, read_checkpoint, validate_state_dict
from monaict.utils.errors import MonaictError

logger = logging.getLogger(__name__)

# These projects use the same layer names, so the weights alone do not identify the scaling.
_SCALINGS = {
    "SSinyu/RED-CNN": {"offset_hu": 1024.0, "scale_hu": 4096.0, "last_relu": True},
    "ldct-benchmark": {"offset_hu": 1024.0 - 481.45419786099086, "scale_hu": 502.18507379395044, "last_relu": False},
}
_STATE_DICT_KEYS = ("model_state_dict", "state_dict", "model")


def import_redcnn(path: Path, build_network: Callable[[dict[str, Any], Weights], nn.Module]) -> nn.Module:
    """Return the `RedCNN` of a checkpoint, built by `build_network(settings, weights)`.

    An ldct-benchmark checkpoint records its scaling. For any other, the scaling is identified on a phantom.
    """
    content, arguments = read_checkpoint(path), None
    if "monaict" in getattr(content, "_metadata", {}):
        raise MonaictError(
            f"{path} has been taken out of its bundle, which holds its settings; specify the bundle directory."
        )
    if isinstance(content, Mapping):
        arguments = content.get("args") if "model_state_dict" in content else None
        content = next((content[key] for key in _STATE_DICT_KEYS if key in content), content)
    weights = validate_state_dict(content, path)
    if "conv1.weight" not in weights or weights["conv1.weight"].ndim != 4:
        raise MonaictError(f"{path} is not a RED-CNN checkpoint; specify the bundle directory that it came from.")
    networks = {
        project: build_network({"channels": len(weights["conv1.weight"]), **scaling}, weights)
        for project, scaling in _SCALINGS.items()
    }
    if isinstance(arguments, argparse.Namespace) and hasattr(arguments, "data_norm"):
        if arguments.data_norm != "meanstd":
            raise MonaictError(f"{path} was not trained with ldct-benchmark's meanstd scaling, the only one supported.")
        logger.info("Reading %s as a checkpoint of ldct-benchmark, with that project's scaling.", path.name)
        return networks["ldct-benchmark"]
    return _identify_scaling(networks, path)


def _identify_scaling(networks: Mapping[str, nn.Module], path: Path) -> nn.Module:
    responses = {project: measure_phantom_response(network) for project, network in networks.items()}
    candidates = [project for project, response in responses.items() if response.is_acceptable]
    if not candidates:
        results = "; ".join(f"{project}: {response}" for project, response in responses.items())
        raise MonaictError(
            f"{path} does not record its HU scaling, and with no known scaling does it denoise a test phantom and keep "
            f"its CT numbers within {MAX_SHIFT_HU:g} HU + {MAX_SHIFT_FRACTION:.0%} ({results}). Load the weights into "
            "monaict.networks.RedCNN with their offset_hu and scale_hu, and save it with monaict.models.write_bundle."
        )
    project = min(candidates, key=lambda project: responses[project].error_ratio)
    logger.warning(
        "%s does not record its HU scaling. Using that of %s, which fits a test phantom best (%s).",
        *(path.name, project, responses[project]),
    )
    return networks[project]
