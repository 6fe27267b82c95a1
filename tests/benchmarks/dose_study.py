"""Rewrite the tables of docs/results/dose-study.md: `python -m tests.benchmarks.dose_study`.

Needs MONAICT_TEST_DATA. The reports stay in build/benchmarks/dose-study.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np

from monaict.evaluation.dose_study.lesions import DEFAULT_LESIONS, render_lesion
from monaict.evaluation.dose_study.scene import compute_roi_size, create_noise_source
from monaict.evaluation.dose_study.sites import find_sites
from monaict.evaluation.dose_study.slice_noise import correlate_squares, measure_slice_correlation
from monaict.evaluation.nps import cut_squares
from monaict.evaluation.observer import compute_channel_responses, create_npwe_template
from monaict.io import find_series
from monaict.simulation.noise_model import measure_noise, select_fit_slices
from monaict.workflows.dose_study import DEFAULT_DOSES, run_dose_study
from tests.benchmarks.case import BUILD, ROOT, format_markdown_table
from tests.benchmarks.harness import replace_section

DATA = Path(os.environ.get("MONAICT_TEST_DATA", ""))
PAGE = ROOT / "docs" / "results" / "dose-study.md"
REDUCED_SIZE = {"sites": 12, "repeats": 8, "doses": (0.5, 0.1)}
SCANS = {
    "Liver, GE, 2.5 mm": ("routine/test/hcc-015", {}),
    "Chest, GE, 2.5 mm": ("routine/test/lidc-0003", REDUCED_SIZE),
    "Abdomen, Siemens, 5 mm": ("ldct-pairs/test/L134/full", REDUCED_SIZE),
    "Water phantom, GE, 5 mm": ("phantoms/ge-water", REDUCED_SIZE),
}
SUMMARY_COLUMNS = ["Scan", "Sites x repeats", "Supported dose", "Dose by noise SD", "Simulated / scan's noise"]
TASK_COLUMNS = ["Scan", "Lesion", "Observer", "Denoised", "Gaussian, equal noise", "Slice average"]
SLICES_PER_PATIENT, FIELD_COUNT = 4, 4


def format_dose(dose):
    return f"{'≤' if dose <= min(DEFAULT_DOSES) else '≥' if dose >= 2 else ''}{100 * dose:.0f}"


def format_interval(interval):
    return "{} ({} to {})".format(*(format_dose(interval[key]) for key in ("value", "low", "high")))


def iterate_study_tables(model):
    """Yield the section's text after each scan, so that an interrupted run keeps its results."""
    rows, summary_rows = [], []
    for name, (path, size) in SCANS.items():
        series_list = find_series(DATA / path).series
        source = series_list[-1].path if len(series_list) == 1 else series_list[-1].files[0]
        start_s = time.process_time()
        output_directory = BUILD / "dose-study" / path.replace("/", "-")
        metrics = run_dose_study(source, output_directory, model=model, overwrite=True, **size)
        print(f"{name}: {time.process_time() - start_s:.0f} s of CPU time. {metrics['summary']}", flush=True)
        summary_rows.append(
            [
                name,
                f"{len(metrics['sites'])} x {metrics['repeats']}",
                format_dose(metrics["supported_dose"]),
                format_dose(metrics["noise_sd_matched_dose"]["value"]),
                f"{metrics['simulated_over_measured_noise']:.2f}",
            ]
        )
        for task in metrics["matched_doses"]:
            intervals = [format_interval(task[method]) for method in ("denoised", "gaussian", "slice_average")]
            rows.append([name, task["lesion"]["name"], task["observer"].upper(), *intervals])
        tables = (format_markdown_table(SUMMARY_COLUMNS, summary_rows), format_markdown_table(TASK_COLUMNS, rows))
        yield "\n\n".join([f"Model `{model}`, weights `{metrics['weights'][:12]}`.", *tables])


def compare_quarter_dose(directory, slice_count=SLICES_PER_PATIENT):
    """Return a pair's site count, its real and simulated added variances (2, statistics), and both correlations."""
    full, quarter = (find_series(directory / name).series[0] for name in ("full", "quarter"))
    sample, thickness_mm = full.take(select_fit_slices(full.shape[0])), full.slice_thickness_mm
    model = measure_noise(sample.filled, full.pixel_spacing_mm, slice_thickness_mm=thickness_mm, padding=sample.padding)
    pixel_spacing_mm = full.pixel_spacing_mm[0]
    size = compute_roi_size(DEFAULT_LESIONS, pixel_spacing_mm)
    liver, calcification = (
        render_lesion(lesion, model.protocol, size, slice_thickness_mm=thickness_mm, slice_offsets_mm=np.zeros(1))[0]
        for lesion in DEFAULT_LESIONS
    )
    npwe_templates = [create_npwe_template(signal, full.pixel_spacing_mm)[0] for signal in (liver, calcification)]
    # A zero-mean template ignores any CT number offset between the two real series.
    templates = np.stack([*npwe_templates, liver - liver.mean()])

    def sum_variances(squares):
        responses = compute_channel_responses(squares, templates)
        return np.append(squares.var(axis=(1, 2)).sum(), np.square(responses).sum(axis=0))

    first_slices = [index for run in full.runs for index in run[:-1]]
    variances, corners_by_slice, real_correlations = np.zeros((2, 4)), {}, []
    for index in first_slices[:: -(-len(first_slices) // slice_count)]:
        slab = full.take([index])
        corners = find_sites(slab.filled[0], size, pixel_spacing_mm=pixel_spacing_mm, noise_sd_hu=model.noise_sd_hu)
        if not len(corners):
            continue
        corners_by_slice[index] = corners
        added = quarter.read(index, index + 2).filled - full.read(index, index + 2).filled
        real, adjacent = (cut_squares(image, corners, size) for image in added)
        real_correlations += list(
            correlate_squares(*(x - x.mean(axis=(1, 2), keepdims=True) for x in (real, adjacent)))
        )
        draw_noise = create_noise_source(slab, model, (0, index))
        low, high = (sum_variances(cut_squares(draw_noise(dose, FIELD_COUNT), corners, size)) for dose in (0.25, 1))
        variances += [sum_variances(real), (low - high) / FIELD_COUNT]
    correlations = measure_slice_correlation(full, corners_by_slice, size, 1)[1], np.median(real_correlations)
    return len(real_correlations), variances, correlations


def iterate_quarter_dose_tables():
    columns = ["Patient", "Sites", "Pixel SD", "Liver, NPWE", "Calcification, NPWE", "Liver, matched filter"]
    rows, site_counts, ratios = [], [], []
    for directory in sorted(DATA.glob("ldct-pairs/*/L*"), key=lambda path: path.name, reverse=True):
        if directory.name != "L077":
            site_count, (real, simulated), correlations = compare_quarter_dose(directory)
            site_counts.append(site_count)
            ratios.append(real / simulated)
            rows.append([directory.name, str(site_count), *(f"{x:.2f}" for x in (*ratios[-1] ** -0.5, *correlations))])
            pooled = np.average(ratios, axis=0, weights=site_counts) ** -0.5
            pooled_row = ["Pooled", str(sum(site_counts)), *(f"{x:.2f}" for x in pooled), "", ""]
            yield format_markdown_table([*columns, "Correlation, measured", "Correlation, real"], [*rows, pooled_row])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="redcnn-lite")
    parser.add_argument("--only", choices=["studies", "quarter-dose"], help="only `studies` depends on the model")
    arguments = parser.parse_args()
    if arguments.only != "quarter-dose":
        for text in iterate_study_tables(arguments.model):
            replace_section(PAGE, "studies", text)
    if arguments.only != "studies":
        for text in iterate_quarter_dose_tables():
            replace_section(PAGE, "quarter-dose", text)


if __name__ == "__main__":
    main()
