"""The simulated input of a QA run, which any number of denoisers can share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monaict.evaluation.qa.phantoms import create_body, create_inserts, paint_discs
from monaict.evaluation.qa.protocols import CONVENTIONAL, QaProtocol
from monaict.simulation.phantoms import body_phantom
from monaict.utils.constants import AIR_HU
from monaict.utils.errors import MonaictError

REPEATS_RANGE = (2, 100)
_MIN_SIZE = 256


@dataclass(frozen=True)
class QaScan:
    """One protocol's phantom and noise fields. They are simulated on first use, and then cached in the instance."""

    protocol: QaProtocol
    repeats: int = 6
    size: int = 512
    seed: int = 0

    def __post_init__(self) -> None:
        if not REPEATS_RANGE[0] <= self.repeats <= REPEATS_RANGE[1]:
            raise MonaictError(f"`repeats` must be from {REPEATS_RANGE[0]} to {REPEATS_RANGE[1]}, got {self.repeats}.")
        if self.size < _MIN_SIZE or self.size % 2:
            raise MonaictError(f"size must be even and at least {_MIN_SIZE}, got {self.size}.")
        if self.seed < 0:
            raise MonaictError(f"`seed` must not be negative, got {self.seed}.")

    @cached_property
    def uniform_phantom(self) -> np.ndarray:
        """(channels, size, size) in HU, without noise."""
        return paint_discs([create_body(self.size)], self.size, self.protocol, AIR_HU)

    @cached_property
    def insert_phantom(self) -> np.ndarray:
        """(channels, size, size) in HU, without noise."""
        return self.uniform_phantom + paint_discs(create_inserts(self.size).values(), self.size, self.protocol)

    @cached_property
    def noise(self) -> np.ndarray:
        """(repeats, channels, size, size) in HU."""
        return self.protocol.simulate_noise(self.uniform_phantom[0], self.repeats, self.seed)

    @cached_property
    def noise_free_phantoms(self) -> dict[str, np.ndarray]:
        """The insert phantom and two anatomical ones, each (channels, size, size) in HU."""
        images = {"inserts": self.insert_phantom}
        for region in ("liver", "chest"):
            materials = body_phantom(1, slices=1, size=self.size, region=region).materials
            images[region] = self.protocol.render_channels(materials)[0].astype(np.float32)
        return images


def create_qa_scans(
    protocols: Sequence[QaProtocol] = CONVENTIONAL, *, repeats: int = 6, size: int = 512, seed: int = 0
) -> list[QaScan]:
    """Return scans to pass to `run_qa` in place of `protocols`, so that several denoisers share one simulation."""
    return [QaScan(protocol, repeats, size, seed) for protocol in protocols]
