"""Serialization of a network as a `torch.export` program or an ONNX graph, for any batch and image size."""

import importlib.util
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.export import Dim, ExportedProgram
from torch.fx.experimental import _config as symbolic_config

from monaict.utils.errors import MonaictError

_DYNAMIC_AXES = {0: "batch", 2: "rows", 3: "columns"}


def serialize_pt2(network: nn.Module, channel_count: int) -> bytes:
    """Return a `.pt2` archive of `network`, for inputs of shape (batch, `channel_count`, rows, columns)."""
    buffer = io.BytesIO()
    torch.export.save(_export_program(network, channel_count), buffer)
    return buffer.getvalue()


def serialize_onnx(network: nn.Module, channel_count: int) -> bytes:
    """Return an ONNX model from `image` (batch, `channel_count`, rows, columns) to `pred` (batch, 1, rows, columns)."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript"))):
        raise MonaictError("ONNX export needs two more packages; install them with `pip install onnx onnxscript`.")
    with _suppress_exporter_messages():
        program = torch.onnx.export(
            _export_program(network, channel_count),
            input_names=["image"],
            output_names=["pred"],
            verbose=False,
            optimize=False,  # It takes minutes on PKAID-Net, and runtimes optimize a graph when they load it.
        )
    assert program is not None
    model = program.model_proto
    # Shape inference cannot prove that the padding and the crop cancel, so the output shape is declared.
    for value in (*model.graph.input, *model.graph.output):
        for axis, name in _DYNAMIC_AXES.items():
            value.type.tensor_type.shape.dim[axis].dim_param = name
    del model.graph.value_info[:]  # These refer to the exporter's names for the axes.
    return model.SerializeToString()


def _export_program(network: nn.Module, channel_count: int) -> ExportedProgram:
    # torch.export specializes a size of 1, and ties equal sizes together.
    example = torch.zeros(3, channel_count, 70, 90)
    # By default the program would reject any input that makes an intermediate tensor one pixel wide.
    with symbolic_config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        program = torch.export.export(network, (example,), dynamic_shapes=(dict.fromkeys(_DYNAMIC_AXES, Dim.DYNAMIC),))
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)  # It contains local paths.
    return program


@contextmanager
def _suppress_exporter_messages() -> Iterator[None]:
    """Hide what torch reports about its own internals and about the absence of torchvision."""
    logger = logging.getLogger("torch.onnx")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.setLevel(previous_level)
