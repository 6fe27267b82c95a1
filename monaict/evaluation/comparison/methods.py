"""Find the series of each denoised tree, pair them with their originals, and name the methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from monaict.data.datalist import find_inputs, is_data_list, read_splits
from monaict.evaluation.comparison.cohort import ORIGINAL_METHOD
from monaict.evaluation.comparison.pairing import Pair, get_series_identity, pair_series
from monaict.io import Series, find_series
from monaict.utils.errors import MonaictError

DenoisedPaths = Path | str | Sequence[Path | str | tuple[str, Path | str]] | Mapping[str, Path | str]
MAX_METHOD_COUNT = 7


@dataclass(frozen=True)
class Method:
    """One denoised tree. `unpaired_count` is the number of original series for which it has no result."""

    name: str
    pairs: list[Pair]
    unpaired_count: int


def find_methods(original: Path, denoised: DenoisedPaths, reference: Path | str | None) -> list[Method]:
    """Return one method for each denoised tree. Trees without a name are named after the model that they record."""
    items = list(denoised.items()) if isinstance(denoised, Mapping) else denoised
    items = [items] if isinstance(items, Path | str) else items
    named_paths = [item if isinstance(item, tuple) else ("", item) for item in items]
    if not 1 <= len(named_paths) <= MAX_METHOD_COUNT:
        raise MonaictError(f"Expected 1 to {MAX_METHOD_COUNT} denoised paths, got {len(named_paths)}.")
    trees = [find_series(path).require_intact_series(path) for _, path in named_paths]
    names = _assign_names([name for name, _ in named_paths], trees)

    inputs = find_inputs(original)
    input_series = inputs.require_series(original)
    # A denoised tree may lie inside `original`. It may also be `original` itself, as a control.
    nested = {
        identity
        for identities in ({get_series_identity(series) for series in tree} for tree in trees)
        if not all(get_series_identity(series) in identities for series in input_series)
        for identity in identities
    }
    originals = [series for series in input_series if get_series_identity(series) not in nested] or input_series
    # `pair_series` verifies every slice of the labels that are used.
    splits = read_splits(original, verify_all=False).items() if is_data_list(original) else []
    cases = [case for _, split in splits for case in split]
    references = find_series(reference).require_intact_series(reference) if reference else []
    methods = []
    for name, tree in zip(names, trees, strict=True):
        pairs = pair_series(originals, tree, references, cases)
        _validate_one_result_per_original(pairs)
        methods.append(Method(name, pairs, len(inputs.failed) + len(originals) - len(pairs)))
    return methods


def describe_model(series: Series) -> str:
    """Return the model, strength and weights hash that `series` records, as display text."""
    record = series.derivation
    if not (record and series.denoised):
        return "no model recorded"
    parts = [record.model_name or "unnamed model"]
    parts += [] if record.strength is None else [f"strength {record.strength:g}"]
    return ", ".join(parts + ([f"weights {record.weights_hash[:12]}"] if record.weights_hash else []))


def _assign_names(requested_names: list[str], trees: list[list[Series]]) -> list[str]:
    """Directory names are not used, because they often identify a patient."""
    for name in filter(None, requested_names):
        if name == ORIGINAL_METHOD or requested_names.count(name) > 1:
            raise MonaictError(f"Method names must be unique and differ from {ORIGINAL_METHOD!r}, got {name!r}.")
    names = []
    for requested_name, tree in zip(requested_names, trees, strict=True):
        models = {series.derivation.model_name if series.derivation else "" for series in tree}
        names.append(requested_name or (models.pop() if len(models) == 1 else ""))
    return [
        name if requested_name or (name and names.count(name) == 1) else f"{name or 'method'} #{number}"
        for number, (name, requested_name) in enumerate(zip(names, requested_names, strict=True), 1)
    ]


def _validate_one_result_per_original(pairs: Sequence[Pair]) -> None:
    results: dict[Series, Series] = {}
    for pair in pairs:
        first = results.setdefault(pair.original, pair.denoised.series)
        if first is not pair.denoised.series:
            raise MonaictError(
                f"{first.path} and {pair.denoised.series.path} both derive from {pair.original.path}. Give each "
                "method as a separate denoised path."
            )
