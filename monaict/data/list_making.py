"""Write the data lists of a directory."""

from pathlib import Path

from monaict.data.cases import Splits
from monaict.data.datalist import read_splits
from monaict.data.list_file import write_list
from monaict.data.splitting import VALIDATION_FRACTION, ensure_validation_split, fold_splits, hold_out_patients
from monaict.utils.errors import MonaictError


def make_lists(
    data: Path,
    output: Path,
    *,
    folds: int | None = None,
    validation: float = VALIDATION_FRACTION,
    test: float = 0.0,
    seed: int = 0,
    relative_to: Path | None = None,
    overwrite: bool = False,
) -> dict[Path, Splits]:
    """Write `output`, and NAME-fold0.json and so on beside it for `folds`. Return the content of each file.

    `validation` and `test` are fractions of the patients.
    """
    output = output.expanduser()
    if output.suffix.lower() != ".json" or output.is_dir():
        raise MonaictError(f"output must be a file name that ends in .json, got {output}.")
    splits = read_splits(data)
    if test and not splits.test:
        splits.training, splits.test = hold_out_patients(splits.training, test, seed)
        if not splits.test:
            raise MonaictError(f"`test` must be 0, got {test:g}: {data} has only one patient.")
    lists = {output: ensure_validation_split(splits, data, fraction=validation, seed=seed)}
    patient_folds: dict[str, int] = {}
    for index, fold in enumerate([] if folds is None else fold_splits(splits, folds, data, seed=seed)):
        lists[output.with_stem(f"{output.stem}-fold{index}")] = fold
        patient_folds |= {case.patient: index for case in (fold.validation if splits.test else fold.test)}
    if not overwrite and (existing_paths := [path for path in lists if path.exists()]):
        raise MonaictError(
            f"{existing_paths[0]} already exists. Choose another name, or set `overwrite` to replace it."
        )
    for path, content in lists.items():
        write_list(content, path, relative_to or output.parent, folds=patient_folds)
    return lists
