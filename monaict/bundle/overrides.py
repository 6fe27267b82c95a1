"""Validation and type conversion of config overrides.

MONAI accepts any key, and its command line infers each value's type from its text. Here the setting has a type.
"""

import difflib
import inspect
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from pydoc import locate
from typing import Any

import torch
from fire.parser import DefaultParseValue
from monai.bundle import ConfigParser

from monaict.utils.errors import MonaictError

_FLAG = re.compile(r"--|-[a-zA-Z]")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "text", list: "list"}
_TYPE_DESCRIPTIONS = {
    "boolean": "true or false",
    "integer": "an integer",
    "integers": "integers like 2,3",
    "number": "a number",
    "list": "a list like [1,2]",
}


def parse_cli_flags(arguments: Sequence[str]) -> dict[str, str | None]:
    """Return each `--key value` of a command line, unparsed. A flag with no value maps to None."""
    flags: dict[str, str | None] = {}
    for argument, next_argument in zip(arguments, [*arguments[1:], "--"], strict=True):
        if _FLAG.match(argument):
            key, equals, value = argument.lstrip("-").partition("=")
            if (key := key.replace("-", "_")) in flags:
                raise MonaictError(
                    f"Setting '{key}' is given more than once; give it once, as a list if it takes several."
                )
            flags[key] = value if equals else None if _FLAG.match(next_argument) else next_argument
    return flags


def escape_config_value(value: Any) -> Any:
    """Return `value` in a form that a config resolves to `value`. MONAI interprets `#`, `@`, `$` and `%`."""
    if isinstance(value, list | tuple):
        return [escape_config_value(item) for item in value]
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str) and re.search("[#@$%]", value):
        return "$" + re.sub("[#@%]", lambda match: f"\\x{ord(match[0]):02x}", repr(value))
    return value


def validate_config_key(defaults: ConfigParser, key: str) -> None:
    """Reject a key that is neither in the config nor an argument of one of its components."""
    if key.startswith("+") or key in defaults:
        return
    parent, _, name = key.replace("::", "#").rpartition("#")
    parent_config = defaults.get(parent)
    valid_keys = list(parent_config) if isinstance(parent_config, dict) else []
    if "_target_" in valid_keys:
        target = parent_config["_target_"]
        module = defaults.locator.get_component_module_name(target)
        component: Any = locate(f"{module}.{target}" if module else target)
        valid_keys += ["_disabled_", *inspect.signature(component).parameters]
    if name not in valid_keys:
        close_matches = difflib.get_close_matches(name, valid_keys, n=1)
        advice = (
            f"did you mean '{close_matches[0]}'?"
            if close_matches
            else "the settings are at the top of the config file."
        )
        raise MonaictError(f"The config has no setting '{key}'; {advice}")


def validate_config_keys(parser: ConfigParser, config_directory: Path) -> None:
    """Reject an unreferenced literal that the main configs lack, such as a misspelt key in an overlay."""
    main_paths = [
        path for name in ("train", "inference", "evaluate") if (path := config_directory / f"{name}.json").is_file()
    ]
    defaults, referenced_keys = (
        ConfigParser(ConfigParser.load_config_files(main_paths)),
        re.findall(r"@(\w+)", str(parser.config)),
    )
    for key, value in parser.get().items() if main_paths else ():
        if key not in referenced_keys and not key.startswith("_") and not re.search("[$@]|_target_", str(value)):
            validate_config_key(defaults, key)


def parse_override(defaults: ConfigParser, key: str, value: Any, types: Mapping[str, str]) -> Any:
    """Convert `value` to the type of setting `key`, which is its entry in `types` or else the type of its default."""
    validate_config_key(defaults, key)
    default = defaults.get(key)
    if isinstance(value, str) and (value.startswith(("$", "%")) or (value.startswith("@") and value[1:] in defaults)):
        return value
    if key == "device" and not _is_available_device(str(value)):
        raise MonaictError(f"Setting 'device' must be cpu or a GPU of this machine, like cuda:0, got {value!r}.")
    while isinstance(default, str) and default.startswith("@"):
        default = defaults.get(default[1:])
    is_expression = isinstance(default, str) and default.startswith(("$", "%"))
    type_name = types.get(key) or (
        "path" if key.endswith(("_dir", "_root")) else None if is_expression else _TYPE_NAMES.get(type(default))
    )
    if value is None or (isinstance(value, str) and value.lower() in ("none", "null") and type_name != "text"):
        if default is None or type_name is None or key in types:
            return None
        raise MonaictError(
            f"Setting '{key}' cannot be null; give {_TYPE_DESCRIPTIONS.get(type_name, 'a ' + type_name)}, or omit it."
        )
    try:
        return _convert_value(value, type_name)
    except (KeyError, OverflowError, TypeError, ValueError):
        raise MonaictError(
            f"Setting '{key}' must be {_TYPE_DESCRIPTIONS.get(str(type_name), f'a {type_name}')}, got {value!r}."
        ) from None


def _is_available_device(name: str) -> bool:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return name in ("cpu", *gpus) or (name == "cuda" and bool(gpus))


def _convert_value(value: Any, type_name: str | None) -> Any:
    if type_name == "boolean":
        return _BOOLEANS[str(value).lower()]
    if type_name in ("integer", "number"):
        number = float(str(value))
        if not math.isfinite(number) or (type_name == "integer" and not number.is_integer()):
            raise ValueError
        return number if type_name == "number" else int(value) if str(value).isdigit() else int(number)
    if type_name == "integers":
        items = value if isinstance(value, list | tuple) else str(value).strip("[]()").split(",")
        return [_convert_value(item, "integer") for item in items]
    if type_name == "path":
        if not os.fspath(value):
            raise ValueError
        return escape_config_value(Path(value).expanduser() if str(value).startswith("~") else value)
    if type_name == "text":
        return escape_config_value(str(value))
    if isinstance(value, str):
        value = {"true": True, "false": False}.get(value.lower(), DefaultParseValue(value))
    if type_name == "list" and not isinstance(value, list | tuple):
        raise ValueError
    return list(value) if isinstance(value, tuple) else value
