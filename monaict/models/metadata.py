"""The entries that monaict reads from and writes to a bundle's `configs/metadata.json`."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ignite
import monai
import numpy as np
import torch

from monaict import __version__
from monaict.models.paths import METADATA
from monaict.models.registry import find_network_spec, get_default_settings
from monaict.utils.errors import MonaictError

FORMAT_VERSION = 1
_MAX_SETTING_VALUE = 10_000
_MAX_LIST_LENGTH = 100


def read_metadata(bundle_root: Path) -> dict[str, Any]:
    return json.loads((bundle_root / METADATA).read_text(encoding="utf-8"))


def parse_network_config(read_bytes: Callable[[], bytes], stem: str, source: Path) -> dict[str, Any]:
    """Return the validated class name and settings of model `stem`, from metadata that need not be trusted."""
    try:
        section = json.loads(read_bytes())["monaict"]
        if section["format_version"] > FORMAT_VERSION:
            raise MonaictError(f"{source} was written by a newer monaict; upgrade monaict to use this model.")
        name, settings = (section["models"][stem][key] for key in ("network", "settings"))
        if not name.isidentifier():
            raise ValueError(name)
        validate_settings(name, settings)
    except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        raise MonaictError(
            f"{source} has no valid network settings for '{stem}'; specify a bundle that monaict trained."
        ) from error
    return {"network": name, "settings": settings}


def validate_settings(network_name: str, settings: dict[str, Any]) -> None:
    """Raise `ValueError` unless each setting is a constructor argument with a value that a bundle can store."""
    defaults = get_default_settings(find_network_spec(network_name).network_class)
    for name, value in settings.items():
        if name not in defaults or not _is_storable(value, allow_text=not isinstance(defaults[name], int | float)):
            raise ValueError(f"{name}={value!r}")


def stamp_versions(metadata: dict[str, Any]) -> None:
    """Set the version entries to those of the running packages."""
    metadata["monai_version"] = monai.__version__
    metadata["pytorch_version"] = torch.__version__.partition("+")[0]
    metadata["numpy_version"] = np.__version__
    metadata["required_packages_version"] |= {"monaict": __version__, "pytorch-ignite": ignite.__version__}


def _is_storable(value: Any, *, allow_text: bool) -> bool:
    """Accept bounded numbers, None, identifiers and lists of these. MONAI evaluates none of them as an expression."""
    if isinstance(value, list):
        return len(value) < _MAX_LIST_LENGTH and all(_is_storable(item, allow_text=allow_text) for item in value)
    if isinstance(value, str):
        return allow_text and bool(re.fullmatch(r"\w{1,40}", value))
    return value is None or (isinstance(value, int | float) and abs(value) <= _MAX_SETTING_VALUE)
