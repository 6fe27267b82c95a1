"""The paper's leave-one-patient-out cross-validation, on a data list of low-dose and full-dose pairs."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from monaict.data.datalist import Splits, read_splits
from monaict.data.list_file import write_list
from monaict.data.splitting import fold_splits
from monaict.evaluation.image_metrics import WINDOWS
from monaict.models import load_network
from monaict.utils.errors import MonaictError, find_monaict_error
from monaict.utils.hashing import compute_digest
from monaict.workflows.bundle import run_bundle
from tests.benchmarks.case import format_markdown_table
from tests.benchmarks.paper.data import read_pairs
from tests.benchmarks.paper.experiments import CNN10, load_or_compute, score_network
from tests.benchmarks.paper.page import format_mean_and_sd

_DIGITS = {"psnr_db": 2, "gain_db": 2, "rmse_hu": 1, "ssim": 4}


def cross_validate(data_list, work, **settings):
    """Each patient's scores, from a network that was trained and validated on the others. It can be resumed."""
    cases = [case for _, split in read_splits(data_list).items() for case in split]
    patients = len({case.patient for case in cases})
    if patients < 2 or any(case.label is None for case in cases):
        raise MonaictError(f"{data_list} needs two or more patients, and a label for every image.")
    work = (
        work.resolve()
        / compute_digest(settings, [(x.patient, x.image.fingerprint, x.label.fingerprint) for x in cases])[:12]
    )
    folds = {}
    for fold, splits in enumerate(fold_splits(Splits(cases), patients, data_list)):
        write_list(splits, path := work / f"fold{fold}.json", work)
        folds[path] = splits.test

    def run_fold(path):
        bundle = work / path.stem
        options = {"dataset_dir": path, "output_dir": bundle, "cache_dir": work / "pairs", "resume": True}
        run_bundle("redcnn", ["train.json", "paper.json"], max_slices=10**6, **options, **settings)
        series_scores = [score_network(load_network(bundle), read_pairs([(x.image, x.label)])) for x in folds[path]]
        return {name: [value for entry in series_scores for value in entry[name]] for name in _DIGITS}

    return {
        test[0].patient: load_or_compute(work / f"{path.stem}-scores.json", partial(run_fold, path))
        for path, test in folds.items()
    }


def main(
    data_list: Annotated[Path, typer.Argument(exists=True, help="From `monaict datalist`.")],
    work: Annotated[Path, typer.Argument(help="For each fold's list, network and scores.")],
    steps: Annotated[int, typer.Option(min=1, help="Of 16 patches. The default is the paper's million.")] = 62_500,
    channels: Annotated[int, typer.Option(min=1)] = 96,
    cnn10: Annotated[bool, typer.Option("--cnn10", help="Train CNN10 in place of RED-CNN.")] = False,
):
    """Train one network for each patient left out, and print the scores as a Markdown table."""
    try:
        scores = cross_validate(data_list, work, steps=steps, channels=channels, **(CNN10 if cnn10 else {}))
    except Exception as error:
        if monaict_error := find_monaict_error(error):
            raise SystemExit(f"Error: {monaict_error}") from None
        raise
    pooled = {name: [value for entry in scores.values() for value in entry[name]] for name in _DIGITS}
    rows = [
        [
            patient,
            str(len(entry["ssim"])),
            *(format_mean_and_sd(entry[name], digits) for name, digits in _DIGITS.items()),
        ]
        for patient, entry in [*scores.items(), ("all", pooled)]
    ]
    columns = ["Patient", "Slices", f"PSNR (dB), {WINDOWS['default']}", "Gain (dB)", "RMSE (HU)", "SSIM"]
    print(format_markdown_table(columns, rows))


if __name__ == "__main__":
    typer.run(main)
