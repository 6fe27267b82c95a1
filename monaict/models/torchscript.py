"""TorchScript archives, which the Model Zoo and the Deploy App SDK require.

This module holds every call to the `torch.jit` functions that torch 2.16 removes.
"""

import io
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn

from monaict.utils.errors import MonaictError


def serialize_torchscript(network: nn.Module, extra_files: Mapping[str, bytes], archive_name: str) -> bytes:
    """Return the archive that `monai.bundle ckpt_export` writes, without the debug records, which hold local paths.

    Args:
        extra_files: the bundle's configs, by file name.
        archive_name: the stem of the output file. MONAI Deploy looks for the configs in a directory of that name.
    """
    original, stripped = io.BytesIO(), io.BytesIO()
    with _suppress_deprecation_warnings():
        torch.jit.save(torch.jit.script(network), original, _extra_files=dict(extra_files))
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(stripped, "w") as target:
        for member in source.namelist():
            if not member.endswith(".debug_pkl"):
                target.writestr(zipfile.ZipInfo(f"{archive_name}/{member.partition('/')[2]}"), source.read(member))
    return stripped.getvalue()


def read_torchscript(path: Path) -> tuple[bytes, dict[str, torch.Tensor]]:
    """Return the archive's `metadata.json` (empty if absent) and its state dict, including non-persistent buffers.

    Loading TorchScript can execute code, so `path` must be trusted.
    """
    extra_files = {"metadata.json": b""}
    try:
        with _suppress_deprecation_warnings():
            module = torch.jit.load(path, map_location="cpu", _extra_files=extra_files)
    except (RuntimeError, ValueError) as error:
        raise MonaictError(f"{path} is damaged or is not TorchScript; export the model again.") from error
    return extra_files["metadata.json"], module.state_dict()


@contextmanager
def _suppress_deprecation_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r".*torch\.jit\.")
        yield
