"""The results of one series, as entries of `metrics.json`, rows of `results.csv` and views for the report."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from monaict.evaluation.phantom.inserts import group_by_slice
from monaict.evaluation.phantom.measure import AFTER, BEFORE, InsertResult, PhantomResult, RegionResult
from monaict.evaluation.phantom.volume import Volume
from monaict.evaluation.report.content import Overlay, View

Summary = dict[str, Any]
_MAX_TTF_FREQUENCY_PER_MM = 2.0


def summarize_insert(result: InsertResult, pixel_mm: float) -> Summary:
    """Slices count from 1. `row` and `column` count from 0, in the orientation that the report shows."""
    circle = result.insert.disc.circle
    summary: Summary = {
        "roi": result.name,
        "first_slice": result.insert.slices.start + 1,
        "last_slice": result.insert.slices.stop,
        "row": circle.row_mm / pixel_mm,
        "column": circle.column_mm / pixel_mm,
        "diameter_mm": 2 * circle.radius_mm,
        "roi_diameter_mm": 2 * result.roi_radius_mm,
        "total_cnr": result.total_cnr,
        "no_ttf_reason": result.no_ttf_reason,
        "noise_region": result.noise_region,
        "shift_hu": result.shift_hu,
    }
    for stage, values in result.stages.items():
        summary[stage] = {
            "mean_hu": values.mean_hu,
            "background_hu": values.background_hu,
            "contrast_hu": values.contrast_hu,
            "noise_sd_hu": values.noise_sd_hu,
            "cnr": values.cnr,
            "ttf50_per_mm": values.find_ttf_frequency(0.5),
            "ttf10_per_mm": values.find_ttf_frequency(0.1),
            "npwe_d_prime": values.d_prime,
        }
        if ttf := values.ttf:
            mask = ttf.frequency_per_mm <= _MAX_TTF_FREQUENCY_PER_MM
            summary[stage] |= {"frequency_per_mm": ttf.frequency_per_mm[mask].tolist(), "ttf": ttf.value[mask].tolist()}
    return summary


def summarize_region(result: RegionResult) -> Summary:
    region = result.region
    summary: Summary = {
        "roi": result.name,
        "first_slice": region.slices.start + 1,
        "last_slice": region.slices.stop,
        "square_size_px": region.size_px,
        "square_count": region.square_count,
        "has_inserts": region.has_inserts,
        "shift_hu": result.shift_hu,
        "squares": [[index + 1, *corner] for index, corners in region.corners.items() for corner in corners.tolist()],
    }
    for stage, values in result.stages.items():
        spectrum = values.spectrum.to_dict()
        peak_per_mm = spectrum["frequency_per_mm"][np.argmax(spectrum["power_hu2_mm2"])]
        summary[stage] = {"mean_hu": values.mean_hu, "peak_frequency_per_mm": peak_per_mm, **spectrum}
        if result.kurtosis:
            summary[stage]["excess_kurtosis"] = getattr(result.kurtosis, stage).value
    return summary


def iterate_result_rows(series: Summary) -> Iterator[Summary]:
    """Yield one row for each ROI and stage of an entry of `series` in `metrics.json`."""

    def select_scalars(values: Summary) -> Summary:
        return {key: value for key, value in values.items() if value is None or isinstance(value, str | int | float)}

    for roi_type, key in (("insert", "inserts"), ("uniform", "regions")):
        for roi in series[key]:
            for stage in filter(roi.__contains__, (BEFORE, AFTER)):
                row = select_scalars(series) | {"roi_type": roi_type, "stage": stage} | select_scalars(roi | roi[stage])
                if stage == BEFORE:
                    row |= dict.fromkeys(("model", "strength", "weights"))
                yield row | {"shift_hu": roi["shift_hu"].value if stage == AFTER and roi["shift_hu"] else None}


def create_views(result: PhantomResult, volume: Volume, denoised: np.ndarray | None, label: str) -> list[View]:
    """Return views that together show every insert, and the squares of every region in one of its slices."""
    indices = list(group_by_slice([item.insert for item in result.inserts]))
    for item in result.regions:
        if item.region.corners.keys().isdisjoint(indices):
            indices.append(list(item.region.corners)[len(item.region.corners) // 2])
    views = []
    for index in indices:
        inserts = [item for item in result.inserts if index in item.insert.slices]
        regions = [item for item in result.regions if index in item.region.corners]
        overlays = [
            Overlay("square", row, column, item.region.size_px / 2, "" if number else item.name)
            for item in regions
            for number, (row, column) in enumerate(
                (item.region.corners[index] + (item.region.size_px - 1) / 2).tolist()
            )
        ]
        for insert in inserts:
            row, column, radius_px = np.divide(insert.insert.disc.circle, volume.pixel_mm).tolist()
            overlays.append(Overlay("roi", row, column, insert.roi_radius_mm / volume.pixel_mm))
            overlays.append(Overlay("roi", row, column, radius_px, insert.name))
        contents = [f"{len(inserts)} insert{'s' * (len(inserts) > 1)}"] * bool(inserts) + [x.name for x in regions]
        before = np.array(volume.hu[index])
        after = None if denoised is None else np.array(denoised[index])
        view_label = f"{label}, slice {index + 1} of {len(volume.hu)}: {', '.join(contents)}"
        views.append(View(view_label, before, after, None, (volume.pixel_mm, volume.pixel_mm), overlays))
    return views
