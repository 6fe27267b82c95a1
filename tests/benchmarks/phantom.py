"""`monaict phantom` against pylinac, on the same ROIs of real scans: `python -m tests.benchmarks.phantom [DIRECTORY]`.

pylinac needs an older pydicom, so it runs in a subprocess, from a directory of its own (by default
build/benchmarks/pylinac): `pip install --target DIRECTORY pylinac`.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from monaict.evaluation.nps import NoiseSpectrum
from monaict.io import find_series
from monaict.workflows.phantom import analyze_phantom
from tests.benchmarks.case import BUILD

SCANS = ("catphan/inserts", "catphan/uniform", "catphan/beads-sharp-kernel", "calcium", "photon-counting", "ge-water")
MAX_CT_NUMBER_DIFFERENCE_HU, MAX_NPS_DIFFERENCE = 1.0, 0.05
_PEER_CODE = """
import pickle, sys
import numpy as np
from pylinac.core.geometry import Point
from pylinac.core.nps import noise_power_spectrum_2d
from pylinac.core.roi import DiskROI

results = []
for hu, series in pickle.load(sys.stdin.buffer):
    means, spectra = [], []
    for roi in series["inserts"]:
        center, radius = Point(roi["column"], roi["row"]), roi["roi_diameter_mm"] / 2 / series["pixel_mm"]
        images = hu[roi["first_slice"] - 1 : roi["last_slice"]]
        means.append(np.mean([DiskROI(image, radius=radius, center=center).mean for image in images]))
    for roi in series["regions"]:
        size = roi["square_size_px"]
        squares = [hu[number - 1, y : y + size, x : x + size] for number, y, x in roi["squares"]]
        spectra.append(np.fft.ifftshift(noise_power_spectrum_2d(series["pixel_mm"], squares)))
    results.append((means, spectra))
open(sys.argv[1], "wb").write(pickle.dumps(results))
"""


def measure_with_pylinac(cases, peer_directory):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "results")
        environment = os.environ | {"PYTHONPATH": str(peer_directory), "MPLBACKEND": "agg"}
        subprocess.run([sys.executable, "-c", _PEER_CODE, path], input=pickle.dumps(cases), env=environment, check=True)
        return pickle.loads(path.read_bytes())


def compare_spectra(values, peer_power, pixel_mm):
    """Return the relative differences in area and mean frequency, and the RMS difference over the peak."""
    peer = NoiseSpectrum(peer_power, (pixel_mm, pixel_mm))
    peer_curve = peer.compute_radial_profile()[1]
    return (
        (values["noise_sd_hu"] / peer.noise_sd_hu) ** 2 - 1,
        values["mean_frequency_per_mm"] / peer.mean_frequency_per_mm - 1,
        np.sqrt(np.mean(np.square(values["power_hu2_mm2"] - peer_curve))) / peer_curve.max(),
    )


def run_benchmark(peer_directory):
    """Print a Markdown table, and return whether every difference is within its limit."""
    names, cases, passed = [], [], True
    for name in SCANS:
        path = Path(os.environ["MONAICT_TEST_DATA"], "phantoms", name)
        with tempfile.TemporaryDirectory() as directory:
            summaries = analyze_phantom(path, directory)["series"]
        for series, summary in zip(find_series(path).series, summaries, strict=True):
            names.append(name + (f", series {summary['series']}" if len(summaries) > 1 else ""))
            cases.append((series.read().filled.astype(np.float64), summary))
    print("| Scan | Inserts | Largest CT number difference (HU) | Squares | NPS area | Mean frequency | Curve |")
    print("|---" * 7 + "|")
    for name, (_, summary), (means, spectra) in zip(
        names, cases, measure_with_pylinac(cases, peer_directory), strict=True
    ):
        errors_hu = np.abs(np.subtract([insert["before"]["mean_hu"] for insert in summary["inserts"]], means))
        for region, power in zip(summary["regions"], spectra, strict=True):
            area, frequency, curve = compare_spectra(region["before"], power, summary["pixel_mm"])
            error = f"{errors_hu.max():.2f}" if means else "n/a"
            cells = [name, len(means), error, region["square_count"], f"{area:+.1%}", f"{frequency:+.1%}"]
            print("| " + " | ".join(map(str, [*cells, f"{curve:.1%}"])) + " |")
            passed &= max(abs(area), abs(frequency), curve) <= MAX_NPS_DIFFERENCE
        passed &= errors_hu.max(initial=0) <= MAX_CT_NUMBER_DIFFERENCE_HU
    return passed


if __name__ == "__main__":
    sys.exit(0 if run_benchmark(sys.argv[1] if len(sys.argv) > 1 else BUILD / "pylinac") else "A limit was exceeded.")
