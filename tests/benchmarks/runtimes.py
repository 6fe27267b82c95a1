"""Seconds for one slice through a shipped network, by each runtime, in float32."""

import functools

from tests.benchmarks import inputs
from tests.benchmarks.case import MONAICT_COLUMN, Case, measure_median_seconds


def time_monaict(model, shape, budget_s=1.5):
    import torch

    from monaict.models import load_network
    from monaict.networks.accelerate import accelerate

    network, hu = accelerate(load_network(model)), torch.from_numpy(inputs.create_noise(1, *shape))
    with torch.inference_mode():
        return measure_median_seconds(lambda: network(hu), budget_s)


def time_pytorch(model, shape):
    """The faster of the two memory layouts."""
    import torch

    from monaict.models import load_network

    network, hu, times = load_network(model), torch.from_numpy(inputs.create_noise(1, *shape)), []
    for layout in (torch.contiguous_format, torch.channels_last):
        network.to(memory_format=layout)
        with torch.inference_mode():
            times.append(measure_median_seconds(lambda: network(hu)))
    return min(times)


def time_onnx_runtime(model, shape):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session, hu = onnxruntime.InferenceSession(inputs.export_onnx(model)), inputs.create_noise(1, *shape)
    return measure_median_seconds(lambda: session.run(None, {"image": hu}))


def time_openvino(model, shape):
    """Compiled for this input size. Its default is bfloat16 where the processor has it, which cannot hold HU."""
    import openvino

    core, hu = openvino.Core(), inputs.create_noise(1, *shape)
    graph = core.read_model(inputs.export_onnx(model))
    graph.reshape(list(hu.shape))
    compiled = core.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"})
    return measure_median_seconds(lambda: compiled(hu))


RUNTIMES = {
    MONAICT_COLUMN: time_monaict,
    "PyTorch": time_pytorch,
    "ONNX Runtime": time_onnx_runtime,
    "OpenVINO": time_openvino,
}


def create_cases(model, shape, columns=tuple(RUNTIMES)):
    """A row for one (channels, rows, columns) slice."""
    row, export = f"{shape[1]}x{shape[2]}", functools.partial(inputs.export_onnx, model)
    return [
        Case(row, column, RUNTIMES[column], {"model": model, "shape": shape}, peer, export if peer else None)
        for column in columns
        for peer in [RUNTIMES[column] in (time_onnx_runtime, time_openvino)]
    ]
