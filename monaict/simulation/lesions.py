"""Noise-free lesions as a scanner shows them, for training inserts and test phantoms."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.special import ndtr

_BLUR_EXTENT = 4.0
_SUBPIXEL_COUNT = 5
_FWHM_PER_SD = math.sqrt(8 * math.log(2))

Region = tuple[slice, slice]


def paint_ellipse(
    shape: Sequence[int],
    centre_px: Sequence[float] | np.ndarray,
    radius_px: float,
    *,
    blur_px: float,
    aspect_ratio: float = 1.0,
    angle_rad: float = 0.0,
) -> tuple[Region, np.ndarray]:
    """Return the region of a (rows, columns) image that an ellipse touches, and its coverage there, from 0 to 1.

    Args:
        centre_px: (row, column).
        radius_px: the minor semi-axis. The major one is `aspect_ratio` times as long, at `angle_rad` from the rows.
        blur_px: the SD of the Gaussian that blurs the edge. The profile is exact for a radius well above it.
    """
    major_px = radius_px * aspect_ratio
    extent_px = major_px + _BLUR_EXTENT * blur_px
    rows, columns = (
        slice(min(max(math.ceil(centre - extent_px), 0), length), min(max(int(centre + extent_px) + 1, 0), length))
        for centre, length in zip(centre_px, shape, strict=True)
    )
    y = np.arange(rows.start, rows.stop, dtype=np.float32)[:, None] - float(centre_px[0])
    x = np.arange(columns.start, columns.stop, dtype=np.float32) - float(centre_px[1])
    if aspect_ratio == 1:
        depth_px = radius_px - np.sqrt(x * x + y * y)
    else:
        cos, sin = math.cos(angle_rad), math.sin(angle_rad)
        u2 = np.square((x * cos + y * sin) / major_px)
        v2 = np.square((y * cos - x * sin) / radius_px) + 1e-12
        relative_radius = np.sqrt(u2 + v2)
        # The distance to the edge, to first order: the level set's value over its gradient.
        depth_px = (1 - relative_radius) * relative_radius / np.sqrt(u2 / major_px**2 + v2 / radius_px**2)
    return (rows, columns), ndtr(depth_px / blur_px)


def paint_sphere(
    size: int,
    diameter_mm: float,
    *,
    pixel_spacing_mm: float,
    blur_mm: float,
    slice_thickness_mm: float = 0.0,
    slice_offset_mm: float = 0.0,
) -> np.ndarray:
    """Return a (size, size) slice through a sphere of unit contrast, centred in the image.

    Args:
        blur_mm: the SD of the in-plane Gaussian point-spread function.
        slice_thickness_mm: the FWHM of the Gaussian slice sensitivity profile. With 0, the slice is a plane.
        slice_offset_mm: the distance from the sphere's centre to the slice's.
    """
    subpixel_mm = pixel_spacing_mm / _SUBPIXEL_COUNT
    offsets_mm = (np.arange(size * _SUBPIXEL_COUNT) - (size * _SUBPIXEL_COUNT - 1) / 2) * subpixel_mm
    half_chord_mm = np.sqrt(np.maximum((diameter_mm / 2) ** 2 - offsets_mm[:, None] ** 2 - offsets_mm**2, 0))
    profile_sd_mm = max(slice_thickness_mm / _FWHM_PER_SD, 1e-6)
    top, bottom = (ndtr((sign * half_chord_mm - slice_offset_mm) / profile_sd_mm) for sign in (1, -1))
    blurred = ndimage.gaussian_filter(top - bottom, blur_mm / subpixel_mm, mode="constant")
    pixel_centres = slice(_SUBPIXEL_COUNT // 2, None, _SUBPIXEL_COUNT)
    return blurred[pixel_centres, pixel_centres].astype(np.float32)
