"""Decide which unreadable files are lost CT slices, and to which series they belong."""

import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from monaict.io.archive import read_prefix
from monaict.io.dicom.header import Image
from monaict.io.series import TRUNCATED_REASON, DiscoveryResult, FileDiagnostic

EMPTY_REASON = "is empty"
BROKEN_LINK_REASON = "is a broken link"
ZERO_FILLED_REASON = "starts with zeros and has no DICOM header"

_DICOM_SUFFIXES = (".dcm", ".dicom", ".dic", ".ima")
_DOCUMENT_NAME = re.compile(
    r"(?i)^\.|\.(txt|log|out|err|md|json|xml|csv|tsv|ya?ml|ini|inf|html?|pdf|png|jpe?g|py|sh|db|lock|tmp|done)$"
)
_NO_SUFFIX = re.compile(r"^[^.]+$|\.\d+$")  # a UID or a counter is not a suffix
_HEADER_SEARCH_BYTES = 2**17


@dataclass
class UnreadableFiles:
    damaged: list[FileDiagnostic] = field(default_factory=list)  # DICOM whose series could not be read
    unrecognized: list[FileDiagnostic] = field(default_factory=list)  # no DICOM signature, but possibly once a slice


def assign_damaged_files(
    groups: list[list[Image]], files: UnreadableFiles, result: DiscoveryResult
) -> dict[int, list[FileDiagnostic]]:
    """Return the unreadable files of each series, by index into `groups`. All others are added to `result`."""
    assigned: dict[int, list[FileDiagnostic]] = defaultdict(list)
    if not files.damaged and not files.unrecognized:
        return assigned
    by_pattern: dict[tuple[Path, str], dict[str, int]] = defaultdict(dict)
    by_directory: dict[Path, dict[str, int]] = defaultdict(dict)
    by_uid: dict[str, set[int]] = defaultdict(set)
    for index, group in enumerate(groups):
        by_uid[group[0].identity.series_uid].add(index)
        for image in group:
            by_pattern[_get_name_pattern(image.path)][image.path.name] = index
            by_directory[image.path.parent][image.path.name] = index

    damaged, unmatched = list(files.damaged), []
    for diagnostic in files.unrecognized:
        if _get_name_pattern(diagnostic.path) in by_pattern:
            reason = f"{BROKEN_LINK_REASON}; restore its target" if diagnostic.reason == BROKEN_LINK_REASON else None
            damaged.append(FileDiagnostic(diagnostic.path, reason or TRUNCATED_REASON))
        else:
            unmatched.append(diagnostic)
    _classify_unmatched_files(unmatched, set(by_directory), result)

    for diagnostic in damaged:
        path = diagnostic.path
        siblings = by_pattern.get(_get_name_pattern(path)) or by_directory[path.parent]
        series_uid, series_number = _recover_series_attributes(path)
        if series_uid:
            owners = by_uid.get(series_uid, set())
            owners = owners & set(siblings.values()) if len(owners) > 1 else owners
        else:  # the only evidence left is the longest common prefix of the file names
            prefix_lengths = {name: len(os.path.commonprefix([name, path.name])) for name in siblings}  # noqa: RUF071
            longest = max(prefix_lengths.values(), default=0)
            owners = {siblings[name] for name in siblings if prefix_lengths[name] == longest}
        if len(owners) == 1:
            assigned[min(owners)].append(diagnostic)
        else:
            result.failed.append(
                diagnostic._replace(series_numbers=None if series_number is None else (series_number,))
            )
    return assigned


def _get_name_pattern(path: Path) -> tuple[Path, str]:
    """The directory and the file name, with counters, UIDs and hashes normalized."""
    return path.parent, re.sub(r"(?i)[0-9a-f-]{8,}(\.\d+)*|\d+(\.\d+)*", "0", path.name)


def _classify_unmatched_files(
    diagnostics: list[FileDiagnostic], image_directories: set[Path], result: DiscoveryResult
) -> None:
    """Fail what remains of a series with no readable file, once for each directory, and skip the other files."""
    pattern_counts = Counter(_get_name_pattern(diagnostic.path) for diagnostic in diagnostics)
    ancestor_directories = {parent for directory in image_directories for parent in (directory, *directory.parents)}
    lost_by_directory: dict[Path, list[FileDiagnostic]] = defaultdict(list)
    for diagnostic in diagnostics:
        path, reason, _ = diagnostic
        is_one_of_many = pattern_counts[_get_name_pattern(path)] > 1
        is_apart_from_ct = path.parent not in ancestor_directories
        if _DOCUMENT_NAME.search(path.name):
            is_lost = False
        elif path.suffix.lower() == ".zip":  # an interrupted download
            is_lost = reason in (EMPTY_REASON, BROKEN_LINK_REASON, ZERO_FILLED_REASON)
        elif reason == BROKEN_LINK_REASON:  # its target may be a slice, or a series directory on an unmounted disk
            is_lost = is_one_of_many or path.parent not in image_directories
        elif path.suffix.lower() in _DICOM_SUFFIXES:
            is_lost = is_one_of_many or is_apart_from_ct
        elif _NO_SUFFIX.search(path.name):  # without a digit, a name is that of a marker file such as _SUCCESS
            has_slice_name = is_one_of_many or (is_apart_from_ct and bool(re.search(r"\d", path.name)))
            is_lost = has_slice_name and reason in (EMPTY_REASON, ZERO_FILLED_REASON)
        else:
            is_lost = is_one_of_many and reason == EMPTY_REASON
        (lost_by_directory[path.parent] if is_lost else result.skipped).append(diagnostic)
    for (path, reason, _), *others in lost_by_directory.values():
        others_text = f", and {len(others):,} more files in its directory are unreadable" if others else ""
        result.failed.append(FileDiagnostic(path, f"{reason}{others_text}; copy or export the series again"))


def _recover_series_attributes(path: Path) -> tuple[str, int | None]:
    """Search a header that no longer parses for SeriesInstanceUID and SeriesNumber, each followed by another tag."""
    with suppress(OSError):
        data = read_prefix(path, _HEADER_SEARCH_BYTES)
        uids = re.findall(rb"(?s)\x20\0\x0e\0....([\d.]+)\0?\x20\0", data)
        numbers = re.findall(rb"(?s)\x20\0\x11\0.... *([-+]?\d{1,12}) *\x20\0", data)
        return uids[-1].decode() if uids else "", int(numbers[-1]) if numbers else None
    return "", None
