"""The task transfer function (TTF) from the edge of a round insert (Richard et al., Med. Phys. 39(7), 2012)."""

from dataclasses import dataclass

import numpy as np

_BIN_PX = 0.1
_FREQUENCIES_PER_PX = np.linspace(0, 1, 201)


@dataclass(frozen=True)
class TransferFunction:
    frequency_per_mm: np.ndarray
    value: np.ndarray

    def find_frequency(self, level: float) -> float:
        """Return the frequency at which the curve first falls to `level` (0.5 gives TTF50), or NaN if it never does."""
        indices_below = np.flatnonzero(self.value < level)
        if not indices_below.size:
            return np.nan
        bracket = [indices_below[0], indices_below[0] - 1]
        return float(np.interp(level, self.value[bracket], self.frequency_per_mm[bracket]))


def compute_ttf(
    image: np.ndarray,
    *,
    center_px: tuple[float, float],
    radius_px: float,
    pixel_spacing_mm: float,
    half_width_px: float = 12.0,
) -> TransferFunction:
    """Return the TTF of the insert at `center_px` (row, column), from the pixels within `half_width_px` of its edge.

    A circular edge crosses the pixel grid at every phase, so the curve is measured to twice the Nyquist frequency.
    """
    rows, columns = np.ogrid[: image.shape[0], : image.shape[1]]
    distance = np.hypot(rows - center_px[0], columns - center_px[1]) - radius_px
    edge_mask = np.abs(distance) < half_width_px
    _, bins, pixel_counts = np.unique(np.rint(distance[edge_mask] / _BIN_PX), return_inverse=True, return_counts=True)
    position, edge_spread = (np.bincount(bins, x[edge_mask]) / pixel_counts for x in (distance, image))
    position, line_spread = (position[1:] + position[:-1]) / 2, np.diff(edge_spread)
    # A Tukey window: it suppresses the noisy tails, and is flat over the inner half to preserve the edge width.
    line_spread *= np.sin(np.pi * np.minimum(1 - np.abs(position) / half_width_px, 0.5)) ** 2
    spectrum = np.abs(np.exp(-2j * np.pi * np.outer(_FREQUENCIES_PER_PX, position)) @ line_spread)
    with np.errstate(invalid="ignore", divide="ignore"):
        return TransferFunction(_FREQUENCIES_PER_PX / pixel_spacing_mm, spectrum / spectrum[0])
