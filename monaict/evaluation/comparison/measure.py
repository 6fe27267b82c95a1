"""Measure one slice of a denoised series against its original and its reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monaict.evaluation.comparison.fidelity import Fidelity, measure_fidelity
from monaict.evaluation.comparison.rois import SQUARE_PX, Roi, find_uniform_squares
from monaict.evaluation.image_metrics import Window, compute_region_metrics
from monaict.evaluation.nps import compute_noise_spectrum, cut_squares
from monaict.io.scan_field import find_scan_field_rim
from monaict.utils.constants import AIR_HU

WITHOUT_RIM, WHOLE_IMAGE, WITHOUT_PADDING = "without rim", "whole image", "without padding"
STAGES = ("before", "after")
_MIN_NOISE_ROI_RADIUS_PX = 0.8 * SQUARE_PX


class SliceImages(NamedTuple):
    """One slice (rows, columns) in HU as stored, and the original's padding mask."""

    original: np.ndarray
    denoised: np.ndarray
    reference: np.ndarray | None
    padding: np.ndarray


class SliceScores(NamedTuple):
    """`values` maps (window, region) to (stages, metrics). `redundant_regions` equal the whole image in this slice."""

    values: dict[tuple[str, str], np.ndarray]
    redundant_regions: frozenset[str] = frozenset()


@dataclass(frozen=True)
class SliceResult:
    """The measurements on one slice.

    Attributes:
        number: counts from 1.
        square_corners: the top left corners of the uniform squares.
        noise_power: their NPS (images, size, size) before and after denoising, followed by the reference's if it has
            noise to measure. None if there are no squares.
        roi_statistics: for each ROI on this slice, (stages, 2): the mean and SD in HU.
    """

    number: int
    fidelity: Fidelity
    square_corners: np.ndarray
    noise_power: np.ndarray | None
    roi_statistics: dict[str, np.ndarray]
    scores: SliceScores


def compare_slice(
    number: int,
    images: SliceImages,
    *,
    pixel_spacing_mm: tuple[float, float],
    windows: Mapping[str, Window],
    rois: Sequence[Roi] = (),
    reference_is_truth: bool = False,
) -> SliceResult:
    """`reference_is_truth` marks a reference without noise, whose tissue texture must not be measured as noise."""
    padding, valid = images.padding, ~images.padding
    roi_masks = {roi.name: mask for roi in rois if (mask := roi.create_mask(padding.shape, number) & valid).any()}
    stages = np.where(padding, np.float32(AIR_HU), np.stack([images.original, images.denoised]))
    noise_masks = [roi.create_mask(padding.shape, number) for roi in rois if roi.radius_px >= _MIN_NOISE_ROI_RADIUS_PX]
    allowed = valid & (np.any(noise_masks, axis=0) if noise_masks else True)
    scores, corners, noise_images = SliceScores({}), np.empty((0, 2), int), list(stages)
    if images.reference is not None:
        rim = find_scan_field_rim(images.original, pixel_spacing_mm)
        regions = {WITHOUT_RIM: ~rim, WHOLE_IMAGE: np.ones_like(valid), WITHOUT_PADDING: valid}
        redundant_regions = frozenset(name for name in (WITHOUT_RIM, WITHOUT_PADDING) if regions[name].all())
        regions |= {f"ROI {name}": mask for name, mask in roi_masks.items()}
        scores = SliceScores(
            _score_regions((images.original, images.denoised), images.reference, windows, regions), redundant_regions
        )
        if not reference_is_truth:
            # Strong noise hides anatomy in the original, so the squares are selected in the reference.
            corners = find_uniform_squares(images.reference, allowed & ~rim)
            noise_images += [images.reference] if len(corners) else []
    if not len(corners):
        corners = find_uniform_squares(stages[0], allowed)
    spectra = [
        compute_noise_spectrum(cut_squares(hu, corners, SQUARE_PX), pixel_spacing_mm).power
        for hu in noise_images
        if len(corners)
    ]
    return SliceResult(
        number,
        measure_fidelity(stages[0], stages[1], valid),
        corners,
        np.array(spectra, np.float32) if spectra else None,
        {
            name: np.stack([stages[:, mask].mean(axis=1), stages[:, mask].std(axis=1)], 1)
            for name, mask in roi_masks.items()
        },
        scores,
    )


def _score_regions(
    stages: Sequence[np.ndarray], reference: np.ndarray, windows: Mapping[str, Window], regions: dict[str, np.ndarray]
) -> dict[tuple[str, str], np.ndarray]:
    scores: dict[tuple[str, str], np.ndarray] = {}
    for name, window in windows.items():
        by_stage = [compute_region_metrics(hu, reference, window, list(regions.values())) for hu in stages]
        scores |= {(name, region): values for region, values in zip(regions, np.stack(by_stage, axis=1), strict=True)}
    return scores
