"""Simulate each dose, apply each method to the same noise, and run the observers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize

from monaict.evaluation.dose_study.lesions import compute_apparent_diameter_px
from monaict.evaluation.dose_study.patches import Denoiser, denoise_sites
from monaict.evaluation.dose_study.scene import Scene, SceneSlice
from monaict.evaluation.dose_study.sites import paint_squares
from monaict.evaluation.dose_study.slice_noise import iterate_noise_stacks
from monaict.evaluation.dose_study.statistics import (
    Interval,
    compute_noise_sd,
    compute_replicate_means,
    compute_site_d_prime,
    find_matched_dose,
)
from monaict.evaluation.nps import cut_squares
from monaict.evaluation.observer import create_laguerre_gauss_channels, create_npwe_template
from monaict.utils.progress import Progress

METHODS = ("unprocessed", "denoised", "gaussian", "slice_average")
OBSERVERS = ("npwe", "cho")
_MAX_GAUSSIAN_SIGMA_MM = 3.0
_GAUSSIAN_EXTENT = 3
_CHANNEL_WIDTH_PER_DIAMETER = 1.5


@dataclass(frozen=True)
class Measurement:
    """One method at one dose. The last axis of each array holds the replicates that `statistics` describes.

    Attributes:
        d_prime: (lesions, observers, replicates).
        retained_contrast: (lesions, replicates), the mean processed signal's projection on the unprocessed one.
    """

    noise_sd_hu: np.ndarray
    d_prime: np.ndarray
    retained_contrast: np.ndarray


@dataclass(frozen=True)
class StudyResult:
    """`doses` descend from 1. `measurements` has one entry for each of them, by method."""

    doses: np.ndarray
    measurements: dict[str, list[Measurement]]
    gaussian_sigmas_mm: list[float]

    def get_d_prime(self, method: str, lesion_index: int, observer: str) -> np.ndarray:
        """Return (doses, replicates)."""
        return np.array([m.d_prime[lesion_index, OBSERVERS.index(observer)] for m in self.measurements[method]])

    def get_noise_sd_hu(self, method: str) -> np.ndarray:
        """Return (doses, replicates)."""
        return np.array([measurement.noise_sd_hu for measurement in self.measurements[method]])

    def match_d_prime(self, method: str, lesion_index: int, observer: str) -> Interval:
        """Return the dose at which `method` has the d' of the unprocessed full dose."""
        curve, reference = (self.get_d_prime(name, lesion_index, observer) for name in (method, "unprocessed"))
        return find_matched_dose(self.doses, curve, reference[0])

    def match_noise_sd(self, method: str) -> Interval:
        """Return the dose at which `method` has the noise SD of the unprocessed full dose."""
        curve, reference = (1 / np.maximum(self.get_noise_sd_hu(name), 1e-9) for name in (method, "unprocessed"))
        return find_matched_dose(self.doses, curve, reference[0])


def run_experiment(scene: Scene, denoiser: Denoiser, doses: Sequence[float], *, repeats: int) -> StudyResult:
    """Measure every method at `doses` and at the full dose, with `repeats` noise realisations at each site."""
    sorted_doses = np.array(sorted({1.0, *doses}, reverse=True))
    measurements: dict[str, list[Measurement]] = {method: [] for method in METHODS}
    sigmas_mm = []
    with Progress("Dose study", len(sorted_doses) * scene.site_count * repeats) as progress:
        for dose in sorted_doses.tolist():
            slice_rois = [_simulate_slice(scene, s, denoiser, dose, repeats, progress) for s in scene.slices]
            noise, averaged_noise, denoised = (
                np.concatenate(arrays, axis=-4) for arrays in zip(*slice_rois, strict=True)
            )
            sigma_px = _match_gaussian_sigma(noise, scene, float(compute_noise_sd(denoised[0])[0]))
            sigmas_mm.append(sigma_px * scene.pixel_spacing_mm)
            # The linear methods act on signal and noise separately, and the known background does not affect them.
            margin_px, size = _get_margin_px(scene), scene.roi_size
            signals = np.pad(select_centre_slices(scene.signals, 0)[:, 0], [(0, 0), *[(margin_px, margin_px)] * 2])
            rois = {
                "unprocessed": _add_signals(*(_filter_centre(x, 0, size) for x in (noise, signals))),
                "denoised": denoised,
                "gaussian": _add_signals(*(_filter_centre(x, sigma_px, size) for x in (noise, signals))),
                "slice_average": _add_signals(averaged_noise, scene.signals.mean(axis=1)),
            }
            for method in METHODS:
                measurements[method].append(_measure_rois(rois[method], scene))
    return StudyResult(sorted_doses, measurements, sigmas_mm)


def select_centre_slices(stacks: np.ndarray, context_slices: int) -> np.ndarray:
    """Return the centre slice of `stacks` (..., slices, rows, columns) and `context_slices` on each side."""
    centre = stacks.shape[-3] // 2
    return stacks[..., centre - context_slices : centre + context_slices + 1, :, :]


def insert_lesions(scene_slice: SceneSlice, signals: np.ndarray) -> np.ndarray:
    """Return the noise-free stack with `signals` (sites, slices, size, size) added at the slice's sites."""
    empty_stack = np.zeros((signals.shape[1], *scene_slice.background.shape), np.float32)
    return scene_slice.background + paint_squares(empty_stack, scene_slice.corners, signals)


def _get_margin_px(scene: Scene) -> int:
    return round(_GAUSSIAN_EXTENT * max(_MAX_GAUSSIAN_SIGMA_MM / scene.pixel_spacing_mm, 2))


def _simulate_slice(
    scene: Scene, scene_slice: SceneSlice, denoiser: Denoiser, dose: float, repeats: int, progress: Progress
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return ROIs (..., sites, repeats, size, size): the noise with a margin, its average over the stack, and the
    denoised images without a lesion and then with each lesion."""
    corners, size, margin_px = scene_slice.corners, scene.roi_size, _get_margin_px(scene)
    signals = select_centre_slices(scene.signals, denoiser.context_slices)
    noise_free = np.stack(
        [insert_lesions(scene_slice, np.repeat(s[None], len(corners), axis=0)) for s in (0 * signals[0], *signals)]
    )
    fields = scene_slice.draw_noise(dose, max(repeats, len(scene.slice_correlation)))
    noise, averaged_noise, denoised = [], [], []
    for stack in iterate_noise_stacks(fields, scene.slice_correlation, repeats):
        noise.append(cut_squares(np.pad(stack[len(stack) // 2], margin_px, "reflect"), corners, size + 2 * margin_px))
        averaged_noise.append(cut_squares(stack.mean(axis=0), corners, size))
        noisy = noise_free + select_centre_slices(stack, denoiser.context_slices)
        denoised.append(denoise_sites(denoiser, noisy, corners, size))
        progress.advance(len(corners))
    return np.stack(noise, axis=1), np.stack(averaged_noise, axis=1), np.stack(denoised, axis=2)


def _filter_centre(patches: np.ndarray, sigma_px: float, size: int) -> np.ndarray:
    """Return the central `size` square of Gaussian-filtered `patches` (..., rows, columns)."""
    margin_px = (patches.shape[-1] - size) // 2
    matrix = ndimage.gaussian_filter(np.eye(patches.shape[-1], dtype=np.float32), (0, sigma_px))
    return matrix[margin_px:-margin_px] @ patches @ matrix[margin_px:-margin_px].T


def _match_gaussian_sigma(noise: np.ndarray, scene: Scene, target_sd_hu: float) -> float:
    """Return the sigma in pixels that reduces the SD of `noise` to `target_sd_hu`, or the nearest allowed one."""

    def compute_excess_hu(sigma_px: float) -> float:
        return float(compute_noise_sd(_filter_centre(noise, sigma_px, scene.roi_size))[0]) - target_sd_hu

    max_sigma_px = _get_margin_px(scene) / _GAUSSIAN_EXTENT
    if compute_excess_hu(0) <= 1e-4 * target_sd_hu:
        return 0.0
    if compute_excess_hu(max_sigma_px) >= 0:
        return max_sigma_px
    return float(optimize.brentq(compute_excess_hu, 0, max_sigma_px, xtol=1e-3))


def _add_signals(noise: np.ndarray, signals: np.ndarray) -> np.ndarray:
    return np.stack([noise, *(noise + signal for signal in signals)])


def _measure_rois(rois: np.ndarray, scene: Scene) -> Measurement:
    """Measure `rois` (1 + lesions, sites, repeats, size, size), of which the first have no lesion."""
    absent, pixel_spacing_mm = rois[0], (scene.pixel_spacing_mm,) * 2
    d_prime, retained_contrast = [], []
    for present, signal in zip(rois[1:], select_centre_slices(scene.signals, 0)[:, 0], strict=True):
        mean_signals = compute_replicate_means((present - absent).mean(axis=1))
        width_px = _CHANNEL_WIDTH_PER_DIAMETER * max(compute_apparent_diameter_px(signal), 3)
        channels = {
            "npwe": np.stack([create_npwe_template(mean_signal, pixel_spacing_mm) for mean_signal in mean_signals]),
            "cho": create_laguerre_gauss_channels(scene.roi_size, width_px),
        }
        d_prime.append([compute_site_d_prime(present, absent, channels[observer]) for observer in OBSERVERS])
        retained_contrast.append(np.sum(mean_signals * signal, axis=(1, 2)) / np.sum(signal**2))
    return Measurement(compute_noise_sd(absent), np.array(d_prime), np.array(retained_contrast))
