"""Compare the noise that a simulated quarter dose adds with the noise that Mayo added."""

import tempfile
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from monaict.evaluation.nps import compute_noise_spectrum, cut_squares
from monaict.io import find_series
from monaict.workflows.simulate import LowDose, simulate_low_dose
from tests.simulation.objects import measure_streaks

ROI = 32


class Agreement(NamedTuple):
    sd_ratio: float
    frequency_ratio: float
    streak_error_degrees: float


def read_series(path):
    (series,) = find_series(path).series
    return series.read().hu, series.pixel_spacing_mm


def compare_pair(pair):
    """Simulated over real added noise: SD in the body, and mean frequency in squares of soft tissue."""
    full, spacing_mm = read_series(pair / "full")
    with tempfile.TemporaryDirectory() as directory:
        simulated = read_series(simulate_low_dose(pair / "full", directory, LowDose(dose=0.25))[0])[0] - full
    real, smooth = read_series(pair / "quarter")[0] - full, ndimage.gaussian_filter(full, (0, 2, 2))
    body, soft = smooth > -500, (smooth > -200) & (smooth < 300)
    grid = np.mgrid[: full.shape[1] - ROI : ROI // 2, : full.shape[2] - ROI : ROI // 2].reshape(2, -1).T
    inside = cut_squares(soft, grid, ROI).all(axis=(1, 2))
    simulated_spectrum, real_spectrum = (
        compute_noise_spectrum(cut_squares(x, grid, ROI)[inside], spacing_mm) for x in (simulated, real)
    )
    simulated_streaks, real_streaks = measure_streaks(simulated)[body], measure_streaks(real)[body]
    error = np.abs(np.angle(simulated_streaks * real_streaks.conj(), deg=True)) / 2
    return Agreement(
        simulated[body].std() / real[body].std(),
        simulated_spectrum.mean_frequency_per_mm / real_spectrum.mean_frequency_per_mm,
        np.average(error, weights=np.abs(real_streaks)),
    )
