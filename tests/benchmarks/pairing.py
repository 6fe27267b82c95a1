"""How often pair verification refuses true pairs and accepts wrong ones.

MONAICT_TEST_DATA=DIRECTORY python -m tests.benchmarks.pairing
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path

import numpy as np
from scipy import ndimage

from monaict.data.pairing import UNTAGGED_PRIOR
from monaict.io import Slab, find_series
from monaict.io.verification import LESS_NOISE, Relation, find_mismatch, partition_slices
from monaict.simulation.phantoms import cardiac_phantom
from monaict.simulation.spectral import SpectralProtocol, simulate_vmi

ENERGIES_KEV = (40, 50, 100, 150)
NOISE_LEVELS_HU = (100, 400, 1200)
SEEDS = (201, 202, 203, 204)

type Trial = tuple[str, bool]


def is_refused(image: np.ndarray, paired: np.ndarray, relation: Relation, spacing_mm: tuple | None = None) -> bool:
    slab_pairs = (
        tuple(Slab(hu[slab].astype(np.float32), np.zeros(hu[slab].shape, bool)) for hu in (image, paired))
        for slab in partition_slices(image.shape)
    )
    return find_mismatch(slab_pairs, relation, spacing_mm) is not None


def run_geometry_trials(image: np.ndarray, paired: np.ndarray, *arguments: object) -> Iterator[Trial]:
    partly_shifted = paired.copy()
    partly_shifted[-1] = np.roll(paired[-1], 2, 0)
    yield "shifted by 1 pixel", is_refused(image, np.roll(paired, 1, 1), *arguments)
    yield "shifted by 2 pixels", is_refused(image, np.roll(paired, 2, 2), *arguments)
    yield "one slice shifted by 2 pixels", is_refused(image, partly_shifted, *arguments)
    yield "shifted by 1 slice", is_refused(image[1:], paired[:-1], *arguments)
    yield "flipped", is_refused(image, paired[..., ::-1], *arguments)


def run_dose_trials(directory: Path) -> Iterator[Trial]:
    full, low = find_series(directory).series
    image, label, arguments = low.read().hu, full.read().hu, (LESS_NOISE, low.pixel_spacing_mm)
    yield "true pair", is_refused(image, label, *arguments)
    image, label = image[-4:], label[-4:]
    for size in (32, 64, 128):
        crop = np.s_[:, 240 : 240 + size, 200 : 200 + size]
        yield "true pair, cropped", is_refused(image[crop], label[crop], *arguments)
    yield from run_geometry_trials(image, label, *arguments)
    smooth = ndimage.gaussian_filter(label, (0, 3, 3))
    for name, enhancement in {
        "+100 HU above 120 HU": 100.0 * (smooth > 120),
        "+40 HU from 70 to 150 HU": 40.0 * ((smooth > 70) & (smooth < 150)),
        "contrast above 50 HU x 1.5": 0.5 * (label - 50).clip(0),
        "contrast above 50 HU x 1.2": 0.2 * (label - 50).clip(0),
    }.items():
        yield name, is_refused(image + ndimage.gaussian_filter(enhancement, (0, 1, 1)), label, *arguments)


def run_prior_trials(noise_sd_hu: float) -> Iterator[Trial]:
    protocol, exams = SpectralProtocol(noise_sd_hu=noise_sd_hu), []
    for seed in SEEDS:
        phantom = cardiac_phantom(seed, slices=4, size=192)
        vmis = simulate_vmi(phantom.materials, phantom.pixel_spacing_mm, (*ENERGIES_KEV, 70), protocol, seed, ir=False)
        exams.append({energy_kev: vmi.fbp for energy_kev, vmi in vmis.items()})
    for energy_kev in ENERGIES_KEV:
        for exam in exams:
            image, prior = exam[energy_kev], exam[70]
            yield "true pair", is_refused(image, prior, UNTAGGED_PRIOR)
            for size in (32, 64):
                crop = np.s_[:, 60 : 60 + size, 60 : 60 + size]
                yield "true pair, cropped", is_refused(image[crop], prior[crop], UNTAGGED_PRIOR)
            yield from run_geometry_trials(image, prior, UNTAGGED_PRIOR)
        for exam, other_exam in permutations(exams, 2):
            yield "another patient", is_refused(exam[energy_kev], other_exam[70], UNTAGGED_PRIOR)


def print_refusal_counts(title: str, trials: Iterator[Trial]) -> None:
    outcomes = defaultdict(list)
    for name, refused in trials:
        outcomes[name].append(refused)
    print(f"{title} (CPU time so far: {time.process_time():.0f} s)")
    for name, refusals in outcomes.items():
        print(f"  {name}: {sum(refusals)} of {len(refusals)} refused")


def main() -> None:
    root = Path(os.environ["MONAICT_TEST_DATA"])
    for pattern in ("ldct-pairs/*/*/", "mayo/pairs/*/"):
        print_refusal_counts(pattern, (trial for path in sorted(root.glob(pattern)) for trial in run_dose_trials(path)))
    vmis = {series.energy_kev: series.read().filled for series in find_series(root / "phantoms/photon-counting").series}
    print_refusal_counts("photon-counting", iter([("true pair", is_refused(vmis[150], vmis[70], UNTAGGED_PRIOR))]))
    for noise_sd_hu in NOISE_LEVELS_HU:
        print_refusal_counts(f"simulated VMIs, {noise_sd_hu} HU at 50 keV", run_prior_trials(noise_sd_hu))


if __name__ == "__main__":
    main()
