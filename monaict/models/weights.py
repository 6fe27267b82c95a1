"""Reading, validating and writing weights files without executing anything in them."""

import argparse
import pickle
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from monaict.utils.errors import MonaictError

Weights = dict[str, torch.Tensor]

_create_numpy_scalar = np.float64(0).__reduce__()[0]
# Training scripts store their arguments, and metrics as NumPy scalars. NumPy 1 pickled those under another module name.
_SAFE_GLOBALS: list[Any] = [
    argparse.Namespace,
    _create_numpy_scalar,
    (_create_numpy_scalar, "numpy.core.multiarray.scalar"),
    np.dtype,
    *{type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]},
]


def read_checkpoint(path: Path) -> Any:
    """Return the content of a file written by `torch.save`, on the CPU."""
    if not path.is_file():
        raise MonaictError(f"The weights file {path} does not exist; train a model, or specify another one.")
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:  # torch does not verify the checksums.
                if archive.testzip() is not None:
                    raise zipfile.BadZipFile
                if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                    raise MonaictError(
                        f"{path} is TorchScript, which is code; specify the bundle that it was exported from."
                    )
        with torch.serialization.safe_globals(_SAFE_GLOBALS), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except MonaictError:
        raise
    except PermissionError as error:
        raise MonaictError(f"{path} cannot be read; check its permissions.") from error
    except Exception as error:  # The unpickler raises almost any exception type on a damaged file.
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise MonaictError(
                f"{path} contains objects other than tensors, numbers and strings, so loading it could run code; "
                "save it again without them, keeping its 'args' if it has any."
            ) from error
        raise MonaictError(f"{path} is damaged or is not a PyTorch weights file; copy it again.") from error


def validate_state_dict(content: Any, path: Path) -> Weights:
    """Return `content` as a state dict of finite tensors, without the prefix that data-parallel training adds."""
    if not (
        isinstance(content, Mapping)
        and content
        and all(isinstance(name, str) and isinstance(value, torch.Tensor) for name, value in content.items())
    ):
        raise MonaictError(f"{path} is not a state dict of weights; specify a trained bundle or its models/model.pt.")
    if not all(value.isfinite().all() for value in content.values()):
        raise MonaictError(f"{path} contains weights that are not finite, as after divergence; use other weights.")
    return {name.removeprefix("module."): value for name, value in content.items()}


def validate_weight_shapes(network: nn.Module, weights: Weights, path: Path) -> None:
    expected_shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    if expected_shapes != {name: tensor.shape for name, tensor in weights.items()}:
        raise MonaictError(
            f"The weights in {path} are not those of a {type(network).__name__} with these settings; "
            "specify the bundle directory that they came from."
        )


def copy_weights(network: nn.Module) -> Weights:
    """Return the network's state dict as contiguous CPU tensors."""
    weights = network.state_dict()
    for name, tensor in weights.items():
        weights[name] = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
    return weights
