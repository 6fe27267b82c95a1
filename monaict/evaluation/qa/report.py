"""The report on a phantom test."""

from collections.abc import Sequence

import numpy as np

from monaict.evaluation.checks import Z_95
from monaict.evaluation.kurtosis import BACKGROUND_SIGMA_PX
from monaict.evaluation.observer import Detectability
from monaict.evaluation.qa.measure import LARGE_LESION, LESIONS, SMALL_LESION, Measurements
from monaict.evaluation.qa.suite import NOISE_FREE, QaResult
from monaict.evaluation.qa.verdict import MAX_CHECKED_CALCIFICATION_NOISE_SD_HU
from monaict.evaluation.report.content import Highlight, Line, Plot, Report, Section, Table, View
from monaict.evaluation.report.noise_section import build_noise_section

_ANATOMY_LABELS = {"inserts": "Inserts", "liver": "Abdomen", "chest": "Chest"}
_D_PRIME_COLUMNS = ["d' before", "d' after", "After/before, paired (%)"]


def build_qa_report(result: QaResult, subtitle: str) -> Report:
    scans = result.measurements
    insert_scans = [scan for scan in scans if scan.ct_numbers]
    lesion_scans = [scan for scan in scans if scan.lesions]
    sections = [
        build_noise_section({scan.protocol.name: scan.noise for scan in scans}, "the uniform phantom"),
        _build_kurtosis_section(scans),
    ]
    if insert_scans:
        sections += [_build_ct_number_section(insert_scans), _build_resolution_section(insert_scans)]
    if lesion_scans:
        sections += [_build_lesion_section(lesion_scans), _build_detectability_section(lesion_scans)]
    if any(scan.calcification for scan in scans):
        sections.append(_build_calcification_section(scans))
    if any(scan.iodine_calcium for scan in scans):
        sections.append(_build_material_section(scans))
    summary, highlights = _summarize_tradeoffs(scans)
    return Report(
        title="Phantom test of a CT denoiser",
        subtitle=subtitle,
        summary=summary,
        scope="These are simulated scans with a known truth, and no substitute for a test on your own scanner. "
        "Low-contrast resolution and noise texture have no limit. Each ± is a standard error.",
        checks=result.checks,
        highlights=highlights,
        views=_select_views(result),
        sections=sections,
        unmeasured=[] if lesion_scans else ["low-contrast lesions, metal and resolution at this noise level"],
    )


def _summarize_tradeoffs(scans: Sequence[Measurements]) -> tuple[str, list[Highlight]]:
    """Return the noise reduction beside its worst costs, as a sentence and as highlights."""

    def compute_change_percent(scan: Measurements, key: str) -> float:
        return 100 * (scan.noise["after"][key] / scan.noise["before"][key] - 1)

    low, high = np.quantile([compute_change_percent(scan, "noise_sd_hu") for scan in scans], [0, 1])
    noise_change = f"{low:+z.0f}%" if round(low) == round(high) else f"{high:+z.0f} to {low:+z.0f}%"
    highlights, costs = [Highlight(noise_change, "Noise SD")], []
    if low_contrast_scans := [scan for scan in scans if "low contrast" in scan.resolution]:
        scan = min(low_contrast_scans, key=lambda scan: scan.resolution["low contrast"].ttf50_ratio.value)
        resolution = scan.resolution["low contrast"]
        change, task = f"{100 * (resolution.ttf50_ratio.value - 1):+z.0f}%", f"TTF50 at {resolution.contrast_hu:.0f} HU"
        costs.append(f"low-contrast resolution ({task}) {change}")
        highlights.append(Highlight(change, f"{task}, {scan.protocol.name}"))
    scan = min(scans, key=lambda scan: compute_change_percent(scan, "mean_frequency_per_mm"))
    change = f"{compute_change_percent(scan, 'mean_frequency_per_mm'):+z.0f}%"
    costs.append(f"mean frequency of the noise {change}")
    highlights.append(Highlight(change, f"Mean noise frequency, {scan.protocol.name}"))
    if calcifications := {scan.protocol.name: scan.calcification for scan in scans if scan.calcification}:
        name, calcification = min(calcifications.items(), key=lambda item: item[1].peak_ratio.value)
        change = f"{100 * (calcification.peak_ratio.value - 1):+z.0f}%"
        task = f"of a {calcification.diameter_mm:g} mm calcification"
        costs.append(f"peak {task} {change}")
        highlights.append(Highlight(change, f"Peak {task}, {name}"))
    return f"Noise SD {noise_change}. {'At worst' if len(scans) > 1 else 'Cost'}: {', '.join(costs)}.", highlights


def _select_views(result: QaResult) -> list[View]:
    """Return the noisiest examples and the worst uniform phantom. All of them would make the page too large."""
    scans = result.measurements
    selection = [(scan, "inserts") for scan in scans if scan.ct_numbers][-2:]
    selection += [(scan, "lesions") for scan in scans if scan.lesions][-2:]
    selection += [(scan, "iodine") for scan in scans if scan.iodine_calcium][-1:]
    selection += [(scan, "calcification") for scan in scans if scan.calcification]
    selection += [(max(scans, key=lambda scan: scan.kurtosis.after.value), "uniform")]
    views = [
        View(
            f"{name.title()}, {scan.protocol.name}",
            *result.examples[scan.protocol.name][name],
            (scan.protocol.pixel_spacing_mm,) * 2,
        )
        for scan, name in selection
    ]
    noise_free = result.examples[NOISE_FREE].items()
    return views + [View(f"{_ANATOMY_LABELS[name]}, {NOISE_FREE}", *example, (1, 1)) for name, example in noise_free]


def _build_kurtosis_section(scans: Sequence[Measurements]) -> Section:
    rows = [
        [
            scan.protocol.name,
            f"{scan.protocol.pixel_spacing_mm:.2f}",
            f"{scan.kurtosis.before:z.2f}",
            f"{scan.kurtosis.after:z.2f}",
        ]
        for scan in scans
    ]
    return Section(
        "False structures",
        f"The excess kurtosis of the uniform phantom, after subtracting a Gaussian blur of {BACKGROUND_SIGMA_PX:g} "
        "pixels. Noise gives 0. Specks or clusters that a denoiser builds out of noise raise it.",
        tables=[Table("Excess kurtosis", ["Scan", "Pixel (mm)", "Before", "After"], rows)],
    )


def _build_ct_number_section(scans: Sequence[Measurements]) -> Section:
    lines, names = [], [scan.protocol.name for scan in scans]
    for index, scan in enumerate(scans):
        inserts = scan.ct_numbers.values()
        true_hu, shifts_hu = [insert.true_hu for insert in inserts], [insert.shift_hu.value for insert in inserts]
        errors = [Z_95 * insert.shift_hu.standard_error for insert in inserts]
        lines.append(Line(scan.protocol.name, true_hu, shifts_hu, index, error=errors))
    columns = [scan.ct_numbers | {f"metal, {name}": pin for name, pin in scan.metal.items()} for scan in scans]
    rows = [
        [name, f"{insert.true_hu:z.0f}", *(f"{column[name].shift_hu:+z.2f}" for column in columns)]
        for name, insert in columns[0].items()
    ]
    return Section(
        "CT numbers",
        "The mean of the inner 70% of each insert, minus its true value. Each noise field is used with both signs, so "
        "the input's shift is exactly zero.",
        [Plot("Shift, with its 95% interval", "True CT number (HU)", "Shift (HU)", lines)],
        [Table("Shift in HU", ["Insert", f"True HU, {names[0]}", *names], rows)],
    )


def _build_resolution_section(scans: Sequence[Measurements]) -> Section:
    plots, rows = [], []
    for scan in scans:
        input_ttf = scan.resolution["high contrast"].before
        in_range = input_ttf.frequency_per_mm <= 1.3 * input_ttf.find_frequency(0.1)
        frequency = input_ttf.frequency_per_mm[in_range]
        lines = [Line("before", frequency, input_ttf.value[in_range], style="dashed")]
        for index, (task, resolution) in enumerate(scan.resolution.items()):
            contrast, curves = f"{resolution.contrast_hu:+.0f} HU", (resolution.before, resolution.after)
            lines.append(Line(f"after, {contrast}", frequency, resolution.after.value[in_range], index))
            cells = [f"{ttf.find_frequency(level):.3f}" for level in (0.5, 0.1) for ttf in curves]
            rows.append(
                [scan.protocol.name, f"{task}, {contrast}", *cells, f"{resolution.ttf50_ratio.to_percent():.1f}"]
            )
        plots.append(Plot(scan.protocol.name, "Frequency (cycles/mm)", "TTF", lines))
    columns = ["Scan", "Edge", "TTF50 before", "TTF50 after", "TTF10 before", "TTF10 after", "TTF50 retained (%)"]
    return Section(
        "Resolution",
        "The task transfer function (TTF), from the circular edge of an insert in the mean of all its scans. A "
        "denoiser can keep strong edges and blur faint ones, so it is given at several contrasts.",
        plots,
        [Table("Frequencies in cycles/mm", columns, rows, label_column_count=2)],
    )


def _build_lesion_section(scans: Sequence[Measurements]) -> Section:
    plots = []
    for scan in scans[-2:]:
        lines = []
        for index, contrast_hu in enumerate(dict.fromkeys(contrast for _, contrast in LESIONS)):
            lesions = [lesion for lesion in scan.lesions if lesion.contrast_hu == contrast_hu]
            ratios = [lesion.contrast_ratio.to_percent() for lesion in lesions]
            diameters_mm, errors = [x.diameter_mm for x in lesions], [Z_95 * x.standard_error for x in ratios]
            lines.append(Line(f"{contrast_hu:+g} HU", diameters_mm, [x.value for x in ratios], index, error=errors))
        plots.append(Plot(scan.protocol.name, "Diameter (mm)", "Contrast retained (%)", lines, baseline=100))
    rows = [
        [f"{key[0]:g} mm", f"{key[1]:+g} HU"]
        + [f"{scan.get_lesion(key).contrast_ratio.to_percent():.1f}" for scan in scans]
        for key in sorted(LESIONS)
    ]
    columns = ["Diameter", "Contrast", *(scan.protocol.name for scan in scans)]
    checks_small_lesion = scans[0].protocol.limits.min_small_lesion_contrast_percent is not None
    checked = [LARGE_LESION, SMALL_LESION] if checks_small_lesion else [LARGE_LESION]
    return Section(
        "Lesion contrast",
        "Each lesion is scanned present and absent in the same noise. Its contrast is the mean difference over the "
        f"inner 80% of its diameter. Checked: {' and '.join(f'{mm:g} mm at {hu:g} HU' for mm, hu in checked)}.",
        plots,
        [Table("Contrast retained, in % of the input's", columns, rows, label_column_count=2)],
    )


def _format_detectability(detectability: Detectability) -> list[str]:
    return [
        "{1:.{0}f} ({2:.{0}f} to {3:.{0}f})".format(digits, estimate.value, *estimate.interval)
        for estimate, digits in (
            (detectability.before, 2),
            (detectability.after, 2),
            (detectability.ratio.to_percent(), 1),
        )
    ]


def _build_detectability_section(scans: Sequence[Measurements]) -> Section:
    rows = [[scan.protocol.name, *_format_detectability(scan.detectability)] for scan in scans if scan.detectability]
    return Section(
        "Detectability",
        "A channelised Hotelling observer with six Laguerre-Gauss channels detects a lesion of {:g} mm and {:g} HU at "
        "a known location. It is close to the ideal observer, which no processing can help: a good denoiser leaves d' "
        "unchanged.".format(*SMALL_LESION),
        tables=[Table("With 95% bootstrap intervals", ["Scan", *_D_PRIME_COLUMNS], rows)],
    )


def _build_calcification_section(scans: Sequence[Measurements]) -> Section:
    rows = [
        [
            scan.protocol.name,
            f"{calcification.peak_hu:+g}",
            f"{calcification.peak_ratio.to_percent():.1f}",
            *_format_detectability(calcification.detectability),
        ]
        for scan in scans
        if (calcification := scan.calcification)
    ]
    return Section(
        "Calcification",
        "A 2 mm calcium sphere, blurred in the plane and across the slice, and scaled to the stated peak. The limits "
        f"apply up to {MAX_CHECKED_CALCIFICATION_NOISE_SD_HU:g} HU of noise.",
        tables=[Table("Peak and detectability", ["Scan", "Peak (HU)", "Peak retained (%)", *_D_PRIME_COLUMNS], rows)],
    )


def _build_material_section(scans: Sequence[Measurements]) -> Section:
    rows = [
        [
            scan.protocol.name,
            f"{lesion.diameter_mm:g} mm",
            f"{lesion.contrast_hu:+.0f}",
            f"{lesion.contrast_ratio.to_percent():.1f}",
        ]
        for scan in scans
        for lesion in scan.iodine_calcium
    ]
    columns = ["Scan", "Diameter", "True (HU)", "Retained (%)"]
    return Section(
        "Iodine and calcium",
        "Inserts of the two are equal at 70 keV and differ at other energies. A network that copies its prior loses "
        "that difference while its images look excellent.",
        tables=[Table("Iodine minus calcium", columns, rows, label_column_count=2)],
    )
