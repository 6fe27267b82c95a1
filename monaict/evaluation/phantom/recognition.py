"""Distinguish a phantom from a patient, by features that only a manufactured object has."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.measure import find_contours

from monaict.evaluation.phantom.discs import Circle, find_candidates, fit_disc
from monaict.evaluation.phantom.pyramid import MIN_SOLID_HU, bin_image, build_pyramid

_MIN_INTERIOR_MM2, _EDGE_MARGIN_MM = 1500.0, 6.0
_MATERIAL_RANGE_HU, _BONE_ABOVE_MATERIAL_HU = 30.0, 250.0
_MIN_MATERIAL_FRACTION, _SINGLE_MATERIAL_FRACTION, _MAX_BONE_FRACTION = 0.2, 0.7, 0.05
_OUTLINE_TOLERANCE_MM, _MIN_OUTLINE_FRACTION, _SEMI_AXIS_RANGE_MM = 0.3, 0.6, (30.0, 230.0)
_MIN_ROD_COUNT, _MIN_ROD_RADIUS_MM = 4, 4.0
_TRIAL_COUNT, _MAX_POINT_COUNT, _SECTOR_COUNT = 300, 1000, 72


class Evidence(NamedTuple):
    """Features of one slice.

    Attributes:
        material_fraction: the largest fraction of the object that lies within 30 HU.
        bone_fraction: the fraction that is much denser than that material, as a skull is.
        outline_fraction: the fraction of an exact circle or ellipse that the object's surface follows.
    """

    material_fraction: float
    bone_fraction: float
    outline_fraction: float


def shows_phantom(image: np.ndarray, pixel_mm: float) -> bool | None:
    """Return whether `image` shows a phantom, or None if it holds no solid object to judge."""
    if (evidence := measure_evidence(image, pixel_mm)) is None:
        return None
    if evidence.material_fraction < _MIN_MATERIAL_FRACTION:
        return False
    if evidence.outline_fraction >= _MIN_OUTLINE_FRACTION:
        return True
    if evidence.material_fraction >= _SINGLE_MATERIAL_FRACTION and evidence.bone_fraction <= _MAX_BONE_FRACTION:
        return True
    return _count_equal_rods(image, pixel_mm) >= _MIN_ROD_COUNT


def measure_evidence(image: np.ndarray, pixel_mm: float) -> Evidence | None:
    factor = max(round(1 / pixel_mm), 1)
    if min(image.shape) * pixel_mm < math.sqrt(_MIN_INTERIOR_MM2):
        return None
    image, pixel_mm = bin_image(np.asarray(image, np.float32), factor), factor * pixel_mm
    blurred = ndimage.gaussian_filter(image, 2 / pixel_mm)
    solid = blurred > MIN_SOLID_HU
    values = np.sort(blurred[ndimage.minimum_filter(solid, 2 * round(_EDGE_MARGIN_MM / pixel_mm) + 1)])
    if len(values) * pixel_mm**2 < _MIN_INTERIOR_MM2:
        return None
    counts = np.searchsorted(values, values + _MATERIAL_RANGE_HU) - np.arange(len(values))
    bone_fraction = np.mean(blurred[solid] > values[counts.argmax()] + _BONE_ABOVE_MATERIAL_HU)
    outline_fraction = _measure_elliptical_fraction(_trace_surface(image, solid, pixel_mm))
    return Evidence(float(counts.max() / len(values)), float(bone_fraction), outline_fraction)


def _trace_surface(image: np.ndarray, solid: np.ndarray, pixel_mm: float) -> np.ndarray:
    """Return points in mm on the surfaces of thick objects, without the couch and the edge of the field of view."""
    points = np.concatenate([np.empty((0, 2)), *find_contours(ndimage.gaussian_filter(image, 1), MIN_SOLID_HU)])
    solid_fraction = ndimage.uniform_filter(solid.astype(np.float32), round(20 / pixel_mm))
    is_thick = solid_fraction[*np.rint(points).astype(int).T] > 0.35
    points -= (np.array(image.shape) - 1) / 2
    points = points[is_thick & (np.hypot(*points.T) < 0.49 * max(image.shape))]
    return points[:: len(points) // _MAX_POINT_COUNT + 1] * pixel_mm


def _measure_elliptical_fraction(points_mm: np.ndarray) -> float:
    """Fit circles and ellipses by random sample consensus, and return the largest angular fraction with inliers."""
    if len(points_mm) < _SECTOR_COUNT:
        return 0.0
    scale_mm, rng = 100.0, np.random.default_rng(0)
    y, x = points_mm.T / scale_mm
    terms = np.column_stack([x * x, x * y, y * y, x, y, np.ones_like(x)])

    def find_inliers(conics: np.ndarray) -> np.ndarray:
        a, b, c, d, e, _ = conics.T[..., None]
        gradient = np.hypot(2 * a * x + b * y + d, b * x + 2 * c * y + e)
        return np.abs(conics @ terms.T) < gradient * _OUTLINE_TOLERANCE_MM / scale_mm

    fractions = [0.0]
    circle_basis = np.array([[1, 0, 1, 0, 0, 0], *np.eye(6)[3:]])
    for basis in (circle_basis, np.eye(6)):
        design = terms @ basis.T
        samples = design[rng.integers(len(design), size=(_TRIAL_COUNT, len(basis) - 1))]
        trials = find_inliers(np.linalg.svd(samples)[2][:, -1] @ basis)
        inliers = trials[trials.sum(axis=1).argmax()]
        for _ in range(4):
            conic = np.linalg.eigh(design[inliers].T @ design[inliers])[1][:, 0] @ basis
            inliers = find_inliers(conic[None])[0]
        quadratic = np.array([[conic[0], conic[1] / 2], [conic[1] / 2, conic[2]]])
        if np.linalg.det(quadratic) <= 1e-9:
            continue
        center = np.linalg.solve(quadratic, -conic[3:5] / 2)
        squared_axes_mm = (center @ quadratic @ center - conic[5]) / np.linalg.eigvalsh(quadratic) * scale_mm**2
        if _SEMI_AXIS_RANGE_MM[0] ** 2 <= squared_axes_mm.min() <= squared_axes_mm.max() <= _SEMI_AXIS_RANGE_MM[1] ** 2:
            angles = np.arctan2(y[inliers] - center[1], x[inliers] - center[0])
            counts, _ = np.histogram(angles, _SECTOR_COUNT, (-np.pi, np.pi))
            # A surface that merely crosses the ellipse leaves few points in a sector.
            fractions.append(float(np.minimum(counts / max(np.quantile(counts, 0.8), 1), 1).mean()))
    return max(fractions)


def _count_equal_rods(image: np.ndarray, pixel_mm: float) -> int:
    """Return the size of the largest set of discs whose diameters agree within 4%."""
    levels, circles = build_pyramid(image, pixel_mm), list[Circle]()
    for candidate in find_candidates(levels):
        is_new = candidate.radius_mm >= _MIN_ROD_RADIUS_MM and not any(map(candidate.coincides_with, circles))
        if is_new and (disc := fit_disc(levels, candidate)):
            circles.append(disc.circle)
    radii_mm = np.array([circle.radius_mm for circle in circles])
    return int((np.abs(radii_mm[:, None] / radii_mm - 1) < 0.04).sum(axis=1).max(initial=0))
