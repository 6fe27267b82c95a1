"""Map a 3-D voxel array with an affine to (slice, row, column) in the standard view, and back."""

import logging
from dataclasses import dataclass
from typing import Literal

import numpy as np

from monaict.io.geometry import Plane, View
from monaict.io.volumes.slice_axis import estimate_slice_axis, find_header_slice_axis
from monaict.utils.errors import MonaictError

logger = logging.getLogger(__name__)

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True, kw_only=True, eq=False)
class SliceLayout:
    """The transposes and flips from stored (i, j, k) voxels to slices in the standard view. Nothing is resampled."""

    axes: tuple[int, int, int]  # the stored axes that index slices, rows and columns, before `view`
    slice_step: int  # -1 if the stored slice order runs against the plane's normal
    view: View
    plane: Plane
    origins_mm: np.ndarray  # (slices, 3), LPS
    slice_spacing_mm: float
    has_default_affine: bool  # the affine is the identity, so the spacings are placeholders

    @property
    def slice_axis(self) -> int:
        return self.axes[0]

    def apply(self, voxels: np.ndarray) -> np.ndarray:
        """Return a (slice, row, column) view of (i, j, k) `voxels`."""
        return self.view.apply(voxels.transpose(self.axes)[:: self.slice_step])

    def undo(self, slices: np.ndarray) -> np.ndarray:
        """Return an (i, j, k) view of (slice, row, column) `slices`."""
        return self.view.undo(slices)[:: self.slice_step].transpose(np.argsort(self.axes))


def find_slice_layout(
    voxels: np.ndarray, affine: np.ndarray, *, space: Literal["RAS", "LPS"] = "RAS", name: str = "The volume"
) -> SliceLayout:
    """Return the layout of the 3-D array `voxels`, whose 4x4 `affine` maps (i, j, k) to `space` in mm.

    Logs a warning that starts with `name` if the reconstruction plane is ambiguous.
    """
    affine = np.asarray(affine, float)
    if voxels.ndim != 3 or not voxels.size or affine.shape != (4, 4):
        raise MonaictError(f"{name} must be 3-D with a 4x4 affine, got shapes {voxels.shape} and {affine.shape}.")
    affine = RAS_TO_LPS @ affine if space == "RAS" else affine
    if reason := find_affine_violation(voxels.shape, affine):
        raise MonaictError(f"{name} {reason}.")
    slice_axis = find_affine_slice_axis(voxels.shape, affine)
    if slice_axis is None:
        slice_axis = find_voxel_slice_axis(voxels, affine, name)
    return create_slice_layout(voxels.shape, affine, slice_axis)


def find_affine_violation(shape: tuple[int, ...], affine: np.ndarray) -> str | None:
    """Return why `affine` cannot describe a voxel grid, or None."""
    if np.isfinite(affine).all():
        steps_mm = _get_steps_mm(shape, affine)
        if abs(np.linalg.det(steps_mm)) > 1e-3 * np.linalg.norm(steps_mm, axis=1).prod():
            return None
    return "has a singular or non-finite affine; correct its voxel spacing and orientation"


def find_affine_slice_axis(shape: tuple[int, ...], affine: np.ndarray) -> int | None:
    """Return the slice axis if `shape` and the LPS `affine` identify it, else None."""
    return find_header_slice_axis(shape, np.linalg.norm(_get_steps_mm(shape, affine), axis=1))


def find_voxel_slice_axis(voxels: np.ndarray, affine: np.ndarray, name: str) -> int:
    """Return the most probable slice axis, given the noise in `voxels`. Logs a warning if it is ambiguous."""
    steps_mm = _get_steps_mm(voxels.shape, affine)
    estimate = estimate_slice_axis(voxels, steps_mm, oriented=not _is_default_affine(affine))
    if estimate.ambiguous:
        logger.warning(
            "%s has an ambiguous reconstruction plane (shape %s, spacing %s mm). Using axis %d as the slice axis; "
            "if that is wrong, give the true voxel spacing in its affine, or use the DICOM series.",
            name,
            "x".join(map(str, voxels.shape)),
            "x".join(f"{spacing_mm:.3g}" for spacing_mm in np.linalg.norm(steps_mm, axis=1)),
            estimate.axis,
        )
    return estimate.axis


def create_slice_layout(shape: tuple[int, ...], affine: np.ndarray, slice_axis: int) -> SliceLayout:
    """Return the layout of a volume with an LPS `affine` and a known `slice_axis`."""
    steps_mm = _get_steps_mm(shape, affine)
    if slice_axis == 0 and _is_default_affine(affine):
        steps_mm = np.eye(3)[::-1]  # a (slice, row, column) array that was saved without geometry
    spacing_mm = np.linalg.norm(steps_mm, axis=1)
    column, row = (axis for axis in range(3) if axis != slice_axis)
    stored_plane = Plane(
        (shape[row], shape[column]),
        (float(spacing_mm[row]), float(spacing_mm[column])),
        (steps_mm / spacing_mm[:, None])[[row, column]],
    )
    view = View.from_plane(stored_plane)
    stored_origins_mm = affine[:3, 3] + np.arange(shape[slice_axis])[:, None] * steps_mm[slice_axis]
    plane, origins_mm = view.transform_grid(stored_plane, stored_origins_mm)
    step_mm = float(steps_mm[slice_axis] @ plane.normal)
    slice_step = 1 if step_mm > 0 else -1
    return SliceLayout(
        axes=(slice_axis, row, column),
        slice_step=slice_step,
        view=view,
        plane=plane,
        origins_mm=origins_mm[::slice_step],
        slice_spacing_mm=abs(step_mm),
        has_default_affine=_is_default_affine(affine),
    )


def _get_steps_mm(shape: tuple[int, ...], affine: np.ndarray) -> np.ndarray:
    """Return the displacement between adjacent voxels, one row for each axis."""
    steps_mm = affine[:3, :3].T.copy()
    if shape[2] == 1 and not steps_mm[2].any():  # a single slice may have no thickness
        steps_mm[2] = np.cross(steps_mm[0], steps_mm[1]) / (np.linalg.norm(steps_mm[0]) or 1)
    return steps_mm


def _is_default_affine(affine: np.ndarray) -> bool:
    """Return whether the LPS `affine` is the identity in LPS or in RAS, as libraries write when given no geometry."""
    return np.array_equal(affine, np.eye(4)) or np.array_equal(affine, RAS_TO_LPS)
