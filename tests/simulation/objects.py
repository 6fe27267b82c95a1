"""Objects whose projections are known, and measures of noise that are independent of the simulator."""

import numpy as np
from scipy import ndimage


def create_ellipse(geometry, half_axes_mm, centre_mm=(0.0, 0.0), angle=0.0):
    """The fraction of each pixel inside an ellipse with this (x, y) centre, whose first axis is rotated by `angle`."""
    y, x = geometry.get_pixel_centres_mm()
    steps = (np.arange(4) - 1.5) / 4 * geometry.pixel_spacing_mm
    points = [
        (x + dx - centre_mm[0] + 1j * (y + dy - centre_mm[1])) * np.exp(-1j * angle) for dx in steps for dy in steps
    ]
    return np.mean([np.hypot(z.real / half_axes_mm[0], z.imag / half_axes_mm[1]) < 1 for z in points], axis=0)


def get_ray_ends_mm(geometry):
    """Sources and detector elements as x + iy, (views, detectors), built from the documented layout alone."""
    rotation = np.exp(2j * np.pi * (np.arange(geometry.views) + 0.5) / geometry.views)[:, None]
    along_mm = (np.arange(geometry.detectors) - (geometry.detectors - 1) / 2) * geometry.detector_spacing_mm
    return np.broadcast_arrays(
        -1j * geometry.source_distance_mm * rotation, (along_mm + 1j * geometry.detector_distance_mm) * rotation
    )


def compute_ellipse_chords_mm(geometry, half_axes_mm, centre_mm=(0.0, 0.0), angle=0.0):
    """Exact line integrals: map the ellipse to the unit circle, and scale its chords back."""
    source, detector = get_ray_ends_mm(geometry)
    rotated = ((end - complex(*centre_mm)) * np.exp(-1j * angle) for end in (source, detector))
    start, end = (z.real / half_axes_mm[0] + 1j * z.imag / half_axes_mm[1] for z in rotated)
    distance = (start.conj() * (end - start)).imag / abs(end - start)
    return 2 * np.sqrt(np.maximum(1 - distance**2, 0)) * abs(detector - source) / abs(end - start)


def create_water_ellipse(geometry, half_axes_mm, slices=1):
    """A water ellipse in air, in HU."""
    return np.stack([1000 * create_ellipse(geometry, half_axes_mm) - 1000] * slices).astype(np.float32)


def measure_mean_frequency(noise, pixel_spacing_mm=1.0):
    """The centre of mass of the radial spectrum of whole square fields."""
    from monaict.evaluation.nps import compute_noise_spectrum

    return compute_noise_spectrum(noise, (pixel_spacing_mm, pixel_spacing_mm)).mean_frequency_per_mm


def measure_streaks(noise, scale=12):
    """The structure tensor as complex numbers: the anisotropy of the noise, at twice the angle of its gradient."""
    dy, dx = (ndimage.gaussian_filter(noise, 1.0, order=order, axes=(-2, -1)) for order in ((1, 0), (0, 1)))
    power, doubled = (ndimage.gaussian_filter(x, scale, axes=(-2, -1)) for x in (dx**2 + dy**2, (dx + 1j * dy) ** 2))
    return doubled / np.maximum(power, 1e-12)
