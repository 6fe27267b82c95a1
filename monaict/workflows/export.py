"""Export of a model as a Model Zoo bundle, TorchScript, ONNX or a `torch.export` program."""

import hashlib
import json
import os
import shutil
from pathlib import Path

from torch import nn

from monaict import __version__
from monaict.io.staging import translate_write_errors
from monaict.models import METADATA, Model, accepts_prior, load_network, resolve_weights_path, write_bundle
from monaict.models.torchscript import serialize_torchscript
from monaict.models.wheel import write_wheel
from monaict.utils.atomic import is_empty_directory, update_directory, write_atomically, write_directory_atomically
from monaict.utils.errors import MonaictError

_SUFFIXES = {"torchscript": ".ts", "onnx": ".onnx", "pt2": ".pt2"}
_DESCRIPTIVE_KEYS = (
    "version",
    "changelog",
    "name",
    "description",
    "authors",
    "copyright",
    "data_source",
    "intended_use",
)
_INSTALL_SCRIPT = """#!/bin/sh
# monaict is not on PyPI. Name this script in install_dependency_dict, in the Model Zoo's ci/bundle_custom_data.py.
exec python -m pip install "$(dirname "$0")/{wheel_name}"
"""


def export_model(
    model: Model, output: Path, export_format: str, *, url: str = "", one_channel: bool = False, overwrite: bool = False
) -> Path:
    """Write `model` atomically, and return the path of the result.

    Args:
        output: a directory, or for a single-file format the file itself if it has that format's suffix.
        export_format: "zoo", "torchscript", "onnx" or "pt2".
        url: the directory in which a zoo bundle's weights will be hosted.
        one_channel: make PKAID-Net's ONNX or pt2 graph take no prior. Its TorchScript takes one or two channels.
        overwrite: replace an existing file. A zoo directory is never replaced.
    """
    if export_format not in ("zoo", *_SUFFIXES):
        raise MonaictError(f"export_format must be zoo, {', '.join(_SUFFIXES)}; got {export_format!r}.")
    network, output = load_network(model), output.expanduser()
    with translate_write_errors(output):
        if export_format == "zoo":
            _export_zoo_bundle(network, resolve_weights_path(model).parent.parent, output, url)
            return output
        target = _resolve_target(output, export_format, overwrite)
        with write_atomically(target) as staged_path:
            if export_format == "torchscript":
                write_bundle(network, bundle_root := staged_path.with_name("bundle"))
                _write_torchscript(network, bundle_root, staged_path)
            else:
                from monaict.models.exporters import serialize_onnx, serialize_pt2  # torch's compiler is slow to import

                serialize = serialize_onnx if export_format == "onnx" else serialize_pt2
                staged_path.write_bytes(serialize(network, 2 if accepts_prior(network) and not one_channel else 1))
    return target


def _resolve_target(output: Path, export_format: str, overwrite: bool) -> Path:
    suffix = _SUFFIXES[export_format]
    if output.suffix.lower() in {*_SUFFIXES.values(), ".pt"} - {suffix}:
        raise MonaictError(f"{output} has the wrong suffix for {export_format}; use {suffix}, or name a directory.")
    target = output if output.suffix.lower() == suffix else output / f"model{suffix}"
    if target.exists() and not overwrite:
        raise MonaictError(f"{target} already exists; choose another output, or set `overwrite` to replace it.")
    return target


def _export_zoo_bundle(network: nn.Module, source_root: Path, output: Path, url: str) -> None:
    """Write the installed configs with this network's settings. Only weights and text come from `source_root`."""
    if output.exists() and not is_empty_directory(output):
        raise MonaictError(f"{output} already exists; choose a new or empty directory.")
    # The working directory or a mount point cannot be replaced by a rename.
    must_keep_directory = output.exists() and (output.samefile(".") or output.is_mount())
    with (
        update_directory(output, sort_key=lambda path: path == METADATA)
        if must_keep_directory
        else write_directory_atomically(output)
    ) as root:
        write_bundle(network, root)
        metadata = json.loads((root / METADATA).read_bytes())
        if (source_root / METADATA).is_file():
            source_metadata = json.loads((source_root / METADATA).read_bytes())
            metadata |= {key: source_metadata[key] for key in _DESCRIPTIVE_KEYS if key in source_metadata}
            _copy_model_card(source_root / "docs", root / "docs")
        # The zoo's CI installs every entry from PyPI, where this name is absent or is another project's.
        metadata["required_packages_version"].pop("monaict", None)
        metadata["monaict_version"] = __version__
        (root / METADATA).write_text(json.dumps(metadata, indent=4) + "\n", encoding="utf-8")
        _write_torchscript(network, root, root / "models/model.ts")
        _write_large_files(root, url)
        _write_installer(root / "install")


def _copy_model_card(source_directory: Path, target_directory: Path) -> None:
    """Copy the model card, the images that it references, and the data licence."""
    card_path = source_directory / "README.md"
    card = card_path.read_bytes() if card_path.is_file() else b""
    for path in source_directory.glob("*"):
        is_referenced_image = path.suffix in (".png", ".jpg") and os.fsencode(path.name) in card
        if is_referenced_image or path.name in ("README.md", "data_license.txt"):
            shutil.copyfile(path, target_directory / path.name)


def _write_torchscript(network: nn.Module, bundle_root: Path, path: Path) -> None:
    configs = {name: (bundle_root / "configs" / name).read_bytes() for name in ("metadata.json", "inference.json")}
    path.write_bytes(serialize_torchscript(network, configs, path.stem))


def _write_large_files(root: Path, url: str) -> None:
    lines = ["large_files:"]
    for name in ("model.pt", "model.ts"):
        lines += [
            f'  - path: "models/{name}"',
            f"    url: {json.dumps(url and url.rstrip('/') + '/' + name)}",
            f'    hash_val: "{hashlib.sha256((root / "models" / name).read_bytes()).hexdigest()}"',
            '    hash_type: "sha256"',
        ]
    (root / "large_files.yml").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _write_installer(directory: Path) -> None:
    directory.mkdir()
    script = _INSTALL_SCRIPT.format(wheel_name=write_wheel(directory).name)
    (directory / "install_monaict.sh").write_text(script, encoding="utf-8", newline="\n")
