"""Scans and models that cases share. Each is created on first use and cached for the run."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.benchmarks.case import INPUTS, measure_seconds


def time_command(*arguments, python=sys.executable):
    """The seconds that a command takes, from start to exit. `monaict` stands for the installed script."""
    first = [Path(python).with_name("monaict")] if arguments[0] == "monaict" else [python, arguments[0]]
    return measure_seconds(lambda: subprocess.run([*first, *map(str, arguments[1:])], check=True))


def create_noise(*shape):
    return 40 * np.random.default_rng(0).standard_normal(shape, np.float32)


def create_scan(slices, rows, columns, energies_kev=(None,)):
    """A directory of DICOM: a body phantom with noise, as one series for each energy."""
    directory = INPUTS / f"scan-{slices}x{rows}x{columns}-{len(energies_kev)}"
    if not directory.exists():
        from monaict.io import write_new_series
        from monaict.simulation.phantoms import body_phantom

        phantom = body_phantom(0, slices=min(slices, 8), size=max(rows, columns))
        distinct_slices = phantom.hu[:, :rows, :columns] + create_noise(len(phantom.hu), rows, columns)
        for number, energy_kev in enumerate(energies_kev, start=1):
            write_new_series(
                distinct_slices[np.arange(slices) % len(distinct_slices)],
                directory / str(number),
                pixel_spacing_mm=phantom.pixel_spacing_mm,
                slice_thickness_mm=2.0,
                description="Benchmark",
                number=number,
                energy_kev=energy_kev,
            )
    return directory


def export_onnx(model):
    path = INPUTS / f"{model}.onnx"
    if not path.exists():
        time_command("monaict", "export", model, path, "--format", "onnx")
    return path


def create_tiny_bundle():
    """A network of negligible cost, for measuring the overhead around it."""
    directory = INPUTS / "tiny"
    if not directory.exists():
        from monaict.models import write_bundle
        from monaict.networks import RedCNN

        write_bundle(RedCNN(channels=1, layers=2), directory)
    return directory


def compile_kernels():
    """Compile the kernels, so that compilation is not part of any timing."""
    import torch

    from monaict.networks import PKAIDNet, RedCNN
    from monaict.networks.accelerate import accelerate

    accelerate(RedCNN(channels=1))(torch.zeros(1, 1, 32, 32)).sum().backward()
    with torch.no_grad():
        accelerate(PKAIDNet()).eval()(torch.zeros(1, 2, 128, 128))
