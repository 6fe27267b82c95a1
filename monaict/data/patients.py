"""Infer from paths what headers may not record: the patient, and whether a series is the low or the full dose."""

import os
import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from monaict.data.cases import parse_split_name
from monaict.io import Series
from monaict.io.volumes.formats import get_volume_suffix

_WORD_START, _WORD_END = r"(?<![a-z])", r"(?![a-z])"
_LOW_DOSE = r"(ultra)?low(dose)?|quarter(dose)?|half|reduced|u?ld|qd|u?ldct|qdct|noisy|inputs?"
_FULL_DOSE = (
    r"(full|high|normal|standard|routine)(dose)?|[fhn]d|[fhn]dct|clean|targets?|labels?|reference|(ground)?truth|gt"
)
_PROTOCOL_PATTERN = re.compile(
    rf"series(-\d+)?-[0-9a-f]{{8}}|(?<![\d.])\d+([.p]\d+)?[ _-]?(mm|kev|kvp?|mas){_WORD_END}|"
    rf"{_WORD_START}({_LOW_DOSE}|{_FULL_DOSE}|dose|images?|dicom|dcm|ct|fbp|ir|vmi|prior|signal|sharp|soft){_WORD_END}"
)


def _get_path_parts(series: Series) -> tuple[str, ...]:
    """Return the parts of the path below the search root, in lower case and without a volume suffix."""
    return _split_path(series.path, series.root)


@lru_cache(maxsize=2**12)
def _split_path(path: Path, root: Path) -> tuple[str, ...]:
    parts = [part.casefold() for part in path.relative_to(root).parts]
    return tuple(part.removesuffix(get_volume_suffix(part)) for part in parts)


def get_directory_split(series: Series) -> str | None:
    """Return the split that the series' top-level directory is named after, if any."""
    return next(map(parse_split_name, _get_path_parts(series)), None)


@lru_cache(maxsize=2**12)
def get_dose_role(series: Series) -> str | None:
    """Return "image" if the path names a low dose and "label" if it names a full dose. The deepest match decides."""
    if series.derivation_type == "truth":
        return "label"
    for part in reversed(_get_path_parts(series)):
        for role, pattern in (("image", _LOW_DOSE), ("label", _FULL_DOSE)):
            if re.search(rf"{_WORD_START}({pattern}){_WORD_END}", part):
                return role
    return None


@lru_cache(maxsize=2**12)
def get_patient_path_tokens(series: Series) -> tuple[str, ...]:
    """Return the path without its terms for dose, kernel, thickness or energy: L143-3mm-B30/full gives ("l143",)."""
    kernel = re.match(r"[a-z]+\d+", series.kernel.casefold())
    parts = [_PROTOCOL_PATTERN.sub(" ", part) for part in _get_path_parts(series)]
    if kernel:
        parts = [re.sub(rf"{_WORD_START}{kernel[0]}[a-z]?(?![a-z\d])", " ", part) for part in parts]
    return tuple(words for part in parts if (words := " ".join(re.findall(r"[^\W_]+", part))))


def assign_patient_names(series_list: list[Series], pairs: list[tuple[Series, Series]]) -> dict[Series, str]:
    """Return a name such as patient-001 for the patient of each series.

    PatientID decides, or the path if that is a placeholder. Series that are paired, or of one study, always belong to
    one patient: merging two patients by mistake costs little, whereas splitting one leaks data into validation.
    """
    groups: dict[object, list[Series]] = defaultdict(list)
    anonymous_by_split = defaultdict(list)
    for series in series_list:
        if not series.anonymous:
            groups["id", series.patient_key].append(series)
            continue
        anonymous_by_split[get_directory_split(series)].append(series)
        if series.study_key:
            groups["study", series.study_key].append(series)
    for anonymous_series in anonymous_by_split.values():
        paths = [" / ".join(get_patient_path_tokens(series)).split() for series in anonymous_series]
        common_length = len(os.path.commonprefix(paths))  # noqa: RUF071
        for series, words in zip(anonymous_series, paths, strict=True):
            groups["path", _get_patient_prefix(words, common_length)].append(series)

    patients = DisjointSet(series_list)
    for first, *others in (*groups.values(), *pairs):
        for other in others:
            patients.merge(first, other)
    numbers: dict[Series, int] = {}
    return {series: f"patient-{numbers.setdefault(patients[series], len(numbers) + 1):03d}" for series in series_list}


def _get_patient_prefix(words: list[str], common_length: int) -> tuple[str, ...]:
    """Return the prefix of a path that names its patient: up to the first number that is not common to all paths.

    Without such a number, paths with a common one (p01-arterial, p01-portal) are one patient, and others are grouped by
    directory.
    """
    indices = [index for index, word in enumerate(words) if re.search(r"\d", word)]
    if indices:
        return tuple(words[: next((index for index in indices if index >= common_length), indices[-1]) + 1])
    return tuple(words[: [*words, "/", "/"].index("/", common_length + 1)])


def count_common_words(first: Path, second: Path) -> int:
    """Return the number of words that occur in both paths."""
    words = [set(re.findall(r"[^\W_]+", str(path).casefold())) for path in (first, second)]
    return len(words[0] & words[1])
