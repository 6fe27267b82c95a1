"""Tables for simulated cardiac exams. Each function returns column headings and rows."""

from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure

from tests.benchmarks.pkaid.scans import PAPER_SCAN, Scan, denoise_stack, scan_heart
from tests.benchmarks.pkaid.scores import compute_edge_width_mm, pool_scores, score_exam

ROD_DIAMETERS_MM = (4, 6, 9)
PROTOCOLS = (
    Scan(40, 0.2, 1200),
    Scan(40, 0.4, 90, "standard", decomposition_noise=0.3),
    Scan(50, 0.4, 300),
    Scan(50, 0.4, 90),
    Scan(50, 0.4, 120, iterative=True),
    Scan(50, 0.2, 30, "standard", decomposition_noise=0.3),
    Scan(50, 0.8, 30, "standard"),
    Scan(60, 0.6, 10, "standard", decomposition_noise=0.1),
    Scan(70, 0.4, 30, "standard"),
    Scan(100, 0.4, 40, "standard", iterative=True, decomposition_noise=0.5),
    Scan(150, 0.2, 600),
    Scan(150, 0.8, 90),
    Scan(150, 0.4, 10, "standard", decomposition_noise=0.5),
)


def measure_paper_scan(experiment):
    """The paper's Table 1."""
    scores = defaultdict(list)
    for index in range(experiment.exam_count):
        landmarks, vmi, prior = scan_heart(experiment, PAPER_SCAN, experiment.first_seed + index, 7)
        images, hu = {"Truth": vmi.truth, "FBP": vmi.fbp, "IR": vmi.ir}, np.stack([vmi.fbp, prior.fbp], axis=1)
        for name, network in experiment.networks.items():
            images[name] = denoise_stack(network, hu)
            images[f"{name}, single slice"] = denoise_stack(network, hu, single_slice=True)
            images[f"{name}, no prior"] = denoise_stack(network, hu[:, :1])
        for name, image in images.items():
            scores[name].append(score_exam(image, vmi.truth, landmarks, PAPER_SCAN.pixel_mm))
        if experiment.picture_directory and index == 0:
            name = list(experiment.networks)[-1]
            panels = {"FBP": vmi.fbp, "IR": vmi.ir, "Single slice": images[f"{name}, single slice"]}
            panels |= {"PKAID-Net": images[name], "Truth": vmi.truth}
            draw_stent_and_plaque(panels, landmarks, experiment.picture_directory / "stent-plaque.png")
    pooled = {name: pool_scores(exams) for name, exams in scores.items()}
    rows = []
    for name, values in pooled.items():
        keys = [f"difference_{diameter}" for diameter in ROD_DIAMETERS_MM]
        percentages = [np.array(values[key]) / pooled["Truth"][key][0] * 100 for key in keys]
        rows.append(
            [
                name,
                f"{values['mean'][0]:.1f} ± {values['mean_error'][1]:.1f}",
                *(f"{values[key][0]:.1f}" for key in ("sd", "rmse", "middle_rmse")),
                *(f"{mean:.0f} ± {error:.1f}" for mean, error in percentages),
                " / ".join(f"{compute_edge_width_mm(values[f'profile_{diameter}']):.2f}" for diameter in (2, 3, 4)),
            ]
        )
    differences = [f"I - Ca, {diameter} mm (%)" for diameter in ROD_DIAMETERS_MM]
    return ["", "Aorta mean", "Aorta SD", "RMSE", "RMSE, middle slice", *differences, "Edge (mm)"], rows


def measure_protocols(experiment):
    """Other energies, pixel sizes, kernels and doses, on at most six exams each."""
    rows = defaultdict(list)
    for number, scan in enumerate(PROTOCOLS, start=1):
        scores = defaultdict(list)
        for index in range(min(experiment.exam_count, 6)):
            seed = experiment.first_seed + 1000 * number + index
            landmarks, vmi, prior = scan_heart(experiment, scan, seed, round(12 * scan.pixel_mm))
            hu = np.stack([v.ir if scan.iterative else v.fbp for v in (vmi, prior)], axis=1)
            hu = hu[:, : 1 + (scan.energy_kev != 70)]
            images = {"input": hu[:, 0]}
            for name, network in experiment.networks.items():
                images |= {
                    name: denoise_stack(network, hu),
                    (name, "single"): denoise_stack(network, hu, single_slice=True),
                }
            for name, image in images.items():
                scores[name].append(score_exam(image, vmi.truth, landmarks, scan.pixel_mm))
        for name in experiment.networks:
            before, after = pool_scores(scores["input"]), pool_scores(scores[name])
            shifts, single_shifts = (_pool_shifts(scores["input"], scores[key]) for key in (name, (name, "single")))
            rows[name].append(
                [
                    name,
                    f"{scan.energy_kev}",
                    f"{scan.pixel_mm}",
                    f"{scan.kernel}, {'IR' if scan.iterative else 'FBP'}",
                    *(f"{before[key][0]:.0f} → {after[key][0]:.1f}" for key in ("sd", "rmse")),
                    *(f"{mean:+.1f} ± {error:.1f}" for mean, error in (*shifts, single_shifts[1])),
                ]
            )
    headings = ["", "keV", "Pixel (mm)", "Kernel", "Aorta SD", "RMSE", "Aorta shift", "4 mm", "6 mm", "9 mm"]
    return [*headings, "4 mm, single slice"], [row for model_rows in rows.values() for row in model_rows]


def _pool_shifts(inputs, outputs):
    """Return the shift of the aorta's mean, and that of the worse rod of each diameter."""
    pairs = zip(inputs, outputs, strict=True)
    shifts = pool_scores([{key: b[key] - a[key] for key in a if key.endswith("_error")} for a, b in pairs])
    rods = [[shifts[f"{material}_{size}_error"] for material in ("iodine", "calcium")] for size in ROD_DIAMETERS_MM]
    return [shifts["mean_error"], *(max(pair, key=lambda estimate: abs(estimate[0])) for pair in rods)]


def draw_stent_and_plaque(images, landmarks, path):
    figure, size = Figure(figsize=(10, 4.3), layout="constrained"), 112
    for site, row in zip(("stent", "plaque"), figure.subplots(2, len(images)), strict=True):
        mark = next(mark for mark in landmarks if mark.kind == site)
        top, left = (max(round(centre) - size // 2, 0) for centre in (mark.row, mark.column))
        for axes, (name, image) in zip(row, images.items(), strict=True):
            axes.imshow(image[mark.slice, top : top + size, left : left + size], "gray", vmin=-400, vmax=2600)
            axes.set(xticks=[], yticks=[], title=name if site == "stent" else "")
        row[0].set_ylabel(site.capitalize())
    figure.savefig(path, dpi=90)
