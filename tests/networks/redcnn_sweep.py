"""One case of the sweep for invented and erased structure, which the benchmark and the tests share."""

import functools

import numpy as np
from scipy import ndimage, stats

from monaict.simulation import KERNELS, FanBeam, Kernel, NoiseSimulator, Protocol
from monaict.simulation.spectral.vmi import compute_noise_free_fbp

SWEEP_KERNELS = {
    "iterative": Kernel(0.2, 1.2),
    **{name: KERNELS[name] for name in ("soft", "standard", "sharp", "lung")},
}
PIXEL_SPACINGS_MM = (0.1, 0.2, 0.4, 0.7, 1.0)
NOISE_SDS_HU = (2, 8, 30, 120, 500)
SIZE, MARGIN, PEAK_OVER_SD = 256, 32, 8
INTERIOR = np.s_[..., MARGIN:-MARGIN, MARGIN:-MARGIN]


@functools.cache
def simulate_case(kernel_name, pixel_spacing_mm, slice_count):
    """Return noise fields of unit SD, and images of objects with a peak of 1 by name."""
    geometry, kernel = FanBeam.clinical((SIZE, SIZE), pixel_spacing_mm, views=480), SWEEP_KERNELS[kernel_name]
    # Air around the field and no bowtie make the noise stationary, as a kurtosis needs.
    simulator = NoiseSimulator(np.full((slice_count, SIZE, SIZE), -1000, np.float32), geometry)
    noise = simulator.draw(Protocol(geometry=geometry, kernel=kernel), 0)
    rows, columns = (np.indices((SIZE, SIZE)) + 32) % 64 - 32
    shapes = {
        "point": np.hypot(rows, columns) < 1.1,
        "line": (np.abs(rows - 0.3 * columns) < 0.6) & (np.abs(columns) < 12),
        "disc": np.hypot(rows, columns) < 5,
    }
    blurred = {name: compute_noise_free_fbp(shape, geometry, kernel) for name, shape in shapes.items()}
    return noise / noise[INTERIOR].std(), {name: image / image[INTERIOR].max() for name, image in blurred.items()}


def compute_excess_kurtosis(images):
    return float(stats.kurtosis((images - ndimage.gaussian_filter(images, 8, axes=(1, 2)))[INTERIOR], axis=None))


def measure_case(denoise, kernel_name, pixel_spacing_mm, noise_sd_hu, slice_count=8):
    noise, objects = simulate_case(kernel_name, pixel_spacing_mm, slice_count)
    water = 50 + noise_sd_hu * noise
    denoised = denoise(water)
    result = {"kurtosis": compute_excess_kurtosis(denoised), "noise": float(denoised[INTERIOR].std()) / noise_sd_hu}
    for name, image in objects.items():
        signal = PEAK_OVER_SD * noise_sd_hu * image
        response = (denoise(water[:2] + signal) - denoised[:2]).mean(axis=0)
        result[name] = float(np.vdot(response[INTERIOR], signal[INTERIOR]) / np.square(signal[INTERIOR]).sum())
    return result
