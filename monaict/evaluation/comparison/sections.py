"""The plots and tables of the report on denoised scans.

A few series are plotted slice by slice. A larger cohort gets one point for each series, and mean noise spectra.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from monaict.evaluation.comparison.cohort import ORIGINAL_METHOD, PairedDifference
from monaict.evaluation.comparison.measure import STAGES
from monaict.evaluation.comparison.summary import LESION_DIAMETER_MM, SAMPLE_SLICE_COUNT, VIF_SLICE_COUNT, Summary
from monaict.evaluation.comparison.verdict import MAX_LESION_SCALE_NOISE_HU, SOFT_TISSUE
from monaict.evaluation.image_metrics import Window
from monaict.evaluation.kurtosis import BACKGROUND_SIGMA_PX
from monaict.evaluation.report.content import Line, Plot, Section, Table
from monaict.evaluation.report.noise_section import build_noise_section

MAX_SERIES_PLOTTED_BY_SLICE = 4
_MAX_SPOT_ROWS = 30
_ORIGINAL_COLOR_INDEX = -1
_SCORE_DIGITS = {"psnr_db": 2, "rmse_hu": 1, "ssim": 4}
_SCORE_COLUMNS = ["Slices", "PSNR before (dB)", "PSNR after", "Gain", "RMSE before (HU)", "RMSE after"]
_SCORE_COLUMNS += ["SSIM before", "SSIM after"]
_METRIC_FORMATS = {
    "psnr_db": ("PSNR (dB)", 2),
    "ssim": ("SSIM", 4),
    "vif": ("VIF", 3),
    "noise_sd_hu": ("Noise SD (HU)", 2),
    "mean_frequency_per_mm": ("Mean noise frequency (/mm)", 3),
    "lesion_scale_sd_hu": (f"Noise at {LESION_DIAMETER_MM:g} mm (HU)", 2),
}

SliceValue = Callable[[Summary], float | None]


def build_sections(metrics: Summary) -> list[Section]:
    summaries = metrics["series"]
    sections = [_build_comparison_section(metrics["comparisons"])] if metrics["comparisons"] else []
    if any(summary["scores"] for summary in summaries):
        sections.append(_build_score_section(metrics))
    if any(summary["noise"] for summary in summaries):
        sections.append(_build_noise_section([summary for summary in summaries if summary["noise"]]))
    builders = (_build_ct_number_section, _build_structure_section, _build_scan_section)
    return sections + [build(summaries) for build in builders]


def format_number(value: float | None, spec: str) -> str:
    return "n/a" if value is None or math.isnan(value) else "∞" if value == math.inf else f"{value:{spec}}"


def _create_plot(
    summaries: Sequence[Summary],
    title: str,
    y_label: str,
    get_after: SliceValue,
    get_before: SliceValue | None = None,
    baseline: float | None = 0.0,
) -> Plot:
    """Plot a figure of each slice, or its mean in each series. The getters take an entry of a series' `slices`."""

    def collect_values(summary: Summary, get_value: SliceValue) -> np.ma.MaskedArray:
        return np.ma.masked_invalid(np.array([get_value(item) for item in summary["slices"]], dtype=float))

    lines = []
    if len(summaries) <= MAX_SERIES_PLOTTED_BY_SLICE:
        for index, summary in enumerate(summaries):
            numbers, label = range(1, len(summary["slices"]) + 1), summary["label"] if len(summaries) > 1 else ""
            if get_before and (values := collect_values(summary, get_before)).count():
                lines.append(Line("", numbers, values.filled(np.nan), index, "dashed"))
            if (values := collect_values(summary, get_after)).count():
                lines.append(Line(label, numbers, values.filled(np.nan), index))
        return Plot(title + (", dashed before denoising" if get_before else ""), "Slice", y_label, lines, baseline)
    groups = [(ORIGINAL_METHOD, _ORIGINAL_COLOR_INDEX, get_before, summaries)] if get_before else []
    for index, method in enumerate(dict.fromkeys(summary["method"] for summary in summaries)):
        groups.append((method, index, get_after, [summary for summary in summaries if summary["method"] == method]))
    for label, color_index, get_value, members in groups:
        means = {x["series"]: values.mean() for x in members if (values := collect_values(x, get_value)).count()}
        if means:
            lines.append(Line(label, list(means), list(means.values()), color_index, "points"))
    return Plot(f"{title}, mean of each series", "Series", y_label, lines, baseline)


def _build_comparison_section(comparisons: Sequence[PairedDifference]) -> Section:
    tables: dict[str, list[list[str]]] = {}
    for result in comparisons:
        name, digits = _METRIC_FORMATS[result.metric]
        tables.setdefault(f"{result.method} minus {result.baseline}", []).append(
            [
                name,
                f"{result.mean_difference:+z.{digits}f}",
                "{1:+z.{0}f} to {2:+z.{0}f}".format(digits, *result.interval),
                "< 0.001" if result.p_value < 0.001 else f"{result.p_value:.3f}",
                f"{result.higher_count} of {result.patient_count}",
            ]
        )
    columns = ["Metric", "Mean difference", "95% interval", "p", "Patients with a higher value"]
    return Section(
        "Paired comparison",
        "Each patient counts once, with the mean of the series that both methods cover. The test is a two-sided paired "
        "t-test, and p is Holm-adjusted over the pairs of methods. Scores use the first window.",
        tables=[Table(title, columns, rows) for title, rows in tables.items()],
    )


def _format_score_cells(score: Summary) -> list[str]:
    def format_distribution(distribution: dict[str, float], digits: int) -> str:
        sd = "" if math.isnan(distribution["sd"]) else f" ± {distribution['sd']:.{digits}f}"
        return format_number(distribution["mean"], f"z.{digits}f") + sd

    cells = [
        format_distribution(score[stage][key], digits) for key, digits in _SCORE_DIGITS.items() for stage in STAGES
    ]
    return [str(score["slices"]), *cells[:2], format_distribution(score["gain_db"], 2), *cells[2:]]


def _build_score_section(metrics: Summary) -> Section:
    def create_getter(stage: str, key: str) -> SliceValue:
        return lambda item: item["scores"][0][stage][key] if item["scores"] else None

    windows = {name: str(Window(*limits)) for name, limits in metrics["windows_hu"].items()}
    methods, summaries, first_window = metrics["methods"], metrics["series"], next(iter(windows.values()))
    tables = [
        Table(
            f"All slices, {method['name']}",
            ["Window", "Region", *_SCORE_COLUMNS],
            [[windows[score["window"]], score["region"], *_format_score_cells(score)] for score in method["scores"]],
            label_column_count=2,
        )
        for method in methods
    ]
    patients = [{**patient, "method": method["name"]} for method in methods for patient in method["patients"]]
    for key, groups in {"patient": patients, "series": summaries}.items():
        if len(groups) > len(methods):
            rows = [
                [str(group[key]), group["method"], *_format_score_cells(score)]
                for group in sorted(groups, key=lambda group: group[key])
                for score in group["scores"][:1]
            ]
            columns = [key.title(), "Method", *_SCORE_COLUMNS]
            tables.append(Table(f"Each {key}, {first_window}", columns, rows, label_column_count=2))
    rows = [[x["label"], *(format_number(x["vif"][stage], ".3f") for stage in STAGES)] for x in summaries if x["vif"]]
    title = f"Visual information fidelity (VIF) of up to {VIF_SLICE_COUNT} slices a series, {first_window}"
    tables.append(Table(title, ["Scan", "VIF before", "VIF after"], rows))
    plots = [
        _create_plot(
            summaries,
            f"{name}, {first_window}",
            name + unit,
            create_getter("after", key),
            create_getter("before", key),
            None,
        )
        for key, name, unit in (("psnr_db", "PSNR", " (dB)"), ("ssim", "SSIM", ""))
    ]
    return Section(
        "Against the reference",
        "Mean ± SD over slices. Both images are clipped to the window, whose width is the peak of PSNR. Plots and "
        "tables without a region exclude the rim of the scan field, where there is one. A reference with noise of its "
        "own caps these scores.",
        plots,
        tables,
    )


def _average_spectra(spectra: Sequence[Summary]) -> Summary:
    """Average NPS summaries of different pixel spacings, up to the lowest Nyquist frequency among them."""
    frequency = min((spectrum["frequency_per_mm"] for spectrum in spectra), key=lambda values: values[-1])
    powers = [np.interp(frequency, spectrum["frequency_per_mm"], spectrum["power_hu2_mm2"]) for spectrum in spectra]
    means = {key: np.mean([spectrum[key] for spectrum in spectra]) for key in ("noise_sd_hu", "mean_frequency_per_mm")}
    return means | {"frequency_per_mm": frequency, "power_hu2_mm2": np.mean(powers, axis=0)}


def _build_noise_section(summaries: Sequence[Summary]) -> Section:
    def create_getter(stage: str) -> SliceValue:
        return lambda item: item["noise_sd_hu"] and item["noise_sd_hu"][stage]

    region = "the most uniform tissue"
    section = build_noise_section({summary["label"]: summary["noise"] for summary in summaries}, region)
    plots = section.plots
    if len(summaries) > MAX_SERIES_PLOTTED_BY_SLICE:
        mean_spectra = {
            f"{method}, mean": {
                stage: _average_spectra([x["noise"][stage] for x in summaries if x["method"] == method])
                for stage in STAGES
            }
            for method in dict.fromkeys(summary["method"] for summary in summaries)
        }
        plots = build_noise_section(mean_spectra, region).plots
    noise_plot = _create_plot(summaries, "Noise", "SD (HU)", create_getter("after"), create_getter("before"))
    keys = {"noise_sd_hu": ".1f", "mean_frequency_per_mm": ".3f", "lesion_scale_sd_hu": ".1f"}
    rows = [
        [
            x["label"],
            *(f"{x['noise'][name][key]:{spec}}" for key, spec in keys.items() for name in ("after", "reference")),
        ]
        for x in summaries
        if "reference" in x["noise"]
    ]
    columns = ["Scan", *(name for key in keys for name in (f"{_METRIC_FORMATS[key][0]}, after", "Reference"))]
    tables = [*section.tables, Table("Residual noise against the reference's", columns, rows)]
    return replace(section, plots=[*plots, noise_plot], tables=tables)


def _build_ct_number_section(summaries: Sequence[Summary]) -> Section:
    def get_shift(item: Summary) -> float | None:
        return item["shift_hu"][SOFT_TISSUE].value if SOFT_TISSUE in item["shift_hu"] else None

    tissue_rows = [
        [summary["label"], name, f"{tissue['pixels']:,}", f"{tissue['mean_hu']:z.0f}", f"{tissue['shift_hu']:+z.2f}"]
        for summary in summaries
        for name, tissue in summary["ct_numbers"].items()
    ]
    roi_rows = [
        [summary["label"], name, *(f"{roi[stage][key]:z.1f}" for key in ("mean_hu", "sd_hu") for stage in STAGES)]
        for summary in summaries
        for name, roi in summary["rois"].items()
    ]
    tissue_columns = ["Scan", "Tissue", "Pixels", "Mean before (HU)", "Shift (HU)"]
    roi_columns = ["Scan", "ROI", "Mean before", "Mean after", "SD before", "SD after"]
    return Section(
        "CT numbers",
        "Denoised minus original, inside each tissue class and away from its edges, with the standard error.",
        [_create_plot(summaries, "Shift in water and soft tissue", "Shift (HU)", get_shift)],
        [
            Table("By tissue", tissue_columns, tissue_rows, label_column_count=2),
            Table("ROIs, in HU", roi_columns, roi_rows, label_column_count=2),
        ],
    )


def _build_structure_section(summaries: Sequence[Summary]) -> Section:
    def get_edge_loss(item: Summary) -> float | None:
        return item["edge_detail_removed_percent"] and item["edge_detail_removed_percent"].value

    spots = [(summary["label"], spot) for summary in summaries for spot in summary["spots"]]
    spot_rows = [
        [label, "erased" if spot["erased"] else "added"]
        + [f"{spot[key]:.0f}" for key in ("slice", "column", "row", "diameter_px", "significance")]
        for label, spot in sorted(spots, key=lambda item: -item[1]["significance"])[:_MAX_SPOT_ROWS]
    ]
    kurtosis_rows = [
        [x["label"], "phantom" if kurtosis.is_phantom else "tissue", str(kurtosis.tile_count)]
        + [
            format_number(value, "z.2f")
            for value in (kurtosis.before.value, kurtosis.after.value, kurtosis.worst_region_after)
        ]
        if (kurtosis := x["kurtosis"])
        else [x["label"], "no uniform region", "0", "n/a", "n/a", "n/a"]
        for x in summaries
    ]
    spot_columns = ["Scan", "Change", "Slice", "X", "Y", "Size (pixels)", "Change / noise SD"]
    kurtosis_columns = ["Scan", "Regions", "Tiles", "Before", "After", "After, worst region"]
    return Section(
        "Erased and added structures",
        "Edge detail is the fraction of fine structure at clear edges that appears in the removed noise. A spot is a "
        "round structure, 4 to 16 pixels wide, of which more than half is erased or added, by at least 6 SDs of the "
        f"local noise. Excess kurtosis is measured in the uniform regions of up to {SAMPLE_SLICE_COUNT} slices, after "
        f"subtracting a Gaussian blur of {BACKGROUND_SIGMA_PX:g} pixels. Noise gives 0 and false specks raise it. So "
        "do faint vessels that denoising uncovers, which is why tissue has a wider limit than a phantom, "
        f"and there is none if the original has over {MAX_LESION_SCALE_NOISE_HU:g} HU of noise at the "
        f"{LESION_DIAMETER_MM:g} mm scale.",
        [_create_plot(summaries, "Edge detail removed", "Removed (%)", get_edge_loss)],
        [
            Table("Excess kurtosis", kurtosis_columns, kurtosis_rows, label_column_count=2),
            Table(f"The most significant spots ({len(spot_rows)} of {len(spots)})", spot_columns, spot_rows, 2),
        ],
    )


def _build_scan_section(summaries: Sequence[Summary]) -> Section:
    def format_acquisition(acquisition: Summary) -> list[str]:
        specs = {
            "series_number": "d",
            "kvp": "g",
            "energy_kev": "g",
            "ctdi_vol_mgy": ".3g",
            "slice_thickness_mm": ".3g",
        }
        return [
            acquisition["fingerprint"],
            acquisition["kernel"],
            *(format_number(acquisition[key], spec) for key, spec in specs.items()),
            *(" x ".join(f"{x:.4g}" for x in acquisition[key]) for key in ("shape", "pixel_spacing_mm")),
        ]

    unique = {summary["series"]: summary for summary in summaries}.values()
    columns = ["Series", "Patient", "File hash", "Kernel", "Number in header", "kVp", "keV", "CTDIvol (mGy)"]
    columns += ["Thickness (mm)", "Slices, rows, columns", "Pixel (mm)"]
    originals = [[str(x["series"]), str(x["patient"]), *format_acquisition(x)] for x in unique]
    references = [
        [str(x["series"]), str(x["patient"]), *format_acquisition(x["reference"])] for x in unique if x["reference"]
    ]
    return Section(
        "Scans",
        "Series and patients are numbered in the order that the command printed, and results.csv gives the relative "
        "path of each original and reference. Slices count from 1, in order of position.",
        tables=[
            Table("The originals", columns, originals, 4),
            Table("The reference of each series", columns, references, 4),
        ],
    )
