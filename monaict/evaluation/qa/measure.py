"""Denoise the phantom scans of one protocol, and measure the result.

Two variance reductions keep the standard errors small. The inserts are scanned with each noise field and with its
negative (antithetic sampling), so the inputs average to the truth. Each lesion shares its noise with its absence.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from monaict.evaluation.checks import Estimate
from monaict.evaluation.kurtosis import BACKGROUND_SIGMA_PX, TILE_PX, Kurtosis, compute_tile_kurtosis
from monaict.evaluation.nps import compute_noise_spectrum, cut_squares
from monaict.evaluation.observer import Detectability, compare_detectability, create_laguerre_gauss_channels
from monaict.evaluation.qa import phantoms
from monaict.evaluation.qa.phantoms import BODY_HU, CALCIFICATION_DIAMETER_MM, METAL_PHANTOM_SIZE, Disc, paint_discs
from monaict.evaluation.qa.protocols import QaProtocol
from monaict.evaluation.qa.scans import QaScan
from monaict.evaluation.ttf import TransferFunction, compute_ttf
from monaict.utils.constants import AIR_HU

# Lesions are (diameter in mm, contrast in HU).
LARGE_LESION, SMALL_LESION = (10.0, -20.0), (5.0, -20.0)
LESIONS = tuple(itertools.product((3.0, 5.0, 10.0), (-10.0, -20.0, -50.0, 100.0)))
MATERIAL_DIAMETERS_MM = (4.0, 8.0)
TTF_INSERTS = {"high contrast": "bone", "medium contrast": "fat", "low contrast": "enhanced liver"}
_MATERIAL_HU = 600.0
_INSERT_ROI_FRACTION, _LESION_ROI_FRACTION = 0.7, 0.8
_CELL_MM, _MAX_CELL_PX, _NPS_ROI_PX = 28.0, 56, 64
_CHANNEL_WIDTH_PER_DIAMETER = 1.25


@dataclass(frozen=True)
class CtNumber:
    true_hu: float
    shift_hu: Estimate


@dataclass(frozen=True)
class Resolution:
    contrast_hu: float
    before: TransferFunction
    after: TransferFunction
    ttf50_ratio: Estimate


@dataclass(frozen=True)
class Lesion:
    """`contrast_ratio` is after / before denoising. For iodine and calcium, the contrast is between the two."""

    diameter_mm: float
    contrast_hu: float
    contrast_ratio: Estimate


@dataclass(frozen=True)
class Calcification:
    """`peak_ratio` is the mean response at the centre pixel, after / before denoising."""

    diameter_mm: float
    peak_hu: float
    peak_ratio: Estimate
    detectability: Detectability


@dataclass
class Measurements:
    """The results for one protocol. Those of experiments that it does not include stay empty."""

    protocol: QaProtocol
    noise: dict[str, dict[str, Any]]
    kurtosis: Kurtosis
    ct_numbers: dict[str, CtNumber] = field(default_factory=dict)
    metal: dict[str, CtNumber] = field(default_factory=dict)
    resolution: dict[str, Resolution] = field(default_factory=dict)
    lesions: list[Lesion] = field(default_factory=list)
    detectability: Detectability | None = None
    calcification: Calcification | None = None
    iodine_calcium: list[Lesion] = field(default_factory=list)

    def get_lesion(self, key: tuple[float, float]) -> Lesion:
        return next(lesion for lesion in self.lesions if (lesion.diameter_mm, lesion.contrast_hu) == key)


class ExampleSlice(NamedTuple):
    before: np.ndarray
    after: np.ndarray
    truth: np.ndarray


def count_denoised_slices(scan: QaScan) -> int:
    """Return how many full-size slices `PhantomExperiment.measure` denoises."""
    protocol = scan.protocol
    insert_count = 2 + 3 * protocol.resolves_low_contrast + 2 * (protocol.energy_kev is not None)
    experiments = protocol.experiments
    return scan.repeats * (1 + insert_count * ("inserts" in experiments) + ("calcification" in experiments))


class PhantomExperiment:
    """The measurements on one scan. `denoise` maps (slices, channels, rows, columns) to (slices, rows, columns)."""

    def __init__(self, denoise: Callable[[np.ndarray], np.ndarray], scan: QaScan) -> None:
        self.denoise, self.scan, self.protocol = denoise, scan, scan.protocol
        self.cell_px = min(round(_CELL_MM / self.protocol.pixel_spacing_mm), _MAX_CELL_PX, scan.size // 6)
        self.cell_corners = phantoms.create_grid(scan.size, self.cell_px)
        self.examples: dict[str, ExampleSlice] = {}

    def measure(self) -> Measurements:
        scan, protocol = self.scan, self.protocol
        uniform = self._denoise_with_noise(np.broadcast_to(scan.uniform_phantom, scan.noise.shape), "uniform")
        nps_corners, spacing_mm = phantoms.create_grid(scan.size, _NPS_ROI_PX), (protocol.pixel_spacing_mm,) * 2
        noise = {
            stage: compute_noise_spectrum(cut_squares(images, nps_corners, _NPS_ROI_PX), spacing_mm).to_dict()
            for stage, images in zip(("before", "after"), uniform, strict=True)
        }
        # The margin keeps the blurred edge of the body out of the subtracted background.
        tile_corners = phantoms.create_grid(scan.size, TILE_PX, margin_px=4 * BACKGROUND_SIGMA_PX)
        kurtosis = compute_tile_kurtosis(uniform[0], uniform[1], [tile_corners] * scan.repeats, TILE_PX)
        result, absent = Measurements(protocol, noise, kurtosis), self._cut_cells(uniform)
        if "inserts" in protocol.experiments:
            result.ct_numbers, result.resolution = self._measure_inserts()
            result.metal = self._measure_metal()
            if protocol.resolves_low_contrast:
                result.lesions, result.detectability = self._measure_lesions(absent)
            if protocol.energy_kev is not None:
                result.iodine_calcium = self._measure_iodine_calcium()
        if "calcification" in protocol.experiments:
            result.calcification = self._measure_calcification(absent)
        return result

    def _denoise_with_noise(self, truth: np.ndarray, name: str) -> np.ndarray:
        """Return (2, repeats, rows, columns): the first channel before and after denoising."""
        noisy = truth + self.scan.noise
        denoised = self.denoise(noisy)
        self.examples[name] = ExampleSlice(noisy[0, 0].copy(), denoised[0].copy(), truth[0, 0].copy())
        return np.stack([noisy[:, 0], denoised])

    def _denoise_antithetic(self, truth: np.ndarray, noise: np.ndarray, name: str) -> np.ndarray:
        """Return, for each noise field, the mean of the outputs for `truth + noise` and `truth - noise`."""
        positive, negative = self.denoise(truth + noise), self.denoise(truth - noise)
        self.examples[name] = ExampleSlice(truth[0] + noise[0, 0], positive[0].copy(), truth[0])
        return (positive + negative) / 2

    def _cut_cells(self, images: np.ndarray) -> np.ndarray:
        return np.stack([cut_squares(stage, self.cell_corners, self.cell_px) for stage in images])

    def _denoise_cells(self, signals: Sequence[np.ndarray], name: str) -> np.ndarray:
        """Add `signals` (channels, rows, columns) to the cells in rotation. Return (2, cases, cell_px, cell_px)."""
        truth = np.repeat(self.scan.uniform_phantom[None], self.scan.repeats, axis=0)
        cells = itertools.product(truth, self.cell_corners)
        for (image, (row, column)), signal in zip(cells, itertools.cycle(signals), strict=False):
            image[:, row : row + signal.shape[1], column : column + signal.shape[2]] += signal
        return self._cut_cells(self._denoise_with_noise(truth, name))

    def _denoise_discs(self, discs: Sequence[Disc], name: str) -> np.ndarray:
        return self._denoise_cells([paint_discs([disc], self.cell_px, self.protocol) for disc in discs], name)

    def _create_lesion(self, diameter_mm: float, hu: float, iodine_hu: float = 0, calcium_hu: float = 0) -> Disc:
        radius_px = diameter_mm / 2 / self.protocol.pixel_spacing_mm
        return phantoms.create_centered_disc(self.cell_px, radius_px, (hu, iodine_hu, calcium_hu))

    def _compute_contrast_ratios(self, discs: Sequence[Disc], difference: np.ndarray) -> list[Lesion]:
        lesions = []
        for index, disc in enumerate(discs):
            mask = disc.create_mask(self.cell_px, _LESION_ROI_FRACTION)
            before, after = difference[:, index :: len(discs)][..., mask].mean(axis=-1)
            diameter_mm = round(2 * disc.radius_px * self.protocol.pixel_spacing_mm, 6)
            lesions.append(Lesion(diameter_mm, disc.contrast_hu[0], Estimate.from_samples(after / before)))
        return lesions

    def _compare_detectability(self, present: np.ndarray, absent: np.ndarray, diameter_mm: float) -> Detectability:
        width_px = _CHANNEL_WIDTH_PER_DIAMETER * diameter_mm / self.protocol.pixel_spacing_mm
        before, after = np.stack([present, absent], axis=1)
        return compare_detectability(before, after, create_laguerre_gauss_channels(present.shape[-1], width_px))

    def _measure_inserts(self) -> tuple[dict[str, CtNumber], dict[str, Resolution]]:
        inserts, truth = phantoms.create_inserts(self.scan.size), self.scan.insert_phantom
        means = self._denoise_antithetic(truth, self.scan.noise, "inserts")
        resolution = {
            task: _measure_resolution(inserts[name], truth[0], means, self.protocol.pixel_spacing_mm)
            for task, name in TTF_INSERTS.items()
            if self.protocol.resolves_low_contrast or task == "high contrast"
        }
        return _measure_ct_numbers(inserts, truth[0], means), resolution

    def _measure_metal(self) -> dict[str, CtNumber]:
        pins, size = phantoms.create_metal_pins(), METAL_PHANTOM_SIZE
        crop = slice((self.scan.size - size) // 2, (self.scan.size + size) // 2)
        truth = paint_discs([phantoms.create_body(size), *pins.values()], size, self.protocol, AIR_HU)
        means = self._denoise_antithetic(truth, self.scan.noise[..., crop, crop], "metal")
        return _measure_ct_numbers(pins, truth[0], means)

    def _measure_lesions(self, absent: np.ndarray) -> tuple[list[Lesion], Detectability]:
        unchecked = [lesion for lesion in LESIONS if lesion not in (LARGE_LESION, SMALL_LESION)]
        lesions, present = [], {}
        for name, group in {"lesions": unchecked, "large": [LARGE_LESION], "small": [SMALL_LESION]}.items():
            discs = [self._create_lesion(*lesion) for lesion in group]
            present[name] = self._denoise_discs(discs, name)
            lesions += self._compute_contrast_ratios(discs, present[name] - absent)
        lesions.sort(key=lambda lesion: (lesion.diameter_mm, lesion.contrast_hu))
        return lesions, self._compare_detectability(present["small"], absent, SMALL_LESION[0])

    def _measure_calcification(self, absent: np.ndarray) -> Calcification:
        size = (self.cell_px - 1) | 1  # An odd size puts the peak on a pixel centre.
        present = self._denoise_cells([phantoms.paint_calcification(size, self.protocol)], "calcification")
        present, absent = present[..., :size, :size], absent[..., :size, :size]
        peak_before, peak_after = (present - absent)[..., size // 2, size // 2]
        return Calcification(
            CALCIFICATION_DIAMETER_MM,
            self.protocol.limits.calcification_peak_hu,
            Estimate.from_samples(peak_after / peak_before),
            self._compare_detectability(present, absent, CALCIFICATION_DIAMETER_MM),
        )

    def _measure_iodine_calcium(self) -> list[Lesion]:
        """The two materials are equal in the prior, so a network that copies its prior loses their difference."""
        iodine = [self._create_lesion(mm, _MATERIAL_HU, iodine_hu=_MATERIAL_HU) for mm in MATERIAL_DIAMETERS_MM]
        calcium = [self._create_lesion(mm, _MATERIAL_HU, calcium_hu=_MATERIAL_HU) for mm in MATERIAL_DIAMETERS_MM]
        difference = self._denoise_discs(iodine, "iodine") - self._denoise_discs(calcium, "calcium")
        contrast_hu = float(difference[0, 1, self.cell_px // 2, self.cell_px // 2])
        lesions = self._compute_contrast_ratios(iodine, difference)
        return [replace(lesion, contrast_hu=contrast_hu) for lesion in lesions]


def _measure_ct_numbers(discs: dict[str, Disc], truth: np.ndarray, means: np.ndarray) -> dict[str, CtNumber]:
    masks = {name: disc.create_mask(len(truth), _INSERT_ROI_FRACTION) for name, disc in discs.items()}
    ct_numbers = {
        name: CtNumber(float(truth[mask].mean()), Estimate.from_samples((means[:, mask] - truth[mask]).mean(axis=1)))
        for name, mask in masks.items()
    }
    return dict(sorted(ct_numbers.items(), key=lambda item: item[1].true_hu))


def _measure_resolution(disc: Disc, truth: np.ndarray, means: np.ndarray, pixel_spacing_mm: float) -> Resolution:
    def compute_insert_ttf(image: np.ndarray) -> TransferFunction:
        center_px = (disc.row, disc.column)
        return compute_ttf(image, center_px=center_px, radius_px=disc.radius_px, pixel_spacing_mm=pixel_spacing_mm)

    count, total = len(means), means.sum(axis=0)
    before, after = compute_insert_ttf(truth), compute_insert_ttf(total / count)
    ttf50 = before.find_frequency(0.5)
    replicates = [compute_insert_ttf((total - mean) / (count - 1)).find_frequency(0.5) / ttf50 for mean in means]
    ratio = Estimate.from_jackknife(after.find_frequency(0.5) / ttf50, replicates)
    return Resolution(float(truth[round(disc.row), round(disc.column)]) - BODY_HU, before, after, ratio)
