"""Attenuation and water-equivalent paths, with extrapolation of a body that the field of view truncates."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from monaict.simulation.geometry import FanBeam
from monaict.simulation.projector import project
from monaict.utils.constants import AIR_HU
from monaict.utils.errors import MonaictError

TISSUE_DENSITY = 0.5
_LUNG_DENSITY = 0.08
_MAX_DEPTH_MM = 70.0
_DEPTH_PER_ARC = 0.6
_DIRECTION_COUNT, _COARSE_SIZE = 360, 96


def compute_density(hu: np.ndarray, padding: np.ndarray | None = None) -> np.ndarray:
    """Attenuation relative to water, as float32. Padding, and anything below air, is air."""
    values = np.asarray(hu, np.float32)
    if not np.isfinite(values).all():
        raise MonaictError("hu contains values that are not finite; replace them with air (-1000 HU).")
    relative = np.maximum(1 - values / np.float32(AIR_HU), 0)
    return relative if padding is None else np.where(padding, np.float32(0), relative)


def compute_water_paths_mm(densities: np.ndarray, geometry: FanBeam) -> np.ndarray:
    """Water-equivalent paths (slices, views, detectors) through the whole body, including its truncated parts.

    Otherwise shoulders and zoomed hearts would be too thin, and get too little noise.
    """
    paths_mm = project(densities, geometry)
    width_mm = min(geometry.size * geometry.pixel_spacing_mm + 2 * _MAX_DEPTH_MM, 1.4 * geometry.source_distance_mm)
    coarse = replace(geometry, shape=(_COARSE_SIZE, _COARSE_SIZE), pixel_spacing_mm=width_mm / _COARSE_SIZE)
    extrapolated = np.stack([_extrapolate_body(image, geometry, coarse) for image in densities])
    if extrapolated.any():
        paths_mm += project(extrapolated, coarse)
    return paths_mm


def _extrapolate_body(image: np.ndarray, geometry: FanBeam, coarse: FanBeam) -> np.ndarray:
    """Return a cap of tissue on each arc of the field edge that truncates the body. Longer arcs get deeper caps."""
    angles = np.linspace(-np.pi, np.pi, _DIRECTION_COUNT, endpoint=False)
    y, x = geometry.get_pixel_centres_mm()
    half_height_mm, half_width_mm = (n * geometry.pixel_spacing_mm / 2 for n in geometry.shape)
    edge_mm = 1 / np.maximum(np.abs(np.sin(angles)) / half_height_mm, np.abs(np.cos(angles)) / half_width_mm)
    circle_mm = max(half_height_mm, half_width_mm)
    if np.count_nonzero(image[np.hypot(y, x) > 1.02 * circle_mm] > TISSUE_DENSITY) < image.size / 5000:
        # The corners are empty, so the field of view may be circular.
        edge_mm = np.minimum(edge_mm, circle_mm)
    radii = edge_mm / geometry.pixel_spacing_mm - np.arange(3, 7)[:, None]
    centre_row, centre_column = (np.array(geometry.shape) - 1) / 2
    edge_coordinates = [centre_row + radii * np.sin(angles), centre_column + radii * np.cos(angles)]
    edge_density = ndimage.uniform_filter1d(
        ndimage.map_coordinates(image, edge_coordinates, order=0).mean(axis=0), 3, mode="wrap"
    )
    is_truncated = edge_density > _LUNG_DENSITY
    arc_distance = np.full(_DIRECTION_COUNT, np.inf)
    if not is_truncated.all():
        arc_distance = ndimage.distance_transform_edt(np.tile(is_truncated, 3))[_DIRECTION_COUNT : 2 * _DIRECTION_COUNT]
    depth_mm = np.minimum(_DEPTH_PER_ARC * arc_distance * edge_mm * 2 * np.pi / _DIRECTION_COUNT, _MAX_DEPTH_MM)
    # Lung at the edge has a chest wall beyond it.
    fill_density = np.clip(edge_density, TISSUE_DENSITY, 1) * is_truncated
    y, x = coarse.get_pixel_centres_mm()
    edge, depth, fill = (
        np.interp(np.arctan2(y, x), angles, v, period=2 * np.pi) for v in (edge_mm, depth_mm, fill_density)
    )
    outside_distance_mm, pixel_mm = np.hypot(y, x) - edge, coarse.pixel_spacing_mm
    return fill * (
        np.clip(outside_distance_mm / pixel_mm + 0.5, 0, 1)
        - np.clip((outside_distance_mm - depth) / pixel_mm + 0.5, 0, 1)
    )
