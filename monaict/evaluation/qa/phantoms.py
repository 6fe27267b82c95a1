"""Cylinders with circular inserts, as a scanner with a Gaussian point-spread function shows them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from monaict.evaluation.qa.protocols import QaProtocol
from monaict.simulation.lesions import paint_ellipse, paint_sphere
from monaict.simulation.spectral import Materials
from monaict.utils.constants import AIR_HU

BODY_HU = 50.0
_BODY_RADIUS_FRACTION = 0.46
# The CT number at 70 keV, and the contributions of iodine and calcium to it. The first insert is at the centre.
INSERTS = {
    "iodine": (600, 560, 0),
    "air": (AIR_HU, 0, 0),
    "soft tissue": (BODY_HU, 0, 0),
    "dense bone": (1800, 0, 1750),
    "fat": (-100, 0, 0),
    "spongy bone": (300, 0, 250),
    "water": (0, 0, 0),
    "bone": (1000, 0, 950),
    "enhanced liver": (100, 50, 0),
    "lung": (-800, 0, 0),
}
METAL_HU = (4000, 10000, 30000)
METAL_PHANTOM_SIZE = 128
CALCIFICATION_DIAMETER_MM = 2.0


@dataclass(frozen=True)
class Disc:
    """`contrast_hu` is what the disc adds at 70 keV: to the CT number, to iodine's contribution and to calcium's."""

    row: float
    column: float
    radius_px: float
    contrast_hu: tuple[float, float, float]

    def create_mask(self, size: int, diameter_fraction: float) -> np.ndarray:
        """Return a (size, size) ROI over the inner `diameter_fraction` of the disc."""
        rows, columns = np.ogrid[:size, :size]
        return np.hypot(rows - self.row, columns - self.column) <= diameter_fraction * self.radius_px


def paint_discs(discs: Iterable[Disc], size: int, protocol: QaProtocol, background_hu: float = 0.0) -> np.ndarray:
    """Return a noise-free image (channels, size, size) in HU."""
    maps = np.zeros((3, 1, size, size))
    maps[0] = background_hu
    blur_px = protocol.blur_mm / protocol.pixel_spacing_mm
    for disc in discs:
        region, coverage = paint_ellipse((size, size), (disc.row, disc.column), disc.radius_px, blur_px=blur_px)
        maps[:, 0, *region] += np.multiply.outer(disc.contrast_hu, coverage)
    return protocol.render_channels(Materials(*maps))[0].astype(np.float32)


def paint_calcification(size: int, protocol: QaProtocol) -> np.ndarray:
    """Return a calcium sphere (channels, size, size), scaled to the protocol's peak contrast after blurring."""
    sphere = paint_sphere(
        size,
        CALCIFICATION_DIAMETER_MM,
        pixel_spacing_mm=protocol.pixel_spacing_mm,
        blur_mm=protocol.blur_mm,
        slice_thickness_mm=protocol.slice_thickness_mm,
    )[None]
    channels = protocol.render_channels(Materials(sphere, 0 * sphere, sphere))[0]
    return (channels * (protocol.limits.calcification_peak_hu / channels[0].max())).astype(np.float32)


def create_centered_disc(size: int, radius_px: float, contrast_hu: tuple[float, float, float]) -> Disc:
    return Disc((size - 1) / 2, (size - 1) / 2, radius_px, contrast_hu)


def create_body(size: int) -> Disc:
    """Return a cylinder of soft tissue, to be painted on air."""
    return create_centered_disc(size, _BODY_RADIUS_FRACTION * size, (BODY_HU - AIR_HU, 0, 0))


def _compute_ring_centers(size: int, count: int, radius_fraction: float) -> list[tuple[float, float]]:
    angles = 2 * np.pi * np.arange(count) / count + 0.1
    rows, columns = size * (0.5 - radius_fraction * np.cos(angles)), size * (0.5 + radius_fraction * np.sin(angles))
    return list(zip(rows, columns, strict=True))


def create_inserts(size: int) -> dict[str, Disc]:
    circles = [(size / 2 - 0.3, size / 2 - 0.2, 0.12 * size)]
    circles += [(*center, 0.06 * size) for center in _compute_ring_centers(size, len(INSERTS) - 1, 0.3)]
    return {
        name: Disc(*circle, (hu - BODY_HU, iodine_hu, calcium_hu))
        for circle, (name, (hu, iodine_hu, calcium_hu)) in zip(circles, INSERTS.items(), strict=True)
    }


def create_metal_pins() -> dict[str, Disc]:
    centers = _compute_ring_centers(METAL_PHANTOM_SIZE, len(METAL_HU), 0.25)
    return {f"{hu} HU": Disc(*center, 8.0, (hu - BODY_HU, 0, 0)) for center, hu in zip(centers, METAL_HU, strict=True)}


def create_grid(size: int, cell_px: int, margin_px: float = 4) -> np.ndarray:
    """Return the top left (row, column) corners of squares that tile the body up to `margin_px` from its edge."""
    offsets = np.arange(size // cell_px) * cell_px + size % cell_px // 2
    corners = np.stack(np.meshgrid(offsets, offsets, indexing="ij"), axis=-1).reshape(-1, 2)
    max_distances = np.hypot(*(np.abs(corners + (cell_px - size) / 2) + cell_px / 2).T)
    return corners[max_distances < _BODY_RADIUS_FRACTION * size - margin_px]
