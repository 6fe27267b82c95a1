"""`monaict datalist`"""

import logging
from pathlib import Path
from typing import Annotated

import typer

logger = logging.getLogger(__name__)


def run_datalist_command(
    data: Annotated[Path, typer.Argument(help="A directory of CT, or a data list to split again.")],
    output: Annotated[Path, typer.Argument(metavar="LIST.json", help="The list to write.")],
    folds: Annotated[
        int | None, typer.Option(help="Also write one list for each of N folds. One for each patient leaves one out.")
    ] = None,
    validation: Annotated[float, typer.Option(min=0.01, max=0.9, help="Fraction of patients to validate on.")] = 0.15,
    test: Annotated[float, typer.Option(min=0, max=0.9, help="Fraction of patients to keep for testing.")] = 0.0,
    seed: Annotated[int, typer.Option(min=0, help="Seed for selecting the held-out patients.")] = 0,
    relative_to: Annotated[
        Path | None, typer.Option(help="The directory that paths start from.  [default: the list's own]")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a list that exists.")] = False,
) -> None:
    """Pair the series of a directory, split them by patient, and write a data list for you to check."""
    from monaict.data.list_making import make_lists
    from monaict.utils.errors import MonaictError

    lists = make_lists(
        data,
        output,
        folds=folds,
        validation=validation,
        test=test,
        seed=seed,
        relative_to=relative_to,
        overwrite=overwrite,
    )
    for path, splits in lists.items():
        logger.info("Wrote %s", path)
        for name, cases in splits.items():
            if cases:
                patient_count = len({case.patient for case in cases})
                slice_count = sum(len(case.slices) for case in cases)
                roles = [role for case in cases for role in case.series if role != "image"]
                role_counts = "".join(f", {roles.count(role)} with a {role}" for role in dict.fromkeys(roles))
                logger.info(
                    "  %s: %d patient(s), %d slices in %d series%s",
                    name,
                    patient_count,
                    slice_count,
                    len(cases),
                    role_counts,
                )
    if failed := next(iter(lists.values())).failed:
        raise MonaictError(f"The list lacks {len(failed)} series: {failed[0]}")
