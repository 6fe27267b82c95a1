"""Starting an installed bundle from Python."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from monai.bundle import ComponentLocator, ConfigParser

from monaict.bundle import escape_config_value, validate_config_key
from monaict.models import get_bundle_directory
from monaict.utils.errors import find_monaict_error


def open_bundle(bundle_name: str, config_names: str | Sequence[str], **overrides: Any) -> ConfigParser:
    """Return the merged configs (such as ["train.json", "paper.json"]) of bundle "redcnn" or "pkaid_net".

    An override is a plain value, never an expression. Paths become strings, and None keeps the config's default.
    """
    root = get_bundle_directory(bundle_name)
    parser = ConfigParser()
    parser.locator = _get_component_locator()
    parser.read_config(
        [root / "configs" / name for name in ([config_names] if isinstance(config_names, str) else config_names)]
    )
    parser.read_meta(root / "configs" / "metadata.json")
    for key, value in {"bundle_root": root, **overrides}.items():
        validate_config_key(parser, key)
        if value is not None:
            parser[key] = escape_config_value(value)
    return parser


@functools.cache
def _get_component_locator() -> ComponentLocator:
    """Return a shared locator, since each new one scans all of MONAI's modules."""
    return ComponentLocator()


@contextmanager
def unwrap_errors() -> Iterator[None]:
    """Raise a `MonaictError` directly, without the exceptions in which MONAI wraps it."""
    try:
        yield
    except RuntimeError as error:
        if monaict_error := find_monaict_error(error):
            raise monaict_error from monaict_error.__cause__
        raise


@unwrap_errors()
def run_bundle(bundle_name: str, config_names: str | Sequence[str], **overrides: Any) -> ConfigParser:
    """Run the steps of `python -m monai.bundle run`, and return the parser, from which results can be read.

    Unlike MONAI's runner this changes neither the logging configuration nor `sys.path`.
    """
    parser = open_bundle(bundle_name, config_names, **overrides)
    parser.parse()
    for step in ("initialize", "run", "finalize"):
        for index in range(len(parser.get(step, []))):
            parser.get_parsed_content(f"{step}#{index}")
    return parser
