"""Slices in patient space (LPS, mm): the standard view, and runs of adjacent slices."""

from dataclasses import dataclass
from typing import Self

import numpy as np

SAME_POSITION_MM = 0.02

# The (down, right) directions of a sagittal, a coronal and an axial image, in the radiological convention.
_STANDARD_VIEWS = np.array([[[0, 0, -1], [0, 1, 0]], [[0, 0, -1], [1, 0, 0]], [[0, 1, 0], [1, 0, 0]]], float)


@dataclass(frozen=True, eq=False)
class Plane:
    """A pixel grid. `directions` holds the unit vectors along which the row and the column index grow."""

    shape: tuple[int, int]
    spacing_mm: tuple[float, float]
    directions: np.ndarray

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(self.directions[1], self.directions[0])
        return normal / np.linalg.norm(normal)

    def find_difference(self, other: "Plane") -> str | None:
        """Return how the grids differ in shape, spacing or orientation, or None if they are equal."""
        if self.shape != other.shape:
            return "their sizes differ ({}x{} and {}x{} pixels)".format(*self.shape, *other.shape)
        if not np.allclose(self.spacing_mm, other.spacing_mm, rtol=5e-4, atol=0):
            return "their pixel spacings differ ({:g}x{:g} and {:g}x{:g} mm)".format(
                *self.spacing_mm, *other.spacing_mm
            )
        if not np.allclose(self.directions, other.directions, rtol=0, atol=5e-4):
            return "their orientations differ"
        return None


@dataclass(frozen=True)
class View:
    """The transpose and flips that take a stored image to the standard view. No pixel is resampled."""

    transpose: bool
    row_step: int
    column_step: int

    @classmethod
    def from_plane(cls, stored: Plane) -> Self:
        # The 1e-3 biases break ties, so that a 45 degree plane gets the same view from every format.
        standard = _STANDARD_VIEWS[np.argmax(np.abs(stored.normal) + np.array([0, 1e-3, 2e-3]))]
        cosines = standard @ stored.directions.T
        transpose = bool(abs(cosines[0, 1]) + abs(cosines[1, 0]) > abs(cosines[0, 0]) + abs(cosines[1, 1]) + 1e-3)
        down, right = np.diag(cosines[:, ::-1] if transpose else cosines)
        return cls(transpose, -1 if down < 0 else 1, -1 if right < 0 else 1)

    def apply(self, stored: np.ndarray) -> np.ndarray:
        return (stored.swapaxes(-1, -2) if self.transpose else stored)[..., :: self.row_step, :: self.column_step]

    def undo(self, standard: np.ndarray) -> np.ndarray:
        flipped = standard[..., :: self.row_step, :: self.column_step]
        return flipped.swapaxes(-1, -2) if self.transpose else flipped

    def transform_grid(self, stored: Plane, origins_mm: np.ndarray) -> tuple[Plane, np.ndarray]:
        """Return the plane and the position of each slice's first pixel after the view is applied."""
        a, b = (1, 0) if self.transpose else (0, 1)
        shape, spacing_mm = (stored.shape[a], stored.shape[b]), (stored.spacing_mm[a], stored.spacing_mm[b])
        directions, steps = stored.directions[[a, b]], np.array([self.row_step, self.column_step])
        shift_mm = ((steps < 0) * (np.array(shape) - 1) * spacing_mm) @ directions
        return Plane(shape, spacing_mm, directions * steps[:, None]), origins_mm + shift_mm


def find_even_runs(positions_mm: np.ndarray, thickness_mm: np.ndarray, breaks: set[int]) -> tuple[range, ...]:
    """Split ordered slices into evenly spaced, contiguous runs. A run also starts at each index in `breaks`."""
    steps = np.diff(positions_mm)
    # Slices further apart than this have unsampled tissue between them, even if their spacing is uniform.
    contiguous = (steps > SAME_POSITION_MM) & (steps < 1.6 * thickness_mm[1:])
    contiguous &= np.isclose(thickness_mm[1:], thickness_mm[:-1], rtol=0.05)
    contiguous[[index - 1 for index in breaks if index > 0]] = False

    def is_equal_step(a: float, b: float) -> bool:
        return abs(a - b) <= 0.2 * min(a, b)  # positions are often rounded, even to a tenth of a millimetre

    starts = [0]
    for index, step in enumerate(steps.tolist()):
        if not contiguous[index]:
            continues = False
        elif index > starts[-1]:
            continues = is_equal_step(step, steps[starts[-1]])
        else:  # a run's first step has no predecessor to compare with: it must not be a gap before a finer run
            continues = not (index + 1 < len(steps) and contiguous[index + 1] and step > 1.5 * steps[index + 1])
        if not continues:
            starts.append(index + 1)
    return tuple(map(range, starts, [*starts[1:], len(positions_mm)]))
