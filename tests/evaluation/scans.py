"""Noisy scans with a known truth, and denoisers with known faults."""

from functools import cache

import numpy as np
from scipy import ndimage

from monaict import simulation
from monaict.evaluation.comparison.measure import SliceImages, compare_slice
from monaict.evaluation.comparison.summary import measure_sample_kurtosis, summarize_series
from monaict.evaluation.comparison.verdict import check_series
from monaict.evaluation.image_metrics import WINDOWS
from monaict.simulation.phantoms import body_phantom

LESION_CENTERS = ((100, 70), (70, 40), (130, 180))


@cache
def create_liver_scan(noise_sd_hu=20, kernel="standard"):
    """(noisy, truth) in whole HU: two slices of 256 x 256 with pixels of 0.7 mm."""
    truth = ndimage.gaussian_filter(
        body_phantom(3, slices=2, size=256, region="liver", pixel_spacing_mm=0.7).hu, (0, 0.6, 0.6)
    )
    geometry = simulation.FanBeam.clinical(truth.shape, 0.7)
    protocol = simulation.Protocol.clinical(geometry, kernel=simulation.KERNELS[kernel])
    noise = simulation.simulate_noise(truth, protocol, 0)
    return np.rint(truth + noise * noise_sd_hu / noise.std()), np.rint(truth)


def paint_lesions(shape, contrast_hu=-50, radius_px=4):
    """Round lesions in the first slice."""
    rows, columns = np.ogrid[: shape[1], : shape[2]]
    image = np.zeros(shape, np.float32)
    image[0] = contrast_hu * np.any([np.hypot(rows - r, columns - c) <= radius_px for r, c in LESION_CENTERS], axis=0)
    return image


def blur_slices(hu):
    return ndimage.gaussian_filter(hu, (0, 0.8, 0.8))


def erase_small_lesions(hu):
    """A wide median wherever there is no strong edge, so that edges and means stay as they were."""
    median = ndimage.median_filter(hu, (1, 13, 13))
    is_uniform = ndimage.maximum_filter(median, (1, 9, 9)) - ndimage.minimum_filter(median, (1, 9, 9)) < 30
    return np.where(is_uniform, 0.85 * median + 0.15 * hu, hu)


def summarize_stacks(original, denoised, reference=None, *, padding=None, **options):
    padding, spacing_mm = np.zeros(original.shape[1:], bool) if padding is None else padding, (0.7, 0.7)
    references = [None] * len(original) if reference is None else reference
    slices = [SliceImages(*images, padding) for images in zip(original, denoised, references, strict=True)]
    results = [
        compare_slice(number, images, pixel_spacing_mm=spacing_mm, windows={"default": WINDOWS["default"]}, **options)
        for number, images in enumerate(slices, 1)
    ]
    kurtosis = measure_sample_kurtosis(slices, spacing_mm)
    return summarize_series(results, spacing_mm) | {"kurtosis": kurtosis, "slice_thickness_mm": 3.0}


def get_flagged_topics(*stacks):
    return {check.topic for check in check_series(summarize_stacks(*stacks), "scan") if not check.passed}
