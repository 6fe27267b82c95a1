"""Locate the edge of the scan field, where reconstructions of one scan can differ by hundreds of HU."""

import numpy as np

from monaict.utils.constants import AIR_HU

RIM_WIDTH_MM = 25.0

# Scan fields are about 500 mm wide. A smaller circle is a display field, whose edge has no truncation artifact.
_RADIUS_RANGE_MM = (220.0, 420.0)
_MIN_EDGE_POINT_COUNT = 16
_MAX_FIT_ERROR_PX = 1.0


def find_scan_field_rim(hu: np.ndarray, pixel_spacing_mm: tuple[float, float]) -> np.ndarray:
    """Return the mask of pixels outside the scan field or within `RIM_WIDTH_MM` of its edge.

    The edge is a circle fitted to the constant fill value in the corners of the (rows, columns) slice `hu`. The mask
    is empty if there is no such fill value, or if its boundary is not a circle of the size of a scan field.
    """
    mask = np.zeros(hu.shape, bool)
    points_mm = _find_fill_boundary(hu) * pixel_spacing_mm
    if len(points_mm) < _MIN_EDGE_POINT_COUNT:
        return mask
    # |p|^2 = 2 p.c + k is linear in the center c. Each pass refits without the worst quarter of the points.
    design, squares = np.column_stack([2 * points_mm, np.ones(len(points_mm))]), np.square(points_mm).sum(axis=1)
    inliers = np.ones(len(points_mm), bool)
    for _ in range(4):
        center_mm = np.linalg.lstsq(design[inliers], squares[inliers])[0][:2]
        distances_mm = np.linalg.norm(points_mm - center_mm, axis=1)
        radius_mm = np.median(distances_mm)
        errors_mm = np.abs(distances_mm - radius_mm)
        inliers = errors_mm <= np.quantile(errors_mm, 0.75)
    is_circle = np.median(errors_mm) <= _MAX_FIT_ERROR_PX * max(pixel_spacing_mm)
    if not (is_circle and _RADIUS_RANGE_MM[0] <= radius_mm <= _RADIUS_RANGE_MM[1]):
        return mask
    rows_mm, columns_mm = (np.arange(hu.shape[axis]) * pixel_spacing_mm[axis] - center_mm[axis] for axis in (0, 1))
    return rows_mm[:, None] ** 2 + columns_mm**2 > (radius_mm - RIM_WIDTH_MM) ** 2


def _find_fill_boundary(hu: np.ndarray) -> np.ndarray:
    """Return the (row, column) at which the fill value ends, for each row that starts or ends with it."""
    fill_hu = hu[[0, 0, -1, -1], [0, -1, 0, -1]].min()
    if fill_hu > AIR_HU:
        return np.empty((0, 2))
    is_fill = hu == fill_hu
    left, right = is_fill.argmin(axis=1), is_fill[:, ::-1].argmin(axis=1)
    rows = np.arange(len(hu))
    # Air that is clipped at the fill value gives short runs by chance.
    return np.concatenate(
        [np.column_stack([rows, left - 0.5])[left > 3], np.column_stack([rows, hu.shape[1] - right - 0.5])[right > 3]]
    )
