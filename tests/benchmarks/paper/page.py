"""The results as a Markdown page, beside the paper's."""

import numpy as np

from monaict.evaluation.baselines.methods import BASELINES
from monaict.evaluation.image_metrics import WINDOWS, compute_mean_and_sd
from tests.benchmarks.case import format_markdown_table
from tests.benchmarks.paper.data import MAYO, PHOTONS, TEST_SLICES, VALIDATION_SLICES
from tests.benchmarks.paper.experiments import INPUT, SHIPPED

# From Chen et al. (2017). Tables II and IV: PSNR, RMSE and SSIM. Table VI: PSNR at 5e5, 1e5 and 5e4 photons.
TABLE_II = {
    INPUT: (36.3975, 0.0158, 0.8644),
    "TV-POCS": (41.5021, 0.0087, 0.9498),
    "K-SVD": (40.8445, 0.0096, 0.9447),
    "BM3D": (41.5358, 0.0088, 0.9509),
    "CNN10": (41.9892, 0.0082, 0.9658),
    "KAIST-Net": (42.2746, 0.0078, 0.9688),
    "RED-CNN": (43.7871, 0.0069, 0.9754),
}
TABLE_IV = {
    INPUT: (39.4314, 0.0109, 0.9122),
    "TV-POCS": (41.7496, 0.0083, 0.9535),
    "K-SVD": (42.7203, 0.0074, 0.9531),
    "BM3D": (42.7661, 0.0073, 0.9563),
    "CNN10": (43.6561, 0.0066, 0.9664),
    "KAIST-Net": (43.9668, 0.0064, 0.9688),
    "RED-CNN": (44.4187, 0.0060, 0.9705),
}
TABLE_VI = {
    "TV-POCS": (44.8030, 41.5021, 39.7729),
    "K-SVD": (44.0567, 40.8445, 38.9090),
    "BM3D": (44.2798, 41.5358, 39.8928),
    "CNN10": (44.4584, 41.9892, 40.5487),
    "CNN10+": (44.4755, 42.1248, 40.7954),
    "KAIST-Net": (44.5542, 42.2746, 40.9857),
    "KAIST-Net+": (44.9645, 43.8878, 41.8451),
    "RED-CNN": (44.8947, 43.7871, 41.4278),
    "RED-CNN+": (45.1584, 44.1024, 42.9892),
}
SECONDS = {"TV-POCS": 21.36, "K-SVD": 38.45, "BM3D": 4.22, "CNN10": 3.22, "KAIST-Net": 30.22, "RED-CNN": 3.68}
ABLATIONS = {
    "No shortcuts": "worse",
    "No deconvolution": "worse",
    "20 layers": "the same",
    "30 layers, 65 x 65 patches": "the same",
    "100 x 100 patches": "the same",
}
SAME_DB = 0.15


def format_mean_and_sd(values, digits):
    return "{0:.{2}f} ± {1:.{2}f}".format(*compute_mean_and_sd(values), digits)


def _format_gain(result):
    return f"{np.mean(result['gain_db']):+.2f}"


def _format_comparison(experiments, condition, networks, paper):
    rows = []
    for method in (INPUT, *BASELINES, *networks, *SHIPPED, "KAIST-Net"):
        name, measured_cells, paper_cells = method.split(",")[0], [""] * 5, [""] * 4
        if method != "KAIST-Net" and (results := experiments.get_result(method, condition)):
            rmse = np.divide(results["rmse_hu"], WINDOWS["default"].width_hu)
            measured_cells = [
                format_mean_and_sd(results["psnr_db"], 2),
                f"{rmse.mean():.4f}",
                f"{np.mean(results['ssim']):.4f}",
            ]
            measured_cells += (
                ["", ""] if method == INPUT else [f"**{_format_gain(results)}**", f"{results['cpu_s']:.2g}"]
            )
        if name in paper:
            psnr, rmse, ssim = paper[name]
            gain = "" if method == INPUT else f"**{psnr - paper[INPUT][0]:+.2f}**"
            paper_cells = [gain, f"{psnr:.2f}", f"{rmse:.4f}", f"{ssim:.4f}"]
        if any(measured_cells + paper_cells):
            rows.append([name, *measured_cells, *paper_cells])
    measured_cells, paper_cells = (
        ["PSNR (dB)", "RMSE", "SSIM", "Gain (dB)", "CPU s a slice"],
        ["gain", "PSNR", "RMSE", "SSIM"],
    )
    return format_markdown_table(["Method", *measured_cells, *(f"Paper's {name}" for name in paper_cells)], rows)


def _format_noise_levels(experiments):
    rows = []
    for method in (INPUT, *BASELINES, "CNN10", "CNN10+", "RED-CNN", "RED-CNN+", *SHIPPED, "KAIST-Net", "KAIST-Net+"):
        results = [None if "KAIST" in method else experiments.get_result(method, condition) for condition in PHOTONS]
        measured_cells = [
            f"{np.mean(x['psnr_db']):.2f} / {np.mean(x['rmse_hu']):.1f} / {np.mean(x['ssim']):.4f}" if x else ""
            for x in results
        ]
        paper_cells = [f"{psnr:.2f}" for psnr in TABLE_VI.get(method, ())] or [""] * 3
        if any(measured_cells + paper_cells):
            rows.append([method, *measured_cells, *paper_cells])
    return format_markdown_table(
        ["Method", *(f"{n} photons" for n in PHOTONS), *(f"Paper's PSNR, {n}" for n in PHOTONS)], rows
    )


def _compare_methods(experiments, first, second, condition):
    """The mean PSNR of the first less the second, as text with its standard error over slices, and in a word."""
    change = np.subtract(*(experiments.get_result(method, condition)["psnr_db"] for method in (first, second)))
    verdict = "the same" if abs(change.mean()) < SAME_DB else "better" if change.mean() > 0 else "worse"
    return f"{change.mean():+.2f} ± {change.std(ddof=1) / len(change) ** 0.5:.2f}", verdict


def _format_ablations(experiments):
    rows = []
    for method, claim in ABLATIONS.items():
        change, verdict = _compare_methods(experiments, method, "RED-CNN", "1e5")
        rows.append(
            [
                method,
                _format_gain(experiments.get_result(method, "1e5")),
                change,
                verdict,
                claim,
                "yes" if verdict == claim else "**no**",
            ]
        )
    return format_markdown_table(
        ["Change to RED-CNN", "Gain (dB)", "Less RED-CNN's", "Here", "In the paper", "Agrees"], rows
    )


def _format_claims(experiments):
    def find_best_classical(condition):
        results = {method: experiments.get_result(method, condition) for method in BASELINES}
        return max((method for method in results if results[method]), key=lambda m: np.mean(results[m]["psnr_db"]))

    claims = []
    for condition, suffix in {"1e5": "", **dict.fromkeys(MAYO, ", clinical noise")}.items():
        claims += [(f"RED-CNN{suffix}", f"CNN10{suffix}", condition)]
        claims += [
            (f"{network}{suffix}", find_best_classical(condition), condition) for network in ("RED-CNN", "CNN10")
        ]
    rows = []
    for first, second, condition in [*claims, *(("RED-CNN+", "RED-CNN", condition) for condition in PHOTONS)]:
        change, verdict = _compare_methods(experiments, first, second, condition)
        claim = " beats ".join(method.split(",")[0] for method in (first, second))
        rows.append([claim, condition, change, "yes" if verdict == "better" else f"**no**: {verdict}"])
    return format_markdown_table(["The paper finds", "Data", "Difference here (dB)", "Agrees"], rows)


def _format_settings(experiments):
    conditions = [*PHOTONS, *MAYO]
    results = {method: [experiments.get_result(method, condition) for condition in conditions] for method in BASELINES}
    rows = [
        [m, *(f"{x['factor']:.2g}, {x['blend']:.0%}" if x else "" for x in method_results)]
        for m, method_results in results.items()
    ]
    return format_markdown_table(["Factor, blend", *conditions], rows)


def format_page(experiments):
    clinical = ("CNN10, clinical noise", "RED-CNN, clinical noise")
    counts = {kernel: len(experiments.get_result(INPUT, kernel)["psnr_db"]) for kernel in MAYO}
    seconds = ", ".join(f"{method} {value:.1f}" for method, value in SECONDS.items())
    return f"""# The RED-CNN paper's experiments

The comparisons of Chen et al. (IEEE Trans. Med. Imaging 36(12), 2017), repeated at a small scale and set beside its
figures. This command writes this page. It keeps its results in `build/paper`, and does only what is missing.

```
MONAICT_TEST_DATA=DATA python -m tests.benchmarks.paper --steps {experiments.steps} --channels {experiments.channels}
```

`DATA` holds `routine/train`, `routine/validation`, `routine/test` and `mayo/pairs/*-B30|D45/quarter|full`. BM3D runs
only where you have installed the `bm3d` package, whose licence is non-commercial.

## How to read the tables

- **Compare gains over the low dose, not PSNRs.** The slices differ from the paper's, which also gives no HU window.
  Scores are means over whole slices in {WINDOWS["default"]}, with ± the SD over slices. RMSE is a fraction of that
  window unless it says HU.
- **CNN10 and RED-CNN are small here:** {experiments.channels} channels and {experiments.steps:,} steps of \
8 patches, one seed
  each, against the paper's 96 channels and 10⁶ patches. They are trained by the bundle's `paper.json`, with the SOAP
  optimiser at 2e-3 in place of Adam at 1e-4 so that they get somewhere in that time
  (`tests/benchmarks/paper/short.json`). A short budget favours networks that start near the identity, as RED-CNN does
  and CNN10 does not.
- **The shipped rows** are the package's own weights, unchanged. They were trained for clinical scans, to keep some of
  the noise, and never on the paper's simulation or on Mayo.
- **Times** are the median CPU seconds for a slice on one thread. The paper's times in seconds: {seconds}.
- KAIST-Net is quoted and not repeated. So is the reader study, in which two radiologists scored overall quality 3.39
  for the full dose, 3.25 for RED-CNN, 3.08 for KAIST-Net, 2.72 for BM3D and 1.91 for the low dose.

## Where the results agree

A difference is the mean over slices with its standard error, which leaves out the spread between trainings. Under
{SAME_DB} dB counts as the same. Each network is set against the best classical method on that data.

{_format_claims(experiments)}

## Simulated scans (its Table II)

{TEST_SLICES} slices of `routine/test` at 256 x 256, scanned in the paper's geometry with 1e5 photons.

{_format_comparison(experiments, "1e5", ("CNN10", "RED-CNN"), TABLE_II)}

## Mayo's quarter dose (its Table IV)

The paper trains on the other Mayo patients. Here no method has seen any: CNN10 and RED-CNN are trained on
`routine/train` with simulated clinical noise. The full dose is noisy too, which caps a gain at about 6 dB. The pairs
are a development set for the shipped weights. The paper names no kernel, so its figures stand beside the first table.

**Soft kernel (B30), {counts["B30"]} pairs at 512 x 512**

{_format_comparison(experiments, "B30", clinical, TABLE_IV)}

**Sharp kernel (D45), {counts["D45"]} pairs**

{_format_comparison(experiments, "D45", clinical, {})}

## Noise levels (its Table VI)

PSNR in dB / RMSE in HU / SSIM. Networks with a + are trained on all three levels, and the others on 1e5 photons.

{_format_noise_levels(experiments)}

## Ablations (its Figures 14 to 17)

On the simulated scans with 1e5 photons, for the same number of steps. So larger patches also mean more pixels.

{_format_ablations(experiments)}

## How the classical methods were tuned

The paper uses their authors' settings. Here each is told a slice's true noise SD, and tuned for each kind of data on
{VALIDATION_SLICES} slices of `routine/validation`: the factor on that SD, in steps of √2, and how much
of its change is kept. For Mayo those slices are averaged with their neighbours, and get simulated full-dose and
quarter-dose noise of a like kernel. Tuning on the Mayo pairs themselves would score higher.
TV-POCS works from the reconstructed image's projections. K-SVD learns 143 atoms on each slice, and codes
every second 8 x 8 patch each way: coding them all takes four times as long, for about 0.3 dB more.

{_format_settings(experiments)}

## Leave one patient out

With the whole Mayo set, this repeats the paper's cross-validation with its own recipe and 96 channels. It trains one
network for each patient, and prints each patient's scores and the pooled row of Table IV. Add `--cnn10` for that row.

```
monaict datalist MAYO mayo.json        # check the pairs and patients that it found
python -m tests.benchmarks.paper.cross_validation mayo.json WORK --steps 62500
```
"""
