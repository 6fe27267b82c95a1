"""Simulate the exams that train the shipped weights, as DICOM. No noise-free image is written.

Each exam is a high-dose scan of an anatomy (list.json) and a noise scan: a few slices of that scan's noise at a lower
dose, on a uniform background (noise.json).
"""

import argparse
import functools
import itertools
import json
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from monaict.data.prior import validate_prior
from monaict.io import Series, find_series, write_new_series
from monaict.simulation import Kernel
from monaict.simulation.phantoms import body_phantom, cardiac_phantom
from monaict.simulation.spectral import Materials, SpectralProtocol, assign_materials, simulate_vmi
from monaict.simulation.spectral.iterative import reconstruct_iteratively
from monaict.utils.errors import MonaictError
from monaict.utils.sampling import sample_log_uniform

SIZE, SLICE_COUNT, NOISE_SLICE_COUNT, SLICE_SPACING_MM = 256, 9, 4, 0.3
ENERGIES_KEV, CORONARY_ENERGIES_KEV = (40, 45, 50, 50, 55, 60, 80, 100, 120, 150), (40, 45, 50, 50, 50, 50, 60, 100)
# Exam `seed` has the category at `seed` modulo the length. Coronary scans are the noisiest in use, and the hardest.
CATEGORIES = ("coronary", "routine", "heart", "coronary", "routine", "coronary", "body", "routine", "coronary", "heart")


class Exam(NamedTuple):
    """`scans` maps a list's name to its images, by role."""

    scans: dict[str, dict[str, np.ndarray]]
    energy_kev: float
    pixel_spacing_mm: float
    slice_overlap: int = 1


def simulate_varied_exam(seed: int, routine_directory: Path) -> Exam:
    """Return an exam of a random anatomy, energy, pixel size and kernel."""
    rng, category = np.random.default_rng([1, seed]), CATEGORIES[seed % len(CATEGORIES)]
    is_coronary = category == "coronary"
    pixel_mm = max(rng.uniform(0.1, 0.3), 0.2) if is_coronary else sample_log_uniform(rng, 0.25, 0.9)
    if category == "routine":
        hu, pixel_mm = crop_routine_run(rng, find_routine_runs(routine_directory))
        materials = assign_materials(hu, seed)
    elif category == "body":
        grid: dict[str, Any] = {"slices": SLICE_COUNT, "size": SIZE, "pixel_spacing_mm": pixel_mm}
        materials = body_phantom(seed, **grid, slice_spacing_mm=sample_log_uniform(rng, 0.4, 2)).materials
    else:
        materials = paint_heart(seed, rng, pixel_mm)
    kernel = Kernel(sample_log_uniform(rng, 0.25, min(1.3, 0.5 / pixel_mm)), rng.uniform(1.2, 4), rng.random() ** 2)
    protocol = SpectralProtocol(
        noise_sd_hu=rng.uniform(2, 5),
        noise_energy_kev=70,
        kernel=None if is_coronary or rng.random() < 0.2 else kernel,
        slice_overlap=1,
        decomposition_noise=1 if is_coronary else min(sample_log_uniform(rng, 0.1, 2), 1),
    )
    energy_kev = float(rng.choice(CORONARY_ENERGIES_KEV if is_coronary else ENERGIES_KEV))
    vmis = simulate_vmi(materials, pixel_mm, (energy_kev, 70), protocol, seed, ir=False).values()
    gain = (rng.uniform(60, 120) if is_coronary else rng.uniform(9, 18)) / protocol.noise_sd_hu
    image_noise, prior_noise = (gain * (vmi.fbp - vmi.truth)[:NOISE_SLICE_COUNT] for vmi in vmis)
    if not is_coronary and rng.random() < 0.4:
        # Dual-layer and clinical photon-counting scanners share the fine noise between energies.
        image_noise = prior_noise + gaussian_filter(image_noise - prior_noise, rng.uniform(0.7, 2.5), axes=(1, 2))
    if not is_coronary and rng.random() < 0.35:
        settings = protocol.get_kernel(pixel_mm), pixel_mm, rng.uniform(0.4, 0.8)
        image_noise, prior_noise = (reconstruct_iteratively(x, x, *settings) for x in (image_noise, prior_noise))
    image, prior = (vmi.fbp for vmi in vmis)
    scans = {"list": {"image": image, "prior": prior}, "noise": {"image": image_noise, "prior": prior_noise}}
    return Exam(scans, energy_kev, pixel_mm)


def simulate_paper_exam(seed: int) -> Exam:
    """Return a coronary angiogram at the paper's dose, with its iterative reconstruction and no noise scan."""
    materials = cardiac_phantom(seed, slices=SLICE_COUNT, size=512, pixel_spacing_mm=0.2).materials
    vmis = simulate_vmi(materials, 0.2, (50, 70), seed=seed, ir=[50])
    return Exam({"list": {"image": vmis[50].fbp, "prior": vmis[70].fbp, "signal": vmis[50].ir}}, 50, 0.2, 2)


def paint_heart(seed: int, rng: np.random.Generator, pixel_mm: float) -> Materials:
    return cardiac_phantom(
        seed,
        slices=SLICE_COUNT,
        size=SIZE,
        pixel_spacing_mm=pixel_mm,
        offset_mm=tuple(rng.uniform(-32, 32, 2)),
        aorta_hu=rng.uniform(200, 800),
        insert_hu=sample_log_uniform(rng, 100, 1000),
    ).materials


@functools.cache
def find_routine_runs(directory: Path) -> list[tuple[Series, range]]:
    """Return the runs of 7 to `SLICE_COUNT` adjacent slices, at most 3 mm apart."""
    return [
        (series, piece)
        for series in sorted(find_series(directory).series, key=lambda series: series.name)
        for run in series.runs
        for piece in (run[start : start + SLICE_COUNT] for start in range(0, len(run), SLICE_COUNT))
        if len(piece) >= 7 and abs(series.positions_mm[piece[1]] - series.positions_mm[piece[0]]) < 3.1
    ]


def crop_routine_run(rng: np.random.Generator, runs: list[tuple[Series, range]]) -> tuple[np.ndarray, float]:
    series, run = runs[rng.integers(len(runs))]
    top, left = (round((length - SIZE) * rng.uniform(0.15, 0.85)) for length in series.shape[1:])
    hu = series.read(run.start, run.stop).filled[:, top : top + SIZE, left : left + SIZE]
    return hu, min(series.pixel_spacing_mm[0], 0.8)


def write_exam(output_directory: Path, routine_directory: Path | None, seed: int) -> dict[str, dict[str, str]]:
    """Write one exam, and return its entry in each data list.

    Every exam gets the same nominal slice spacing, so that thick routine slices also train the use of adjacent slices.
    """
    exam = simulate_varied_exam(seed, routine_directory) if routine_directory else simulate_paper_exam(seed)
    name, entries = f"exam-{seed:04d}", {}
    for list_name, images in exam.scans.items():
        entries[list_name] = {"patient": name} | {role: f"{name}/{list_name}-{role}" for role in images}
        for number, (role, hu) in enumerate(images.items(), start=1):
            write_new_series(
                hu,
                output_directory / entries[list_name][role],
                pixel_spacing_mm=exam.pixel_spacing_mm,
                slice_thickness_mm=SLICE_SPACING_MM * exam.slice_overlap,
                slice_spacing_mm=SLICE_SPACING_MM,
                description=role,
                study=f"{name} {list_name}",
                number=number,
                energy_kev=70 if role == "prior" else exam.energy_kev,
                iterative=role == "signal",
            )
    return entries


def is_pairable(output_directory: Path, exam: dict[str, dict[str, str]]) -> bool:
    """Return whether training accepts the exam's priors. Strong streaks in a noise scan can resemble other anatomy."""
    try:
        for entry in exam.values():
            validate_prior(*(find_series(output_directory / entry[role]).series[0] for role in ("image", "prior")))
    except MonaictError:
        return False
    return True


def write_data_lists(output_directory: Path, exams: list[dict[str, dict[str, str]]]) -> None:
    validation_count = max(1, len(exams) // 14)
    for list_name in exams[0]:
        entries = [exam[list_name] for exam in exams]
        splits = {"training": entries[validation_count:], "validation": entries[:validation_count]}
        (output_directory / f"{list_name}.json").write_text(json.dumps(splits, indent=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--routine", type=Path, help="a directory of routine-dose scans, for real anatomy")
    source.add_argument("--paper", action="store_true", help="simulate only the paper's protocol")
    parser.add_argument("--count", type=int, default=70)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.count)
    with ProcessPoolExecutor(options.workers) as pool:
        exams = list(pool.map(functools.partial(write_exam, options.output, options.routine), seeds))
        exams = list(itertools.compress(exams, pool.map(functools.partial(is_pairable, options.output), exams)))
    write_data_lists(options.output, exams)


if __name__ == "__main__":
    main()
