"""Model observers: the detectability index d' of a known signal at a known location.

An observer is a stack of templates (channels, size, size), combined by the Hotelling discriminant. Laguerre-Gauss
channels give a near-ideal channelised Hotelling observer (CHO). One eye-filtered template gives the non-prewhitening
observer with an eye filter (NPWE), which follows human performance more closely.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import eval_laguerre, j1

from monaict.evaluation.checks import Estimate
from monaict.evaluation.nps import NoiseSpectrum
from monaict.evaluation.ttf import TransferFunction

_BOOTSTRAP_COUNT, _BOOTSTRAP_BATCH_COUNT = 500, 20
_EYE_EXPONENT, _EYE_PEAK_CYCLES_PER_DEGREE = 1.3, 4.0


@dataclass(frozen=True)
class Detectability:
    """d' of the same cases before and after denoising, and `ratio` (after / before) with its paired standard error."""

    before: Estimate
    after: Estimate
    ratio: Estimate


@dataclass(frozen=True)
class EyeFilter:
    """The visual response E(f) = f^1.3 exp(-c f²), with c set for a peak at 4 cycles/degree.

    Attributes:
        viewing_distance_mm: from the eye to the display.
        magnification: millimetres on the display for each millimetre in the patient.
    """

    viewing_distance_mm: float = 500.0
    magnification: float = 1.0

    def compute_response(self, frequency_per_mm: np.ndarray) -> np.ndarray:
        """Return E at frequencies in the patient, normalised to a peak of 1."""
        mm_per_degree = self.viewing_distance_mm * math.radians(1) / self.magnification
        relative = frequency_per_mm * mm_per_degree / _EYE_PEAK_CYCLES_PER_DEGREE
        return relative**_EYE_EXPONENT * np.exp(_EYE_EXPONENT * (1 - relative**2) / 2)


DEFAULT_EYE_FILTER = EyeFilter()


def create_laguerre_gauss_channels(size: int, width_px: float, channel_count: int = 6) -> np.ndarray:
    """Return centred channels (channel_count, size, size): exp(-πr²/a²) L_n(2πr²/a²) with a = `width_px`."""
    offset = np.arange(size) - (size - 1) / 2
    argument = 2 * np.pi * (offset[:, None] ** 2 + offset**2) / width_px**2
    return np.exp(-argument / 2) * eval_laguerre(np.arange(channel_count)[:, None, None], argument)


def create_npwe_template(
    signal: np.ndarray, pixel_spacing_mm: tuple[float, float], eye_filter: EyeFilter = DEFAULT_EYE_FILTER
) -> np.ndarray:
    """Return the NPWE observer as one channel (1, rows, columns): the noise-free `signal` filtered by E²."""
    row_frequency, column_frequency = map(np.fft.fftfreq, signal.shape, pixel_spacing_mm)
    response = eye_filter.compute_response(np.hypot(row_frequency[:, None], column_frequency))
    return np.fft.ifft2(np.fft.fft2(signal) * response**2).real[None]


def compute_channel_responses(rois: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """Project `rois` (..., rows, columns) onto `channels`, giving (..., channels)."""
    return np.tensordot(np.asarray(rois, np.float64), channels, axes=((-2, -1), (-2, -1)))


def compute_d_prime(responses: np.ndarray) -> float:
    """Return d' from `responses` (2, cases, channels), signal present and then absent.

    d'² = Δᵀ S⁻¹ Δ, where Δ is the difference of the class means and S is the mean covariance of the classes.
    """
    return float(_compute_d_primes(responses))


def _compute_d_primes(responses: np.ndarray) -> np.ndarray:
    """`compute_d_prime` over any leading axes of `responses`."""
    means = responses.mean(axis=-2, keepdims=True)
    residuals = (responses - means).reshape(*responses.shape[:-3], -1, responses.shape[-1])
    difference = means[..., 0, :, :] - means[..., 1, :, :]
    covariance = residuals.mT @ residuals / (residuals.shape[-2] - 2)
    return np.sqrt(difference @ np.linalg.pinv(covariance, hermitian=True) @ difference.mT)[..., 0, 0]


def compare_detectability(before: np.ndarray, after: np.ndarray, channels: np.ndarray) -> Detectability:
    """Compare two sets of ROIs (2, cases, size, size), signal present and then absent, that show the same cases.

    The bootstrap resamples whole cases, which keeps the pairing of `before` with `after`, and of present with absent
    where they share their noise. It also removes the bias of training and testing on one sample.
    """
    responses = compute_channel_responses(np.stack([before, after]), channels)

    def compute_statistics(case_indices: np.ndarray) -> np.ndarray:
        d_prime_before, d_prime_after = _compute_d_primes(responses.take(case_indices, axis=2).swapaxes(1, 2))
        return np.stack([d_prime_before, d_prime_after, d_prime_after / d_prime_before], axis=1)

    case_count = before.shape[1]
    resamples = np.random.default_rng(0).integers(0, case_count, (_BOOTSTRAP_COUNT, case_count))
    replicates = np.concatenate([compute_statistics(batch) for batch in np.split(resamples, _BOOTSTRAP_BATCH_COUNT)])
    values = 2 * compute_statistics(np.arange(case_count)[None])[0] - replicates.mean(axis=0)
    return Detectability(*map(Estimate, values.tolist(), replicates.std(axis=0, ddof=1).tolist()))


def compute_npwe_d_prime(
    spectrum: NoiseSpectrum,
    ttf: TransferFunction,
    *,
    diameter_mm: float,
    contrast_hu: float,
    eye_filter: EyeFilter = DEFAULT_EYE_FILTER,
) -> float:
    """Return the NPWE d' of a disc from a measured NPS and TTF, as in AAPM Report 233.

    d'² = (∬ W² TTF² E²)² / ∬ W² TTF² E⁴ NPS, where W is the Fourier transform of the disc. The integrals run over
    the radial curves, up to the Nyquist frequency. The formula assumes a locally linear, shift-invariant system.
    """
    ring_frequency, ring_power = spectrum.compute_radial_profile()
    frequency = np.linspace(0, ring_frequency[-1], 513)[1:]
    disc = contrast_hu * diameter_mm / 2 * j1(np.pi * diameter_mm * frequency) / frequency
    eye_power = eye_filter.compute_response(frequency) ** 2
    weights = (disc * np.interp(frequency, ttf.frequency_per_mm, ttf.value)) ** 2 * eye_power * 2 * np.pi * frequency
    variance = np.trapezoid(weights * eye_power * np.interp(frequency, ring_frequency, ring_power), frequency)
    return float(np.trapezoid(weights, frequency) / np.sqrt(variance))
