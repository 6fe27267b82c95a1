"""Noise models that turn a routine scan into training pairs.

Each maps a slab to `(signal, *noise fields)`, and gives in `levels` the range by which a field may be scaled.
`cache_key` holds the settings that the fields depend on.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from skimage.transform import resize

from monaict import simulation
from monaict.simulation.noise_model import measure_noise
from monaict.utils.errors import MonaictError

# Noise needs fewer views than anatomy does.
_NOISE_VIEWS = 640

Spacing = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class _InsertedNoise:
    levels: Sequence[float]
    fields: int = 4
    name: ClassVar[str]
    paired: ClassVar[bool] = False

    def __post_init__(self) -> None:
        _validate_positive("The range of noise levels", self.levels)
        if len(self.levels) != 2:
            raise MonaictError(f"The range of noise levels must be [lowest, highest], got {self.levels}.")
        if self.fields < 1:
            raise MonaictError(f"noise_fields must be 1 or more, got {self.fields}.")

    @property
    def cache_key(self) -> list[object]:
        return [self.name, self.fields]


@dataclass(frozen=True, kw_only=True)
class RandomNoise(_InsertedNoise):
    """The noise of many random scanners. `levels` is the range of its SD in the body, in HU."""

    name = "random"

    def __call__(self, hu: np.ndarray, padding: np.ndarray, spacing_mm: Spacing, seed: int) -> list[np.ndarray]:
        geometry = simulation.FanBeam.clinical(hu.shape, spacing_mm, views=_NOISE_VIEWS)
        simulator = simulation.NoiseSimulator(hu, geometry, padding=padding)
        return [hu, *(simulation.random_noise(simulator, (seed, field)) for field in range(self.fields))]


@dataclass(frozen=True, kw_only=True)
class MatchedNoise(_InsertedNoise):
    """Noise with the spectrum measured in the scan itself. `levels` is the range of its SD over the scan's own."""

    name = "matched"

    def __call__(self, hu: np.ndarray, padding: np.ndarray, spacing_mm: Spacing, seed: int) -> list[np.ndarray]:
        model = measure_noise(hu, spacing_mm, padding=padding)
        simulator = simulation.NoiseSimulator(hu, model.protocol.geometry, padding=padding)
        protocols = model.fit_protocols(hu, padding=padding)
        # A quarter dose brings the streaks of a low-dose scan, and three times the scan's own variance.
        fields = (simulator.draw(protocols, (seed, field), down_to_dose=0.25) for field in range(self.fields))
        return [hu, *(field / math.sqrt(3) for field in fields)]


@dataclass(frozen=True, kw_only=True)
class PaperNoise:
    """The RED-CNN paper's simulation: the image is resized, and scanned once with each blank-scan factor."""

    photons: Sequence[float]
    size: int = 256
    levels: ClassVar[Sequence[float]] = (1.0, 1.0)
    paired: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _validate_positive("photons", self.photons)

    @property
    def cache_key(self) -> list[object]:
        return ["paper", [float(photons) for photons in self.photons], self.size]

    def __call__(self, hu: np.ndarray, padding: np.ndarray, spacing_mm: Spacing, seed: int) -> list[np.ndarray]:
        signal = resize(hu, (len(hu), self.size, self.size), preserve_range=True).astype(np.float32)
        protocols = [simulation.Protocol.paper(self.size, photons) for photons in self.photons]
        return [signal, *(simulation.simulate_scan(signal, p, (seed, i)) - signal for i, p in enumerate(protocols))]


NoiseModel = RandomNoise | MatchedNoise | PaperNoise


def select_noise_model(name: str, choices: dict[str, NoiseModel]) -> NoiseModel:
    """For a config, whose `noise` setting names one of the models that it declares."""
    if name not in choices:
        raise MonaictError(f"noise must be one of {', '.join(choices)}, got '{name}'.")
    return choices[name]


def _validate_positive(name: str, values: Sequence[float]) -> None:
    if not values or not all(isinstance(value, int | float) and value > 0 for value in values):
        raise MonaictError(f"{name} must be a list of positive numbers, got {values}.")
