"""The tables of docs/results/spectral-simulation.md: `python -m tests.benchmarks.spectral_physics`."""

from collections import defaultdict

import numpy as np

from monaict.simulation.phantoms import cardiac_phantom
from monaict.simulation.spectral import simulate_vmi

ENERGIES_KEV = (40, 50, 60, 70, 80, 100, 150)
EXAMS, SLICES, SIZE, PIXEL_MM = 8, 16, 512, 0.2


def main():
    aorta, means = defaultdict(list), defaultdict(list)
    for seed in range(EXAMS):
        phantom = cardiac_phantom(seed, slices=SLICES, size=SIZE, pixel_spacing_mm=PIXEL_MM)
        images = simulate_vmi(phantom.materials, PIXEL_MM, ENERGIES_KEV, seed=seed, ir=[50])
        for mark in phantom.landmarks:
            mask = mark.mask((SIZE, SIZE), 0.8 if mark.kind == "aorta" else 0.6)
            if mark.kind == "aorta":
                for energy, vmi in images.items():
                    aorta[energy].append(np.stack([vmi.truth[:, mask], (vmi.fbp - vmi.truth)[:, mask]]))
                aorta["ir"].append((images[50].ir - images[50].truth)[None, :, mask])
            if mark.kind in ("aorta", "iodine", "calcium"):
                name = mark.kind if mark.kind == "aorta" else f"{mark.kind}, {mark.diameter_mm:g} mm"
                means[name].append([image[:, mask].mean() for image in images[50]])
    pooled = {key: np.concatenate(values, axis=-1) for key, values in aorta.items()}

    print("| Energy | Aorta, HU | FBP noise, HU | Correlation with 70 keV |\n|---|---|---|---|")
    for energy in ENERGIES_KEV:
        truth, noise = pooled[energy]
        correlation = np.corrcoef(noise.ravel(), pooled[70][1].ravel())[0, 1]
        print(f"| {energy} keV | {truth.mean():.0f} | {noise.std():.0f} | {correlation:.2f} |")
    noise, ir_noise_sd = pooled[50][1], pooled["ir"].std()
    print(f"\nIR noise at 50 keV: {ir_noise_sd:.0f} HU, {ir_noise_sd / noise.std():.1%} of FBP's")
    print(f"Correlation of adjacent slices: {np.corrcoef(noise[1:].ravel(), noise[:-1].ravel())[0, 1]:.2f}\n")

    print("| Region | Truth | FBP | IR |\n|---|---|---|---|")
    for name, values in sorted(means.items()):
        mean, error = np.mean(values, axis=0), np.std(values, axis=0, ddof=1) / EXAMS**0.5
        print(f"| {name} | {mean[2]:.0f} | {mean[0]:.0f} ± {error[0]:.0f} | {mean[1]:.0f} ± {error[1]:.0f} |")


if __name__ == "__main__":
    main()
