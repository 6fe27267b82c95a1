"""The hooks that configs need and MONAI's runner lacks. This is the only module that depends on MONAI's internals.

A config declares `start`, and lists "@start" first in both `initialize` and `run`: MONAI silently skips `initialize`
when it is given a stray argument. MONAI does not pass a config its workflow, so that is read from the call stack.
"""

import atexit
import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
from monai.bundle import ConfigParser, ConfigWorkflow, create_workflow

from monaict.bundle.entry_point import configure_bundle_command, is_bundle_command
from monaict.bundle.overrides import parse_cli_flags, parse_override, validate_config_keys
from monaict.networks.accelerate import get_default_device
from monaict.utils.errors import MonaictError

_RUNNER_ARGUMENTS = {*inspect.signature(ConfigWorkflow).parameters, "args_file", "workflow_name"}
_PROCESS_GROUP_TIMEOUT = timedelta(days=1)  # A rank that has denoised its series waits for the others.


def initialize_workflow(types: Mapping[str, str] | None = None, overlays: str | None = None) -> None:
    """Validate and convert the overrides, and initialize the process group under `torchrun`.

    Args:
        types: "path", "text", "number", "integer", "integers", "boolean" or "list", for each setting whose default
            does not show its type. These may be set to null. A name that ends in `_dir` or `_root` is always a path.
        overlays: the config that this one must be merged over.
    """
    on_command_line = is_bundle_command()
    if on_command_line:
        configure_bundle_command()
    workflow = _find_workflow()
    if workflow and overlays:
        _validate_base_config(workflow, workflow.config_root_path / overlays)
    for frame in _iterate_frames():
        if frame.f_code is create_workflow.__code__:
            _convert_overrides(frame.f_locals, types or {}, parse_cli_flags(sys.argv[1:]) if on_command_line else {})
            break
    if workflow:
        _validate_step_ids(workflow)
        validate_config_keys(workflow.parser, workflow.config_root_path)
    if "RANK" in os.environ and "MASTER_ADDR" in os.environ and not dist.is_initialized():
        if (device := get_device()).type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=_PROCESS_GROUP_TIMEOUT
        )
        atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)


def get_bundle_root() -> str:
    """Return the parent of the directory that holds the running config."""
    if (workflow := _find_workflow()) is None:
        raise MonaictError("The config was not started as a workflow, so it cannot find its bundle; set 'bundle_root'.")
    return str(Path(workflow.config_root_path).resolve().parent)


def get_device() -> torch.device:
    """Return this rank's GPU under `torchrun`, and otherwise the default device."""
    if "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    return get_default_device()


def get_scalar_settings() -> dict[str, Any]:
    """Return the top-level numbers, strings and lists of the config that is being evaluated, with overrides applied."""
    parser = next(
        instance for frame in _iterate_frames() if isinstance(instance := frame.f_locals.get("self"), ConfigParser)
    )

    def is_literal(value: Any) -> bool:
        if isinstance(value, list):
            return all(map(is_literal, value))
        return not value.startswith(("$", "@", "%")) if isinstance(value, str) else not isinstance(value, dict)

    return {key: value for key, value in parser.get().items() if is_literal(value)}


def _iterate_frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _find_workflow() -> ConfigWorkflow | None:
    """Return the workflow whose config is being evaluated, or None if a standalone parser is evaluating it."""
    parser = None
    for frame in _iterate_frames():
        instance = frame.f_locals.get("self")
        if parser is None and isinstance(instance, ConfigParser):
            parser = instance
        if isinstance(instance, ConfigWorkflow) and instance.parser is parser:
            return instance
    return None


def _convert_overrides(
    call_locals: Mapping[str, Any], types: Mapping[str, str], raw_flags: Mapping[str, str | None]
) -> None:
    parser, defaults = call_locals["workflow_"].parser, ConfigParser()
    defaults.read_config(call_locals["config_file"])
    defaults[defaults.meta_key] = parser[parser.meta_key]
    overrides = {**call_locals["kwargs"], **call_locals["_args"]}
    for key, value in overrides.items():
        if key in _RUNNER_ARGUMENTS or (value is None and key not in raw_flags):
            continue
        parser[key] = parse_override(defaults, key, value if raw_flags.get(key) is None else raw_flags[key], types)
    parser.parse(reset=True)


def _validate_base_config(workflow: ConfigWorkflow, base: Path) -> None:
    if base.is_file() and not all(key in workflow.parser for key in ConfigParser.load_config_file(base)):
        raise MonaictError(f"This config is an overlay on {base.name}; write --config_file \"['{base}','OVERLAY']\".")


def _validate_step_ids(workflow: ConfigWorkflow) -> None:
    steps = {workflow.init_id: "initialize", workflow.final_id: "finalize", workflow.run_id: "run"}
    for name, default_id in steps.items():
        if name != default_id and name not in workflow.parser:
            raise MonaictError(
                f"'{name}' is not a step of the config; to merge config files write "
                "--config_file \"['a.json','b.json']\", and quote a path that contains spaces."
            )
