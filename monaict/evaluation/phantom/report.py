"""The content of the phantom report."""

import math
from collections.abc import Sequence

import numpy as np

from monaict.evaluation.checks import Check
from monaict.evaluation.phantom.measure import AFTER, BEFORE, MIN_TTF_DIAMETER_MM, MIN_TTF_TOTAL_CNR
from monaict.evaluation.phantom.summary import Summary
from monaict.evaluation.report.content import Highlight, Line, Plot, Report, Section, Table, View

_MAX_PLOTTED_INSERTS, _MAX_PLOTTED_REGIONS, _MAX_VIEW_PIXELS = 4, 8, 24 * 512 * 512
_FREQUENCY_LABEL = "Frequency (cycles/mm)"
_SCOPE = (
    "The ROIs were placed automatically: check them in the viewer. Inserts are not identified by material, so CT "
    "numbers are not compared with nominal values."
)


def build_phantom_report(
    series_list: Sequence[Summary],
    checks: Sequence[Check],
    views: Sequence[View],
    *,
    models: Sequence[str],
    task_diameter_mm: float,
    warnings: Sequence[str],
    unmeasured: Sequence[str],
) -> Report:
    """Build the page from the entries of `series` in `metrics.json`. `models` is empty if nothing was denoised."""
    inserts, regions = ([roi for series in series_list for roi in series[key]] for key in ("inserts", "regions"))
    summary = (
        f"Measured {_format_count(len(inserts), 'insert')} and {_format_count(len(regions), 'uniform region')} in "
        f"{len(series_list)} series."
    )
    unmeasured = list(unmeasured)
    if models and not regions:
        unmeasured.append("noise and false structures (no uniform region)")
    if models and not any(check.topic == "Resolution" for check in checks):
        unmeasured.append("resolution (no insert with a TTF)")
    view_count = max(int((np.cumsum([view.before.size for view in views]) <= _MAX_VIEW_PIXELS).sum()), 1)
    if view_count < len(views):
        warnings = [
            *warnings,
            f"The viewer shows {view_count} of {len(views)} slices; analyse fewer series to see all.",
        ]
    sections = []
    for series in series_list:
        sections += [_build_insert_section(series, task_diameter_mm)] if series["inserts"] else []
        sections += [_build_region_section(series)] if series["regions"] else []
    return Report(
        title="Phantom analysis",
        subtitle=f"Denoised with: {'; '.join(models)}." if models else "The scan as given, with no denoised series.",
        summary=summary,
        scope=_SCOPE + (" The checks compare each ROI with the same ROI in the original." if models else ""),
        checks=checks,
        highlights=_build_highlights(series_list[0], is_only_series=len(series_list) == 1),
        views=views[:view_count],
        sections=[*sections, _build_acquisition_section(series_list)],
        warnings=warnings,
        unmeasured=unmeasured,
    )


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _format_stages(roi: Summary, key: str, spec: str) -> str:
    values = [roi[stage][key] for stage in (BEFORE, AFTER) if stage in roi]
    if not any(map(math.isfinite, values)):
        return "n/a"
    return " → ".join(format(value, spec) if math.isfinite(value) else "n/a" for value in values)


def _format_slices(roi: Summary) -> str:
    return " to ".join(map(str, dict.fromkeys((roi["first_slice"], roi["last_slice"]))))


def _sort_by_contrast(series: Summary) -> list[Summary]:
    """Return the inserts that have a TTF, the faintest first."""
    inserts = [insert for insert in series["inserts"] if not insert["no_ttf_reason"]]
    return sorted(inserts, key=lambda insert: abs(insert[BEFORE]["contrast_hu"]))


def _describe_insert(insert: Summary) -> str:
    return f"insert {insert['roi']} ({insert[BEFORE]['contrast_hu']:+.0f} HU)"


def _build_highlights(series: Summary, *, is_only_series: bool) -> list[Highlight]:
    figures = []
    if series["regions"]:
        region = max(series["regions"], key=lambda region: (not region["has_inserts"], region["square_count"]))
        figures.append((region, "noise_sd_hu", ".1f", f"Noise SD (HU), region {region['roi']}"))
        figures.append((region, "mean_frequency_per_mm", ".2f", f"NPS mean frequency (/mm), region {region['roi']}"))
    if inserts := _sort_by_contrast(series):
        for insert in inserts[:1] + inserts[1:][-1:]:
            figures.append((insert, "ttf50_per_mm", ".2f", f"TTF50 (/mm), {_describe_insert(insert)}"))
        figures.append((inserts[0], "npwe_d_prime", ".1f", f"NPWE d', {_describe_insert(inserts[0])}"))
    suffix = "" if is_only_series else f", series {series['series']}"
    return [Highlight(_format_stages(roi, key, spec), label + suffix) for roi, key, spec, label in figures]


def _create_lines(roi: Summary, key: str, label: str, color_index: int, max_frequency_per_mm: float) -> list[Line]:
    lines = []
    for stage in filter(roi.__contains__, (BEFORE, AFTER)):
        frequency, values = np.array(roi[stage]["frequency_per_mm"]), np.array(roi[stage][key])
        mask = frequency <= max_frequency_per_mm
        if stage == BEFORE and AFTER in roi:
            lines.append(Line("", frequency[mask], values[mask], color_index, "dashed"))
        else:
            lines.append(Line(label, frequency[mask], values[mask], color_index))
    return lines


def _describe_stages(roi: Summary) -> str:
    return " Values read before → after denoising, and dashed lines are before." if AFTER in roi else ""


def _build_insert_section(series: Summary, task_diameter_mm: float) -> Section:
    inserts, with_ttf = series["inserts"], _sort_by_contrast(series)
    is_denoised = AFTER in inserts[0]
    ct_rows = [
        [
            insert["roi"],
            _format_slices(insert),
            f"{insert['diameter_mm']:.1f}",
            _format_stages(insert, "mean_hu", "z.1f"),
            *([f"{insert['shift_hu']:+z.1f}"] if is_denoised else []),
            _format_stages(insert, "contrast_hu", "z.1f"),
            _format_stages(insert, "cnr", ".1f"),
        ]
        for insert in inserts
    ]
    ttf_rows = [
        [
            insert["roi"],
            f"No TTF: {insert['no_ttf_reason']}" if insert["no_ttf_reason"] else insert["noise_region"] or "none",
            f"{insert[BEFORE]['contrast_hu']:+z.0f}",
            f"{insert['total_cnr']:.0f}",
            _format_stages(insert, "ttf50_per_mm", ".3f"),
            _format_stages(insert, "ttf10_per_mm", ".3f"),
            _format_stages(insert, "npwe_d_prime", ".1f"),
        ]
        for insert in inserts
    ]
    plotted_indices = np.unique(np.linspace(0, len(with_ttf) - 1, min(len(with_ttf), _MAX_PLOTTED_INSERTS)).round())
    plotted = [with_ttf[int(index)] for index in plotted_indices]
    # Beyond the TTF10, the curves show only noise.
    limit_per_mm = 1.25 * np.nan_to_num(plotted[-1][BEFORE]["ttf10_per_mm"], nan=math.inf) if plotted else 0
    lines = [
        line
        for index, insert in enumerate(plotted)
        for line in _create_lines(insert, "ttf", _describe_insert(insert), index, limit_per_mm)
    ]
    contrasts_hu = [abs(insert[BEFORE]["contrast_hu"]) for insert in with_ttf]
    points = [
        Line(stage * is_denoised, contrasts_hu, [x[stage]["ttf50_per_mm"] for x in with_ttf], index, "points")
        for index, stage in enumerate((BEFORE, AFTER)[: 1 + is_denoised])
        if len(with_ttf) > 1
    ]
    ct_columns = ["Insert", "Slices", "Diameter (mm)", "CT number (HU)", *["Shift (HU)"] * is_denoised]
    ttf_columns = ["Insert", "NPS for d'", "Contrast (HU)", "Total CNR", "TTF50 (/mm)", "TTF10 (/mm)", "NPWE d'"]
    return Section(
        f"Inserts, series {series['series']}",
        "The CT number is the mean in the inner circle of the overlay. Contrast and CNR refer to the surrounding "
        "material and its SD. The task transfer function (TTF) needs a clean edge, a diameter of "
        f"{MIN_TTF_DIAMETER_MM:g} mm and a total CNR (in the mean of the slices) of {MIN_TTF_TOTAL_CNR:g}. The NPWE d' "
        f"is for a {task_diameter_mm:g} mm disc with the insert's contrast and TTF. It assumes a linear system, so it "
        "can overstate a nonlinear denoiser's benefit, and does not justify a dose reduction."
        + _describe_stages(inserts[0]),
        [
            Plot("Task transfer function", _FREQUENCY_LABEL, "TTF", lines),
            Plot("Resolution against contrast", "Absolute contrast (HU)", "TTF50 (cycles/mm)", points),
        ],
        [
            Table("CT numbers and CNR", [*ct_columns, "Contrast (HU)", "CNR"], ct_rows, 2, expanded=True),
            Table("Resolution and detectability", ttf_columns, ttf_rows, 2, expanded=True),
        ],
    )


def _build_region_section(series: Summary) -> Section:
    regions = series["regions"]
    columns = {
        "CT number (HU)": ("mean_hu", "z.1f"),
        "Noise SD (HU)": ("noise_sd_hu", ".2f"),
        "Mean frequency (/mm)": ("mean_frequency_per_mm", ".3f"),
        "Peak frequency (/mm)": ("peak_frequency_per_mm", ".2f"),
    } | ({"Excess kurtosis": ("excess_kurtosis", "z.2f")} if AFTER in regions[0] else {})
    rows = [
        [
            region["roi"] + (", between inserts" if region["has_inserts"] else ""),
            _format_slices(region),
            str(region["square_count"]),
            *(_format_stages(region, key, spec) for key, spec in columns.values()),
        ]
        for region in regions
    ]
    lines = [
        line
        for index, region in enumerate(regions[:_MAX_PLOTTED_REGIONS])
        for line in _create_lines(region, "power_hu2_mm2", region["roi"], index, math.inf)
    ]
    shapes = [Line("", line.x, np.divide(line.y, max(line.y) or 1), line.color_index, line.style) for line in lines]
    size_px = regions[0]["square_size_px"]
    return Section(
        f"Uniform regions, series {series['series']}",
        f"The noise power spectrum (NPS) of squares of {size_px} pixels ({size_px * series['pixel_mm']:.0f} mm), each "
        "detrended by a plane. A lower mean frequency means coarser noise."
        + (" An excess kurtosis well above 0 means structures built from noise." if AFTER in regions[0] else "")
        + _describe_stages(regions[0]),
        [
            Plot("Noise power", _FREQUENCY_LABEL, "NPS (HU² mm²)", lines),
            Plot("Texture: each curve scaled to its peak", _FREQUENCY_LABEL, "Relative NPS", shapes),
        ],
        [Table("CT number, noise level and texture", ["Region", "Slices", "Squares", *columns], rows, 2)],
    )


def _build_acquisition_section(series_list: Sequence[Summary]) -> Section:
    columns = {"Series": "series", "Kernel": "kernel", "DICOM number": "series_number"}
    columns |= {"kVp": "kvp", "keV": "energy_kev", "CTDIvol (mGy)": "ctdi_vol_mgy", "Slices": "slice_count"}
    columns |= {"Thickness (mm)": "slice_thickness_mm", "Pixel (mm)": "pixel_mm"}
    rows = [
        [f"{value:.3g}" if isinstance(value, float) else str(value or "n/a") for value in map(x.get, columns.values())]
        for x in series_list
    ]
    return Section(
        "Scans", "As recorded in the original's header.", tables=[Table("Acquisition", list(columns), rows, 2)]
    )
