"""Turn a file, a directory tree or a data list into inputs or into splits."""

import logging
import os
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from monaict.data.cases import Case, Splits
from monaict.data.list_file import Entry, read_entries
from monaict.data.pairing import pair_series, select_sample_slabs, verify_role
from monaict.data.patients import assign_patient_names, get_directory_split
from monaict.data.splitting import ensure_validation_split, validate_disjoint_splits
from monaict.io import DiscoveryResult, FileDiagnostic, Series, find_series
from monaict.io.archive import path_exists
from monaict.io.discovery import assign_unique_names
from monaict.utils.errors import MonaictError

logger = logging.getLogger(__name__)

__all__ = ["Case", "Inputs", "Splits", "find_inputs", "is_data_list", "load_splits", "read_splits"]

_MAX_LISTED_SERIES_COUNT = 12


@dataclass
class Inputs(DiscoveryResult):
    """A discovery result, with the paired series that a data list names: by the image's name, then by role."""

    paired_series: dict[str, dict[str, Series]] = field(default_factory=dict)


def is_data_list(path: Path) -> bool:
    return path.suffix.lower() == ".json" and not path.is_dir()


def find_inputs(
    path: Path | str, dataset_dir: Path | str | None = None, *, output_dir: Path | str | None = None
) -> Inputs:
    """Return the CT of a file or tree, or the `image` of every entry of a list. An unusable entry fails alone.

    A tree excludes what monaict has written to `output_dir`, so that the output may be inside the input. It also
    excludes the truth series of a simulation, unless it holds nothing else.
    """
    path = Path(path).expanduser()
    if not is_data_list(path):
        inputs = Inputs(**vars(find_series(path, output_dir=output_dir)))
        inputs.series = [series for series in inputs.series if series.derivation_type != "truth"] or inputs.series
        return inputs
    resolver, inputs = _EntryResolver(path, dataset_dir, output_dir), Inputs()
    paired_series: dict[Series, dict[str, Series]] = {}
    for entry in resolver.entries:
        try:
            for series_by_role in resolver.resolve_entry(entry):
                paired_series.setdefault(series_by_role.pop("image"), {}).update(series_by_role)
        except MonaictError as error:
            reason = f"has an entry that cannot be used: {str(error).removesuffix('.')}"
            inputs.failed.append(FileDiagnostic(path, reason))
    inputs.failed += dict.fromkeys(resolver.failed)
    inputs.series = assign_unique_names(list(paired_series))
    inputs.paired_series = dict(zip((series.name for series in inputs.series), paired_series.values(), strict=True))
    return inputs


def load_splits(
    path: Path | str, dataset_dir: Path | str | None = None, *, seed: int = 0, verify_all: bool = True
) -> Splits:
    """Return training, validation and test cases with no patient in common, from a data list, a directory or a file.

    A list's relative paths start from `dataset_dir`, or else from the list's directory. A directory is paired and split
    here, following subdirectories named train, validation and test. Missing validation is taken from training.
    Without `verify_all`, pairs are verified on a sample of slices, and the caller must verify those that it uses.
    """
    return ensure_validation_split(read_splits(path, dataset_dir, verify_all=verify_all), Path(path), seed=seed)


def read_splits(path: Path | str, dataset_dir: Path | str | None = None, *, verify_all: bool = True) -> Splits:
    """Return the splits as the list or the subdirectories define them, with all other cases in training."""
    path = Path(path).expanduser()
    if is_data_list(path):
        resolver = _EntryResolver(path, dataset_dir)
        splits = _read_list_splits(resolver, verify_all)
        has_slice_ranges = all(entry.slices for entry in resolver.entries if entry.split != "test")
    else:
        splits, has_slice_ranges = _read_directory_splits(path, verify_all), False
    validate_disjoint_splits(splits, path, has_slice_ranges=has_slice_ranges)
    keys = [{case.image.patient_key for case in cases if not case.image.anonymous} for _, cases in splits.items()]
    if not has_slice_ranges and sum(map(len, keys)) > len(set().union(*keys)):
        logger.warning('%s has one PatientID under "patient" names in different splits. The names decide.', path)
    return splits


def _read_directory_splits(path: Path, verify_all: bool) -> Splits:
    discovery = find_series(path)
    originals = [series for series in discovery.require_series(path) if not series.denoised]
    if not originals:
        raise MonaictError(f"{path} holds only denoised series; give the original scans.")
    for diagnostic in discovery.failed:
        logger.warning("Excluded: %s", diagnostic)
    if denoised_count := len(discovery.series) - len(originals):
        logger.warning("Excluded: %d series that monaict has denoised.", denoised_count)
    splits = Splits(failed=discovery.failed)
    for case in pair_series(originals, verify_all=verify_all):
        getattr(splits, get_directory_split(case.image) or "training").append(case)
    return splits


def _read_list_splits(resolver: "_EntryResolver", verify_all: bool) -> Splits:
    resolved = [(entry, by_role) for entry in resolver.entries for by_role in resolver.resolve_entry(entry)]
    if resolver.failed:
        raise MonaictError(str(resolver.failed[0]))
    pairs = [(by_role["image"], series) for _, by_role in resolved for series in by_role.values()]
    inferred_names = assign_patient_names(list(dict.fromkeys(series for _, series in pairs)), pairs)
    listed_names = {inferred_names[by_role["image"]]: entry.patient for entry, by_role in resolved if entry.patient}
    splits = Splits()
    for entry, by_role in resolved:
        image = by_role["image"]
        if entry.slices and entry.slices.stop > image.shape[0]:
            raise MonaictError(f'{entry.location} has "slices" past the {image.shape[0]} of its image; correct them.')
        for role, series in by_role.items():
            if role != "image" and series is image:
                raise MonaictError(f'{entry.location} has one series as both "image" and "{role}"; correct it.')
            if role != "image":
                verify_role(image, series, role, None if verify_all else select_sample_slabs(image))
        patient = entry.patient or listed_names.get(inferred_names[image]) or f"unnamed {inferred_names[image]}"
        case = Case(patient=patient, slices=entry.slices or range(image.shape[0]), **by_role)
        getattr(splits, entry.split).append(case)
    return splits


class _EntryResolver:
    """Finds the series at the paths of a list's entries. Each path is searched once."""

    def __init__(self, path: Path, dataset_dir: Path | str | None, output_dir: Path | str | None = None) -> None:
        self.failed: list[FileDiagnostic] = []  # unusable CT in directories that an entry names as a whole
        root = Path(dataset_dir or path.parent).expanduser().resolve()
        self.entries = read_entries(path, root)
        paths = [path for entry in self.entries for path in entry.paths.values()]
        if not all(path.is_relative_to(root) for path in paths):
            root = Path(os.path.commonpath([path.parent for path in paths]))
        self._search_path = cache(lambda path: find_series(path, root=root, output_dir=output_dir))

    def resolve_entry(self, entry: Entry) -> list[dict[str, Series]]:
        """Return the entry's series by role. An unpaired image may be a directory, which gives each of its series."""
        matches = {role: self._find_role_series(entry, role) for role in entry.paths}
        if len(matches) == 1 and not entry.slices:
            return [{"image": series} for series in matches["image"]]
        for role, series_list in matches.items():
            if len(series_list) > 1:
                raise MonaictError(
                    f"{entry.location} names {entry.paths[role]}, which holds {len(series_list)} series; "
                    f'choose one with "{role}_series": {_format_selectors(series_list)}.'
                )
        return [{role: series_list[0] for role, series_list in matches.items()}]

    def _find_role_series(self, entry: Entry, role: str) -> list[Series]:
        path, selector = entry.paths[role], entry.series_selectors.get(role)
        if not path_exists(path):
            raise MonaictError(f"{entry.location} names {path}, which does not exist; correct the path.")
        discovery: DiscoveryResult = self._search_path(path)
        series_list = discovery.require_series(path)
        if selector is None:
            if discovery.failed and len(entry.paths) > 1:  # the remaining series may not be the intended one
                raise MonaictError(str(discovery.failed[0]))
            self.failed += discovery.failed
            return [series for series in series_list if not series.denoised] or series_list
        selected = [series for series in series_list if selector in (series.key, str(series.number))]
        if not selected:
            cause = f" ({discovery.failed[0]})" if discovery.failed else ""
            raise MonaictError(
                f"{entry.location} requests series {selector}, and {path} has {_format_selectors(series_list)}{cause}."
            )
        return [series for series in selected if series.path == path] or selected


def _format_selectors(series_list: list[Series]) -> str:
    """List each series by its number, or by its key if the number is absent or repeated."""
    numbers = [series.number for series in series_list]
    return ", ".join(
        str(series.number) if series.number and numbers.count(series.number) == 1 else f'"{series.key}"'
        for series in series_list[:_MAX_LISTED_SERIES_COUNT]
    )
