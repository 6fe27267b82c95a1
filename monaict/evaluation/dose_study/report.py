"""The dose study's report, and the rows of its `results.csv`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from monaict.evaluation.dose_study.experiment import (
    METHODS,
    OBSERVERS,
    StudyResult,
    insert_lesions,
    select_centre_slices,
)
from monaict.evaluation.dose_study.lesions import Lesion
from monaict.evaluation.dose_study.patches import Denoiser
from monaict.evaluation.dose_study.scene import Scene
from monaict.evaluation.dose_study.slice_noise import iterate_noise_stacks
from monaict.evaluation.dose_study.statistics import MAX_MATCHED_DOSE, Interval, compute_interval
from monaict.evaluation.nps import cut_squares
from monaict.evaluation.report.content import Highlight, Line, Overlay, Plot, Report, Section, Table, View

_OBSERVER_LABELS = {"npwe": "human-like observer (NPWE)", "cho": "near-ideal observer (CHO)"}


@dataclass(frozen=True)
class Study:
    """A finished study. `noise_agreement` is the result of `measure_noise_agreement`."""

    scene: Scene
    lesions: Sequence[Lesion]
    result: StudyResult
    ctdi_vol_mgy: float | None
    noise_agreement: float

    @property
    def tasks(self) -> list[tuple[int, str]]:
        """Every (lesion index, observer)."""
        return list(product(range(len(self.lesions)), OBSERVERS))

    @property
    def method_labels(self) -> dict[str, str]:
        stack_length = len(self.scene.slice_correlation)
        labels = ("Unprocessed", "Denoised", "Gaussian, equal noise", f"Mean of {stack_length} slices")
        return dict(zip(METHODS, labels, strict=True))

    @property
    def supported_dose(self) -> float:
        """The lowest dose at which every task matches the full dose with confidence: the highest upper limit."""
        return min(max(self.result.match_d_prime("denoised", *task).high for task in self.tasks), 1.0)

    def find_worst_lesion(self, observer: str) -> int:
        return max(range(len(self.lesions)), key=lambda i: self.result.match_d_prime("denoised", i, observer).value)

    def convert_to_ctdi(self, dose: float) -> float | None:
        return dose * self.ctdi_vol_mgy if self.ctdi_vol_mgy else None

    def format_dose(self, dose: float) -> str:
        """Format a matched dose, which is only a bound at either end of its range."""
        bound = "≤" if dose <= self.result.doses[-1] else "≥" if dose >= MAX_MATCHED_DOSE else ""
        return f"{bound}{dose:.0%}"

    def format_interval(self, dose: Interval) -> str:
        value, low, high = map(self.format_dose, (dose.value, dose.low, dose.high))
        return value if low == high else f"{value} ({low} to {high})"

    def format_ctdi(self, dose: float) -> str:
        return f", CTDIvol {self.convert_to_ctdi(dose):.1f} mGy" if self.ctdi_vol_mgy else ""


def list_result_rows(study: Study) -> list[dict[str, Any]]:
    """Return one row for each lesion, observer, method and dose."""
    rows, result = [], study.result
    for (lesion_index, observer), method in product(study.tasks, METHODS):
        lesion, matched = study.lesions[lesion_index], result.match_d_prime(method, lesion_index, observer)
        for index, d_prime in enumerate(map(compute_interval, result.get_d_prime(method, lesion_index, observer))):
            measurement = result.measurements[method][index]
            rows.append(
                {
                    "lesion": lesion.name,
                    "diameter_mm": lesion.diameter_mm,
                    "contrast_hu": lesion.contrast_hu,
                    "observer": observer,
                    "method": method,
                    "dose": result.doses[index],
                    "ctdi_vol_mgy": study.convert_to_ctdi(result.doses[index]),
                    "d_prime": d_prime.value,
                    "d_prime_low": d_prime.low,
                    "d_prime_high": d_prime.high,
                    "noise_sd_hu": measurement.noise_sd_hu[0],
                    "retained_contrast": measurement.retained_contrast[lesion_index, 0],
                    "matched_dose": matched.value,
                    "matched_dose_low": matched.low,
                    "matched_dose_high": matched.high,
                }
            )
    return rows


def summarize_study(study: Study) -> dict[str, Any]:
    """Return the study's entries in `metrics.json`."""
    result, scene = study.result, study.scene
    return {
        "supported_dose": study.supported_dose,
        "matched_doses": [
            {"lesion": study.lesions[index], "observer": observer}
            | {method: result.match_d_prime(method, index, observer) for method in METHODS[1:]}
            for index, observer in study.tasks
        ],
        "noise_sd_matched_dose": result.match_noise_sd("denoised"),
        "ctdi_vol_mgy": study.ctdi_vol_mgy,
        "gaussian_sigmas_mm": result.gaussian_sigmas_mm,
        "slice_correlation": scene.slice_correlation if scene.is_correlation_measured else None,
        "simulated_over_measured_noise": study.noise_agreement,
        "roi_size_px": scene.roi_size,
        "sites": [
            {"slice": scene_slice.index + 1, "row": row, "column": column}
            for scene_slice in scene.slices
            for row, column in scene_slice.corners + scene.roi_size // 2
        ],
        "results": list_result_rows(study),
    }


def create_views(scene: Scene, denoiser: Denoiser, doses: np.ndarray) -> list[View]:
    """Return the first slice at each dose and the others at the lowest, with the lesions alternating between sites."""
    views = []
    for scene_slice, dose in [*product(scene.slices[:1], doses), *product(scene.slices[1:], doses[-1:])]:
        corners, radius_px = scene_slice.corners, scene.roi_size / 2
        fields = scene_slice.draw_noise(float(dose), len(scene.slice_correlation))
        (noise,) = iterate_noise_stacks(fields, scene.slice_correlation, 1)
        stack = noise + insert_lesions(scene_slice, scene.signals[np.arange(len(corners)) % len(scene.signals)])
        views.append(
            View(
                f"Slice {scene_slice.index + 1}, {dose:.0%} dose",
                stack[len(stack) // 2],
                denoiser.denoise(select_centre_slices(stack, denoiser.context_slices)[None])[0],
                scene_slice.original,
                (scene.pixel_spacing_mm,) * 2,
                [Overlay("square", row, column, radius_px) for row, column in corners + scene.roi_size // 2],
            )
        )
    return views


def build_dose_report(study: Study, subtitle: str, views: Sequence[View], warnings: Sequence[str]) -> Report:
    result = study.result
    highlights, findings = [], []
    for index, observer in study.tasks:
        dose = result.match_d_prime("denoised", index, observer)
        label = f"Dose for equal d': {study.lesions[index].label}, {_OBSERVER_LABELS[observer]}"
        is_bound = not result.doses[-1] < dose.value < MAX_MATCHED_DOSE
        highlights.append(
            Highlight(study.format_interval(dose), label + ("" if is_bound else study.format_ctdi(dose.value)))
        )
    for observer in OBSERVERS:
        index = study.find_worst_lesion(observer)
        dose, gaussian = (result.match_d_prime(method, index, observer) for method in ("denoised", "gaussian"))
        label = _OBSERVER_LABELS[observer]
        findings.append(
            f"For the {label}, the denoised {study.lesions[index].label} needs {study.format_interval(dose)} of the "
            f"dose; with a Gaussian filter at equal noise it needs {study.format_interval(gaussian)}."
        )
    noise_dose = result.match_noise_sd("denoised")
    noise_reduction = _describe_reduction(noise_dose.value, result)
    highlights.append(Highlight(study.format_dose(noise_dose.value), "Dose for equal noise SD, which misleads"))
    return Report(
        title="Dose study",
        subtitle=subtitle,
        summary=f"{_describe_verdict(study)} Noise SD alone would suggest {noise_reduction}.",
        scope=" ".join(findings) + " These are the worst lesions, with 95% intervals. They cover model observers, "
        "known lesions and the uniform tissue of this scan; confirm a protocol change with phantom scans and readers.",
        highlights=highlights,
        views=views,
        sections=[
            _build_matched_dose_section(study),
            *(_build_lesion_section(study, index) for index in range(len(study.lesions))),
            _build_noise_section(study),
            _build_method_section(study),
        ],
        warnings=warnings,
    )


def _describe_reduction(dose: float, result: StudyResult) -> str:
    percent = round(100 * (1 - dose))
    if percent < 1:
        return "no dose reduction"
    return f"a dose reduction of {'at least ' * bool(dose <= result.doses[-1])}{percent}%"


def _describe_verdict(study: Study) -> str:
    dose = study.supported_dose
    if round(100 * (1 - dose)) < 1:
        verdict = "d' supports no dose reduction that holds for every lesion and both observers."
        losses = {i for i, observer in study.tasks if study.result.match_d_prime("denoised", i, observer).low > 1.005}
        labels = " and the ".join(study.lesions[index].label for index in sorted(losses))
        return verdict + (f" At the full dose, denoising lowers d' for the {labels}." if losses else "")
    reduction = _describe_reduction(dose, study.result)
    verdict = f"d' supports {reduction}{study.format_ctdi(dose)}, for every lesion and both observers."
    for method in METHODS[2:]:
        if max(study.result.match_d_prime(method, *task).value for task in study.tasks) <= dose:
            return f"{verdict} Plain smoothing ({study.method_labels[method]}) achieves that too."
    return verdict


def _build_matched_dose_section(study: Study) -> Section:
    rows = [
        [
            study.lesions[index].label,
            _OBSERVER_LABELS[observer],
            *(study.format_interval(study.result.match_d_prime(method, index, observer)) for method in METHODS[1:]),
        ]
        for index, observer in study.tasks
    ]
    columns = ["Lesion", "Observer", *list(study.method_labels.values())[1:]]
    return Section(
        "The dose that matches the full dose's d'",
        "Lower is better, and 100% is no gain. A gain belongs to the model only where plain smoothing does not give it "
        "too. Processing within one slice adds no information, so the near-ideal observer shows what is lost, and the "
        "human-like one what becomes easier to see, although it rewards smoothing more than readers may. Values "
        "above 100% are extrapolated as the square root of dose.",
        tables=[Table("Percent of the scan's dose (95% interval)", columns, rows, 2)],
    )


def _create_dose_plot(study: Study, title: str, y_label: str, curves: dict[str, np.ndarray]) -> Plot:
    """Plot each method's (doses, replicates), with a line at the unprocessed full-dose value."""
    x = study.result.doses * (study.ctdi_vol_mgy or 100)
    lines = []
    for color_index, (method, curve) in enumerate(curves.items()):
        value, low, high = np.array([(i.value, i.low, i.high) for i in map(compute_interval, curve)]).T
        error = np.array([value - low, high - value]) if method in METHODS[:2] else None
        label, is_input = study.method_labels[method], method == "unprocessed"
        lines.append(Line(label, x, value, color_index, "dashed" if is_input else "solid", error))
    x_label = f"CTDIvol (mGy); the full dose is {x[0]:.1f}" if study.ctdi_vol_mgy else "Dose (% of the scan's)"
    return Plot(title, x_label, y_label, lines, float(curves["unprocessed"][0, 0]))


def _format_dose_label(study: Study, dose: float) -> str:
    return f"{dose:.0%}{study.format_ctdi(dose)}"


def _build_lesion_section(study: Study, lesion_index: int) -> Section:
    result, label = study.result, study.lesions[lesion_index].label
    plots, rows = [], []
    for observer in OBSERVERS:
        curves = {method: result.get_d_prime(method, lesion_index, observer) for method in METHODS}
        plots.append(_create_dose_plot(study, f"The {_OBSERVER_LABELS[observer]}", "d'", curves))
        rows += [
            [observer.upper(), _format_dose_label(study, dose), *(f"{curves[m][index, 0]:.2f}" for m in METHODS)]
            for index, dose in enumerate(result.doses)
        ]
    displayed = select_centre_slices(study.scene.signals[lesion_index], 0)
    return Section(
        label[0].upper() + label[1:],
        f"After the scan's blur, its peak contrast in the displayed slice is "
        f"{displayed.flat[np.abs(displayed).argmax()]:+.0f} HU. The horizontal line is the unprocessed full dose. The "
        "bars are 95% intervals of d' itself; comparisons are more precise, since all curves share their noise.",
        plots,
        [Table("d'", ["Observer", "Dose", *study.method_labels.values()], rows, 2)],
    )


def _build_noise_section(study: Study) -> Section:
    result = study.result
    noise_sd_hu = {method: result.get_noise_sd_hu(method) for method in METHODS}
    noise_dose = min(result.match_noise_sd("denoised").value, 1.0)
    d_prime_ratios = [
        np.interp(np.sqrt(noise_dose), np.sqrt(result.doses[::-1]), result.get_d_prime("denoised", *task)[::-1, 0])
        / result.get_d_prime("unprocessed", *task)[0, 0]
        for task in study.tasks
    ]
    columns = ["Dose", *(f"{label}: SD (HU)" for label in study.method_labels.values()), "Gaussian sigma (mm)"]
    columns += [f"Contrast after denoising, {lesion.label}" for lesion in study.lesions]
    rows = [
        [
            _format_dose_label(study, dose),
            *(f"{noise_sd_hu[method][index, 0]:.1f}" for method in METHODS),
            f"{result.gaussian_sigmas_mm[index]:.2f}",
            *(f"{value:z.0%}" for value in result.measurements["denoised"][index].retained_contrast[:, 0]),
        ]
        for index, dose in enumerate(result.doses)
    ]
    return Section(
        "Why noise SD misleads",
        f"At {noise_dose:.0%} of the dose, which noise SD suggests, the denoised d' is "
        f"{min(d_prime_ratios):.0%} to {max(d_prime_ratios):.0%} of the full dose's. SD is dominated by fine noise, "
        "which any smoothing removes. A lesion is masked by noise of its own size, which cannot be removed without "
        "removing the lesion's contrast too.",
        [_create_dose_plot(study, "Noise", "SD (HU)", {m: sd for m, sd in noise_sd_hu.items() if m != "gaussian"})],
        [Table("Noise and retained contrast", columns, rows)],
    )


def _build_method_section(study: Study) -> Section:
    scene = study.scene
    rows = []
    for scene_slice in sorted(scene.slices, key=lambda scene_slice: scene_slice.index):
        means_hu = cut_squares(scene_slice.background, scene_slice.corners, scene.roi_size)[:, 0, 0]
        rows.append([str(scene_slice.index + 1), str(len(means_hu)), f"{means_hu.min():z.0f} to {means_hu.max():z.0f}"])
    correlation = f"{scene.slice_correlation[1]:.2f}, as {'measured' if scene.is_correlation_measured else 'assumed'}"
    return Section(
        "Method",
        "The scan's own noise is one fixed realisation, so it is removed: each site (a square in the viewer) is set to "
        "its mean CT number, and the rest is smoothed. The whole noise of each dose is then simulated through this "
        "patient's attenuation, with the kernel and tube output fitted to the scan. The viewer's reference is the scan "
        f"itself. At the sites, the simulated full dose has {study.noise_agreement:.0%} of the scan's fine-noise SD. "
        f"The noise correlation of slices {scene.slice_spacing_mm:.3g} mm apart is {correlation}. Lesions are spheres "
        "centred on the displayed slice. Intervals treat each site, "
        "with all its noise realisations, as one sample.",
        tables=[Table("Lesion sites", ["Slice", "Sites", "CT number (HU)"], rows)],
    )
