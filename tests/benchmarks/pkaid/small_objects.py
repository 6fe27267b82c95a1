"""Tables for small calcifications in water. Each is scanned with the same noise as its absence."""

import itertools

import numpy as np

from monaict.simulation.lesions import paint_ellipse, paint_sphere
from monaict.simulation.spectral import hu_per_mg_ml
from tests.benchmarks.pkaid.scans import PAPER_SCAN, Scan, denoise_stack, scan_water
from tests.benchmarks.pkaid.scores import estimate_mean

CELL_PX = 51
CALCIUM_GAIN = hu_per_mg_ml("calcium", 50) / hu_per_mg_ml("calcium", 70)
# The scan, and the plaque's diameter in mm and contrast in HU at 50 keV.
PLAQUES = (
    (PAPER_SCAN, 2, 1500),
    (PAPER_SCAN, 3, 1000),
    (Scan(50, 0.4, 300, slice_overlap=2), 2, 700),
    (Scan(50, 0.4, 90, slice_overlap=2), 2, 400),
    (Scan(50, 0.6, 20, "standard"), 2, 230),
)


def _tile_cells(cell, contrast_hu):
    """Return (2, 256, 256): a 5 x 5 grid of calcium objects at 50 and 70 keV."""
    grid = np.pad(np.tile(cell, (5, 5)), (0, 1))
    return np.stack([contrast_hu * grid, contrast_hu / CALCIUM_GAIN * grid]).astype(np.float32)


def _average_cells(images, mask):
    return images[..., :-1, :-1].reshape(-1, 5, CELL_PX, 5, CELL_PX).swapaxes(2, 3)[..., mask].mean(axis=-1)


def _format_percent(fractions):
    return "{:.1f} ± {:.1f}".format(*estimate_mean(100 * fractions))


def measure_thin_plaques(experiment):
    """A disc in one slice: the fraction of its contrast that stays there, and that appears in the adjacent slices."""
    rows = []
    for (name, network), (scan, diameter_mm, contrast_hu) in itertools.product(experiment.networks.items(), PLAQUES):
        cell = np.zeros((CELL_PX, CELL_PX))
        region, coverage = paint_ellipse(cell.shape, [CELL_PX // 2] * 2, diameter_mm / 2 / scan.pixel_mm, blur_px=0.8)
        cell[region] = coverage
        core, absent = cell > 0.7 * cell.max(), scan_water(experiment, scan, experiment.first_seed, 9)
        present = absent.copy()
        present[4] += _tile_cells(cell, contrast_hu)
        response = denoise_stack(network, present) - denoise_stack(network, absent)
        fractions = _average_cells(response, core) / (contrast_hu * cell[core].mean())
        conditions = f"{scan.noise_sd_hu}", f"{scan.pixel_mm}", f"{diameter_mm} mm, {contrast_hu} HU"
        rows.append([name, *conditions, _format_percent(fractions[4]), _format_percent(fractions[[3, 5]].mean(0))])
    return ["", "Noise (HU)", "Pixel (mm)", "Plaque", "Retained (%)", "In the next slice (%)"], rows


def measure_specks(experiment):
    """A speck that peaks at +230 HU in 20 HU of noise, denoised slice by slice: the fraction of its peak retained."""
    rows = []
    for (name, network), pixel_mm, diameter_mm in itertools.product(experiment.networks.items(), (0.4, 0.7), (2, 1)):
        cell = paint_sphere(CELL_PX, diameter_mm, pixel_spacing_mm=pixel_mm, blur_mm=0.35)
        absent = scan_water(experiment, Scan(50, pixel_mm, 20, "standard", False, 0.3), experiment.first_seed, 2)
        present, retained = absent + _tile_cells(cell / cell.max(), 230), []
        for channel_count in (2, 1):
            after, before = (
                denoise_stack(network, hu[:, :channel_count], single_slice=True) for hu in (present, absent)
            )
            retained.append(_format_percent(_average_cells(after - before, cell == cell.max()) / 230))
        rows.append([name, f"{pixel_mm}", f"{diameter_mm}", *retained])
    return ["", "Pixel (mm)", "Diameter (mm)", "With a prior (%)", "No prior (%)"], rows
