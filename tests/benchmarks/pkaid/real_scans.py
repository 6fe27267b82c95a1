"""Tables for real data: a photon-counting phantom scan, and VMIs simulated from routine scans."""

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage, signal
from skimage.feature import peak_local_max

from monaict.evaluation.nps import compute_noise_spectrum, cut_squares
from monaict.io import find_series
from monaict.simulation.spectral import assign_materials
from tests.benchmarks.pkaid.scans import Scan, denoise_stack, scan_materials

INSERT_RADIUS_PX, INSERT_COUNT, ROI_PX = 20.5, 15, 32
TEST_FIRST_SEED = 100_000


def find_inserts(hu):
    """Return the (row, column) centres of the phantom's inserts, by matching a ring to its edges."""
    edges = np.minimum(ndimage.gaussian_gradient_magnitude(hu, 1.2), 6)
    ring = np.abs(np.hypot(*np.ogrid[-25:26, -25:26]) - INSERT_RADIUS_PX) < 2
    interior = ndimage.minimum_filter(ndimage.gaussian_filter(hu, 4), 56) > -300
    return peak_local_max(signal.fftconvolve(edges, ring, "same") * interior, min_distance=35, num_peaks=INSERT_COUNT)


def find_uniform_rois(hu, count):
    """Return the corners of the `count` non-overlapping tissue squares whose blurred image varies least."""
    steps = np.arange(0, len(hu) - ROI_PX + 1, ROI_PX)
    corners = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    squares = cut_squares(ndimage.gaussian_filter(hu, 1.5), corners, ROI_PX)
    return corners[np.argsort(np.ptp(squares, axis=(1, 2)) + 1e4 * (squares.min(axis=(1, 2)) < -200))[:count]]


def compute_noise_ratios(noisy, denoised, corners):
    """Return the output's noise SD and mean frequency, each divided by the input's."""
    before, after = (compute_noise_spectrum(cut_squares(hu, corners, ROI_PX), (1, 1)) for hu in (noisy, denoised))
    return after.noise_sd_hu / before.noise_sd_hu, after.mean_frequency_per_mm / before.mean_frequency_per_mm


def compute_ring_means(change, centres):
    """Return (2, inserts, rings): the mean and standard error of `change` in rings one pixel wide, from 3 to 35 pixels.

    The standard error treats pixels as independent, so it is a lower bound.
    """
    rows, columns = np.indices(change.shape)
    rings, estimates = np.arange(3, 36), []
    for row, column in centres:
        labels = np.rint(np.hypot(rows - row, columns - column)).astype(int)
        pixels = [change[labels == ring] for ring in rings]
        estimates.append([(values.mean(), values.std() / np.sqrt(values.size)) for values in pixels])
    return np.moveaxis(estimates, 2, 0)


def measure_real_phantom(experiment):
    """One slice of a multi-energy phantom on a NAEOTOM Alpha."""
    series_list = find_series(experiment.data_directory / "phantoms" / "photon-counting").series
    images = {round(series.energy_kev): series.read(0, 1).filled[0] for series in series_list}
    centres, corners = find_inserts(images[70]), find_uniform_rois(images[70], 30)
    rows = []
    for name, network in experiment.networks.items():
        panels = []
        for label, energies in {"150 keV, prior": (150, 70), "150 keV, no prior": (150,), "70 keV": (70,)}.items():
            hu = np.stack([images[energy] for energy in energies])
            denoised = denoise_stack(network, hu[None], single_slice=True)[0]
            means, errors = compute_ring_means(denoised - hu[0], centres)
            worst = np.abs(means).argmax()
            rows.append(
                [
                    name,
                    label,
                    *(f"{ratio:.2f}" for ratio in compute_noise_ratios(hu[0], denoised, corners)),
                    f"{means.flat[worst]:+.1f} ± {errors.flat[worst]:.1f}",
                    f"{np.median(np.abs(means).max(axis=1)):.1f}",
                    f"{np.sum(np.abs(means) > np.maximum(3, 3 * errors))} of {means.size}",
                ]
            )
            panels.append((hu[0], denoised))
        if experiment.picture_directory:
            draw_removed_noise(panels[::2], experiment.picture_directory / f"real-{name}.png", (-60, 160), 20)
    headings = ["Noise SD ratio", "Mean frequency ratio", "Worst ring (HU)", "Median insert's worst ring (HU)"]
    return ["", "Input", *headings, "Rings above 3 HU and 3 standard errors"], rows


def measure_routine_anatomy(experiment):
    """The first run of each routine series as the 70 keV image. The truth includes that scan's own noise."""
    split = "test" if experiment.first_seed == TEST_FIRST_SEED else "validation"
    series_list = sorted(find_series(experiment.data_directory / "routine" / split).series, key=lambda s: s.name)
    rows, panels = [], []
    for number, series in enumerate(series_list, start=1):
        run = series.runs[0][:7]
        spacing_mm = float(np.abs(np.diff(series.positions_mm[run.start : run.stop])).mean())
        materials = assign_materials(series.read(run.start, run.stop).filled, experiment.first_seed)
        for noise_sd_hu in (60, 150):
            scan = Scan(50, series.pixel_spacing_mm[0], noise_sd_hu, "standard", decomposition_noise=0.5)
            vmi, prior = scan_materials(materials, scan, experiment.first_seed + number)
            hu, body = np.stack([vmi.fbp, prior.fbp], axis=1), vmi.truth > -900
            smooth_truth = ndimage.gaussian_filter(vmi.truth, 2, axes=(1, 2))
            tissues = np.abs(smooth_truth - 50) < 100, smooth_truth > 300
            for name, network in experiment.networks.items():
                denoised = denoise_stack(network, hu, single_slice=spacing_mm > 2)
                rmse = [np.sqrt(np.square(image - vmi.truth)[body].mean()) for image in (vmi.fbp, denoised)]
                shifts = [f"{(denoised - vmi.fbp)[tissue].mean():+.1f}" for tissue in tissues]
                conditions = f"{number}", f"{spacing_mm:.1f}", f"{noise_sd_hu}"
                rows.append([name, *conditions, "{:.1f} → {:.1f}".format(*rmse), *shifts])
            if noise_sd_hu == 60:
                panels.append((vmi.fbp[len(run) // 2], denoised[len(run) // 2]))
    if experiment.picture_directory:
        draw_removed_noise(panels, experiment.picture_directory / "routine.png", (-200, 400), 100)
    return ["", "Series", "Spacing (mm)", "Noise (HU)", "RMSE", "Soft tissue shift", "Dense tissue shift"], rows


def draw_removed_noise(pairs, path, window_hu, noise_limit_hu):
    figure = Figure(figsize=(15, 5 * len(pairs)), layout="constrained")
    for row, (noisy, denoised) in zip(figure.subplots(len(pairs), 3, squeeze=False), pairs, strict=True):
        windows = window_hu, window_hu, (-noise_limit_hu, noise_limit_hu)
        for axes, image, (low, high) in zip(row, (noisy, denoised, noisy - denoised), windows, strict=True):
            axes.imshow(image, "gray", vmin=low, vmax=high)
            axes.set_axis_off()
    figure.savefig(path, dpi=105)
