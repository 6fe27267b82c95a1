"""Turn a scan into a noise-free scene with lesion sites, and a source of noise at any dose.

A scan's own noise is one fixed realisation. If it were retained, the full dose would have no ensemble, and observers
would treat that noise as known background at every lower dose. So it is removed, and all the noise is simulated.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from monaict.evaluation.dose_study.lesions import Lesion, render_lesion
from monaict.evaluation.dose_study.sites import TISSUE_RANGE_HU, create_background, find_sites
from monaict.evaluation.dose_study.slice_noise import (
    extract_fine_noise,
    get_slice_spacing_mm,
    measure_slice_correlation,
)
from monaict.io import Series, Slab
from monaict.simulation.noise import NoiseSimulator
from monaict.simulation.noise_model import NoiseModel, select_fit_slices
from monaict.simulation.symmetry import GROUP
from monaict.utils.errors import MonaictError

MIN_SITE_COUNT = 4
_ROI_MARGIN_MM, _MIN_ROI_MARGIN_PX = 5.0, 4
_MIN_SLICE_DISTANCE_MM = 10.0
"""Closer slices show the same anatomy, so their sites would not be independent samples."""

NoiseSource = Callable[[float, int], np.ndarray]
"""(dose, count) to independent noise fields (count, rows, columns). Field i has the same random numbers at any dose."""


@dataclass(frozen=True, kw_only=True)
class SceneSlice:
    """One slice of the scan. `corners` (sites, 2) are the top left (row, column) of its sites."""

    index: int
    original: np.ndarray
    background: np.ndarray
    corners: np.ndarray
    draw_noise: NoiseSource


@dataclass(frozen=True, kw_only=True)
class Scene:
    """Everything that a dose study needs from a scan. A stack is an odd number of slices around the displayed one.

    Attributes:
        signals: each lesion's contrast in a stack, (lesions, stack slices, size, size).
        slice_correlation: the noise correlation at each lag in a stack.
        is_correlation_measured: false if the scan has no adjacent slices, which are then taken as independent.
    """

    slices: Sequence[SceneSlice]
    signals: np.ndarray
    pixel_spacing_mm: float
    slice_spacing_mm: float
    slice_correlation: np.ndarray
    is_correlation_measured: bool = True

    @property
    def roi_size(self) -> int:
        return self.signals.shape[-1]

    @property
    def site_count(self) -> int:
        return sum(len(scene_slice.corners) for scene_slice in self.slices)


def compute_roi_size(lesions: Sequence[Lesion], pixel_spacing_mm: float) -> int:
    """Return the odd side, in pixels, of the square that the observers read."""
    radius_px = max(lesion.diameter_mm for lesion in lesions) / 2 / pixel_spacing_mm
    return 2 * round(radius_px + max(_ROI_MARGIN_MM / pixel_spacing_mm, _MIN_ROI_MARGIN_PX)) + 1


def create_noise_source(slab: Slab, noise_model: NoiseModel, seed: Sequence[int]) -> NoiseSource:
    """Return the source of the whole noise of a one-slice `slab`, at fractions of that slice's measured dose."""
    (protocol,) = noise_model.fit_protocols(slab.filled, padding=slab.padding)
    hu, padding = (np.repeat(array, GROUP, axis=0) for array in (slab.filled, slab.padding))
    simulator = NoiseSimulator(hu, protocol.geometry, padding=padding)

    def draw_noise(dose: float, count: int) -> np.ndarray:
        scaled = replace(protocol, photons=protocol.photons * dose)
        groups = [simulator.draw(scaled, seed, first_slice=start) for start in range(0, count, GROUP)]
        return np.concatenate(groups)[:count]

    return draw_noise


def select_sites(
    series: Series, noise_model: NoiseModel, size: int, site_count: int, slice_indices: Sequence[int] | None
) -> dict[int, np.ndarray]:
    """Return the corners of at most `site_count` sites, by slice index.

    Sites are divided evenly between `slice_indices`. Without them, the slices with the most sites are filled first.
    """
    pixel_spacing_mm, positions_mm = noise_model.protocol.geometry.pixel_spacing_mm, series.positions_mm
    candidates = {
        index: find_sites(
            series.take([index]).filled[0], size, pixel_spacing_mm=pixel_spacing_mm, noise_sd_hu=noise_model.noise_sd_hu
        )
        for index in slice_indices or select_fit_slices(series.shape[0])
    }
    selected: dict[int, np.ndarray] = {}
    for index in sorted(candidates, key=lambda index: -len(candidates[index])):
        is_separate = all(abs(positions_mm[index] - positions_mm[i]) >= _MIN_SLICE_DISTANCE_MM for i in selected)
        if is_separate and len(candidates[index]):
            selected[index] = candidates[index]
    sites = [(index, rank) for index, corners in selected.items() for rank in range(len(corners))]
    if slice_indices:
        sites.sort(key=lambda site: site[1])
    counts = np.bincount([index for index, _ in sites[:site_count]], minlength=series.shape[0])
    if counts.sum() < MIN_SITE_COUNT:
        raise MonaictError(
            f"{series.path} has {counts.sum()} uniform regions of {size * pixel_spacing_mm:.0f} mm between "
            f"{TISSUE_RANGE_HU[0]:g} and {TISSUE_RANGE_HU[1]:g} HU in the searched slices, expected at least "
            f"{MIN_SITE_COUNT}; use slices through the liver, a uniform phantom or a smaller lesion."
        )
    # The most uniform sites of a phantom are those with the least noise, so sample all ranks.
    return {
        index: corners[np.arange(counts[index]) * len(corners) // counts[index]]
        for index, corners in selected.items()
        if counts[index]
    }


def build_scene(
    series: Series,
    noise_model: NoiseModel,
    lesions: Sequence[Lesion],
    *,
    site_count: int,
    stack_length: int,
    seed: Sequence[int],
    slice_indices: Sequence[int] | None = None,
) -> Scene:
    pixel_spacing_mm, thickness_mm = noise_model.protocol.geometry.pixel_spacing_mm, float(series.slice_thickness_mm)
    size = compute_roi_size(lesions, pixel_spacing_mm)
    corners_by_slice = select_sites(series, noise_model, size, site_count, slice_indices)
    slices = []
    for index, corners in corners_by_slice.items():
        slab = series.take([index])
        slices.append(
            SceneSlice(
                index=index,
                original=slab.filled[0],
                background=create_background(slab.filled[0], corners, size, pixel_spacing_mm),
                corners=corners,
                draw_noise=create_noise_source(slab, noise_model, (*seed, index)),
            )
        )
    correlation = measure_slice_correlation(series, corners_by_slice, size, stack_length - 1)
    spacing_mm = thickness_mm if correlation is None else get_slice_spacing_mm(series) or thickness_mm
    offsets_mm = (np.arange(stack_length) - stack_length // 2) * spacing_mm
    signals = [
        render_lesion(lesion, noise_model.protocol, size, slice_thickness_mm=thickness_mm, slice_offsets_mm=offsets_mm)
        for lesion in lesions
    ]
    return Scene(
        slices=slices,
        signals=np.stack(signals),
        pixel_spacing_mm=pixel_spacing_mm,
        slice_spacing_mm=spacing_mm,
        slice_correlation=np.eye(stack_length)[0] if correlation is None else correlation,
        is_correlation_measured=correlation is not None,
    )


def measure_noise_agreement(scene: Scene) -> float:
    """Return the SD of the simulated full-dose noise over that of the scan's own: the median over the sites."""
    ratios = []
    for scene_slice in scene.slices:
        corners, size = scene_slice.corners, scene.roi_size
        simulated = extract_fine_noise(scene_slice.draw_noise(1.0, GROUP), corners, size)
        measured = extract_fine_noise(scene_slice.original, corners, size)
        simulated_variance = simulated.var(axis=(1, 2)).reshape(GROUP, -1).mean(axis=0)
        ratios.append(simulated_variance / np.maximum(measured.var(axis=(1, 2)), 1e-12))
    return math.sqrt(np.median(np.concatenate(ratios)))
