"""Measure a phantom's inserts and uniform regions. The ROIs are placed in the original, and reused after denoising."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monaict.evaluation.checks import Estimate
from monaict.evaluation.kurtosis import Kurtosis, compute_tile_kurtosis
from monaict.evaluation.nps import NoiseSpectrum, compute_noise_spectrum, cut_squares
from monaict.evaluation.observer import compute_npwe_d_prime
from monaict.evaluation.phantom.inserts import Insert, find_inserts
from monaict.evaluation.phantom.regions import UniformRegion, find_uniform_regions
from monaict.evaluation.phantom.volume import Volume
from monaict.evaluation.ttf import TransferFunction, compute_ttf

BEFORE, AFTER = "before", "after"
ROI_RADIUS_FRACTION = 0.6
MIN_TTF_TOTAL_CNR, MIN_TTF_DIAMETER_MM = 15.0, 4.5
_TTF_HALF_WIDTH_RANGE_MM = (4.0, 6.0)
_BACKGROUND_GAP_MM, _BACKGROUND_WIDTH_MM = 2.0, 5.0
# The area over which CT noise is correlated. It errs high, because a ramp spectrum averages out faster than this.
_NOISE_CORRELATION_MM2 = 2.0
_MIN_NOISE_SD_HU = 0.2


@dataclass(frozen=True)
class RegionValues:
    mean_hu: float
    spectrum: NoiseSpectrum


@dataclass(frozen=True)
class RegionResult:
    """`stages` maps `BEFORE` and, for a denoised scan, `AFTER` to the values."""

    name: str
    region: UniformRegion
    stages: dict[str, RegionValues]
    shift_hu: Estimate | None
    kurtosis: Kurtosis | None


@dataclass(frozen=True)
class InsertValues:
    """`noise_sd_hu` is that of the background in single slices. Values that could not be measured are NaN or None."""

    mean_hu: float
    background_hu: float
    noise_sd_hu: float
    ttf: TransferFunction | None
    d_prime: float

    @property
    def contrast_hu(self) -> float:
        return self.mean_hu - self.background_hu

    @property
    def cnr(self) -> float:
        return abs(self.contrast_hu) / self.noise_sd_hu if self.noise_sd_hu else math.nan

    def find_ttf_frequency(self, level: float) -> float:
        return self.ttf.find_frequency(level) if self.ttf else math.nan


@dataclass(frozen=True)
class InsertResult:
    """The values of one insert.

    Attributes:
        total_cnr: the original's CNR in the mean of the insert's slices, which sets the precision of the TTF.
        standard_error_hu: of the original's CT number.
        no_ttf_reason: why the insert has no TTF, or "".
        noise_region: the name of the uniform region whose NPS gave d', or "".
    """

    name: str
    insert: Insert
    roi_radius_mm: float
    stages: dict[str, InsertValues]
    total_cnr: float
    standard_error_hu: float
    shift_hu: Estimate | None
    no_ttf_reason: str
    noise_region: str


@dataclass(frozen=True)
class PhantomResult:
    inserts: list[InsertResult]
    regions: list[RegionResult]


def measure_phantom(
    volume: Volume,
    denoised: np.ndarray | None = None,
    *,
    task_diameter_mm: float = 5.0,
    advance: Callable[[], None] = lambda: None,
) -> PhantomResult:
    """Find and measure the inserts and uniform regions of `volume`, and the same ROIs in `denoised`."""
    images = {BEFORE: volume.hu} | ({} if denoised is None else {AFTER: denoised})
    inserts = find_inserts(volume, advance)
    regions = [
        _measure_region(f"U{number}", region, images, volume.pixel_mm)
        for number, region in enumerate(find_uniform_regions(volume, inserts, advance), 1)
    ]
    # A noise-free image, such as a digital phantom, has no NPS.
    regions = [region for region in regions if region.stages[BEFORE].spectrum.noise_sd_hu >= _MIN_NOISE_SD_HU]
    insert_results = [
        _measure_insert(str(number), insert, volume, images, _select_nearest(regions, insert), task_diameter_mm)
        for number, insert in enumerate(inserts, 1)
    ]
    return PhantomResult(insert_results, regions)


def _measure_region(
    name: str, region: UniformRegion, images: Mapping[str, np.ndarray], pixel_mm: float
) -> RegionResult:
    squares = {
        stage: np.concatenate([cut_squares(hu[i], corners, region.size_px) for i, corners in region.corners.items()])
        for stage, hu in images.items()
    }
    stages = {
        stage: RegionValues(float(rois.mean(dtype=np.float64)), compute_noise_spectrum(rois, (pixel_mm, pixel_mm)))
        for stage, rois in squares.items()
    }
    if AFTER not in images or stages[BEFORE].spectrum.noise_sd_hu < _MIN_NOISE_SD_HU:
        return RegionResult(name, region, stages, None, None)
    shift_hu = Estimate.from_samples((squares[AFTER] - squares[BEFORE]).mean(axis=(1, 2)))
    # Each square is passed as an image of its own, so that no edge outside it enters the background estimate.
    corners = [np.zeros((1, 2), int)] * region.square_count
    kurtosis = compute_tile_kurtosis(squares[BEFORE], squares[AFTER], corners, region.size_px)
    return RegionResult(name, region, stages, shift_hu, kurtosis)


def _select_nearest(regions: Sequence[RegionResult], insert: Insert) -> RegionResult | None:
    middle = insert.slices[len(insert.slices) // 2]
    return min(regions, key=lambda result: min(abs(index - middle) for index in result.region.corners), default=None)


def _measure_insert(
    name: str,
    insert: Insert,
    volume: Volume,
    images: Mapping[str, np.ndarray],
    region: RegionResult | None,
    task_diameter_mm: float,
) -> InsertResult:
    disc, slices, radius_mm = insert.disc, insert.slices, insert.disc.circle.radius_mm
    inner_mm = radius_mm + max(_BACKGROUND_GAP_MM, 3 * disc.blur_mm)
    window, distance_mm = volume.locate_window(disc.circle[:2], inner_mm + _BACKGROUND_WIDTH_MM)
    crops = {stage: np.asarray(hu[slices.start : slices.stop, *window], np.float64) for stage, hu in images.items()}
    roi_radius_mm = max(ROI_RADIUS_FRACTION * radius_mm, 0.75 * volume.pixel_mm)
    roi, surroundings = distance_mm <= roi_radius_mm, distance_mm > inner_mm
    annulus = surroundings & (distance_mm <= inner_mm + _BACKGROUND_WIDTH_MM)
    neighbors = surroundings & _find_outliers(crops[BEFORE].mean(axis=0), annulus, volume.pixel_mm)
    background = annulus & ~neighbors if (annulus & ~neighbors).sum() > 0.2 * annulus.sum() else annulus

    mean_image = crops[BEFORE].mean(axis=0)
    contrast_hu = mean_image[roi].mean() - mean_image[background].mean()
    total_cnr = float(abs(contrast_hu) / max(mean_image[background].std(), 1e-3))
    no_ttf_reason = _find_ttf_obstacle(insert, total_cnr)
    stages = {}
    for stage, crop in crops.items():
        mean_hu, background_hu = float(crop[:, roi].mean()), float(crop[:, background].mean())
        ttf, d_prime = None, math.nan
        if not no_ttf_reason:
            image = _align_slices(crop, insert, volume.pixel_mm).mean(axis=0)
            image[neighbors] = background_hu
            # The few pixels at the centre would otherwise give a small insert's edge profile a noisy end.
            core = distance_mm <= max(0.3 * radius_mm, volume.pixel_mm)
            image[core] = image[core].mean()
            row_px, column_px = np.divide(disc.circle[:2], volume.pixel_mm) - [axis.start for axis in window]
            ttf = compute_ttf(
                image,
                center_px=(row_px, column_px),
                radius_px=radius_mm / volume.pixel_mm,
                pixel_spacing_mm=volume.pixel_mm,
                half_width_px=float(np.clip(radius_mm, *_TTF_HALF_WIDTH_RANGE_MM)) / volume.pixel_mm,
            )
        if ttf and region and region.stages[stage].spectrum.noise_sd_hu > 0:
            d_prime = compute_npwe_d_prime(
                region.stages[stage].spectrum, ttf, diameter_mm=task_diameter_mm, contrast_hu=mean_hu - background_hu
            )
        noise_sd_hu = float(np.sqrt(crop[:, background].var(axis=1, ddof=1).mean()))
        stages[stage] = InsertValues(mean_hu, background_hu, noise_sd_hu, ttf, d_prime)

    sample_count = max(int(roi.sum()) * min(volume.pixel_mm**2 / _NOISE_CORRELATION_MM2, 1.0), 1.0)
    shift_hu = None
    if AFTER in crops:
        difference = crops[AFTER].mean(axis=0) - mean_image
        shift_hu = Estimate(float(difference[roi].mean()), float(difference[background].std() / sample_count**0.5))
    standard_error_hu = float(mean_image[background].std() / sample_count**0.5)
    noise_region = region.name if region and not no_ttf_reason else ""
    return InsertResult(
        name, insert, roi_radius_mm, stages, total_cnr, standard_error_hu, shift_hu, no_ttf_reason, noise_region
    )


def _find_outliers(image: np.ndarray, annulus: np.ndarray, pixel_mm: float) -> np.ndarray:
    """Return the mask of pixels in or near anything that differs from the main material of `annulus`."""
    blurred = ndimage.gaussian_filter(image, 0.5 / pixel_mm)
    deviation = np.abs(blurred - np.median(blurred[annulus]))
    outliers = deviation > max(4 * 1.4826 * np.median(deviation[annulus]), 0.5)
    return ndimage.binary_dilation(outliers, iterations=max(round(0.7 / pixel_mm), 1))


def _find_ttf_obstacle(insert: Insert, total_cnr: float) -> str:
    if insert.disc.rim_hu:
        return "air gap or wall"
    if 2 * insert.disc.circle.radius_mm < MIN_TTF_DIAMETER_MM:
        return "too small"
    return "CNR too low" if total_cnr < MIN_TTF_TOTAL_CNR else ""


def _align_slices(crop: np.ndarray, insert: Insert, pixel_mm: float) -> np.ndarray:
    """Undo the drift of a tilted rod, which would blur its edge in the mean of the slices."""
    if not any(insert.drift_mm):
        return crop
    shifts_px = np.outer((len(crop) - 1) / 2 - np.arange(len(crop)), insert.drift_mm) / pixel_mm
    return np.array(
        [ndimage.shift(x, shift, order=5, mode="nearest") for x, shift in zip(crop, shifts_px, strict=True)]
    )
