"""Scores of an image of a cardiac phantom against its truth, and their pooling over exams."""

from collections import defaultdict

import numpy as np

_PROFILE_MM = np.arange(-1.5, 1.95, 0.1)


def score_exam(image, truth, landmarks, pixel_mm):
    """Return one exam's scores by name. `image` and `truth` are (slices, rows, columns)."""
    error, scores = image - truth, {}
    rods = {(mark.kind, mark.diameter_mm): mark for mark in landmarks if mark.slice is None}
    aorta = next(mark for mark in rods.values() if mark.kind == "aorta").mask(image.shape)
    scores["mean"], scores["mean_error"] = image[:, aorta].mean(), error[:, aorta].mean()
    scores["sd"] = np.sqrt(np.mean(np.square(error[:, aorta])))
    slice_rmse = np.sqrt(np.mean(np.square(error), axis=(1, 2)))
    scores["rmse"], scores["middle_rmse"] = slice_rmse.mean(), slice_rmse[len(image) // 2]
    for (material, diameter), mark in rods.items():
        if material in ("iodine", "calcium"):
            scores[f"{material}_{diameter:g}_error"] = error[:, mark.mask(image.shape)].mean()
        if material == "iodine" and (calcium := rods.get(("calcium", diameter))):
            difference = image[:, mark.mask(image.shape)].mean() - image[:, calcium.mask(image.shape)].mean()
            scores[f"difference_{diameter:g}"] = difference
        if material == "coronary":
            scores[f"profile_{diameter:g}"] = _compute_edge_profile(image.mean(axis=0), mark, pixel_mm)
    return scores


def _compute_edge_profile(image, mark, pixel_mm):
    """Return sums and counts of pixels, in rings 0.1 mm wide by distance from the vessel's wall."""
    rows, columns = np.indices(image.shape)
    outside_mm = (np.hypot(rows - mark.row, columns - mark.column) - mark.radius) * pixel_mm
    edges = np.append(_PROFILE_MM - 0.05, _PROFILE_MM[-1] + 0.05)
    return np.stack([np.histogram(outside_mm, edges, weights=weights)[0] for weights in (image, None)])


def compute_edge_width_mm(profile):
    """Return the distance over which a pooled profile falls from 90% to 10% of the step from the lumen to the fat."""
    sums, counts = profile
    offsets, hu = _PROFILE_MM[counts > 0], sums[counts > 0] / counts[counts > 0]
    rings = offsets[0] + 0.45 > _PROFILE_MM, _PROFILE_MM > 1.45
    lumen, fat = (sums[ring].sum() / counts[ring].sum() for ring in rings)
    height, wall = (hu - fat) / (lumen - fat), int(np.abs(offsets).argmin())
    inner = next(i for i in range(wall, -1, -1) if height[i] >= 0.9)
    outer = next(i for i in range(wall, len(offsets)) if height[i] <= 0.1)
    start = np.interp(0.9, height[[inner + 1, inner]], offsets[[inner + 1, inner]])
    return float(np.interp(0.1, height[[outer, outer - 1]], offsets[[outer, outer - 1]]) - start)


def estimate_mean(values):
    """Return the mean and its standard error."""
    return float(np.mean(values)), float(np.std(values, ddof=1) / np.sqrt(np.size(values)))


def pool_scores(exams):
    """Return each score's mean and standard error over exams. Edge profiles are summed."""
    values = defaultdict(list)
    for scores in exams:
        for name, value in scores.items():
            values[name].append(value)
    return {
        name: np.sum(series, axis=0) if name.startswith("profile") else estimate_mean(series)
        for name, series in values.items()
    }
