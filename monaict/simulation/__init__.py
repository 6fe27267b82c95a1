"""Fan-beam CT simulation on arrays. Stacks are (slices, rows, columns)."""

from monaict.simulation.geometry import FanBeam
from monaict.simulation.kernel import KERNELS, RAMP, Kernel
from monaict.simulation.noise import NoiseSimulator, simulate_noise
from monaict.simulation.noise_model import NoiseModel, measure_noise
from monaict.simulation.projector import adjoint, project
from monaict.simulation.protocol import Bowtie, Protocol
from monaict.simulation.random_protocols import random_noise, random_protocol
from monaict.simulation.reconstruction import fbp
from monaict.simulation.scan import simulate_scan

__all__ = [
    "KERNELS",
    "RAMP",
    "Bowtie",
    "FanBeam",
    "Kernel",
    "NoiseModel",
    "NoiseSimulator",
    "Protocol",
    "adjoint",
    "fbp",
    "measure_noise",
    "project",
    "random_noise",
    "random_protocol",
    "simulate_noise",
    "simulate_scan",
]
