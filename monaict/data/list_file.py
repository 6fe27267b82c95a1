"""Read and write data lists: JSON in MONAI's Decathlon form, with tolerance for manual editing."""

import difflib
import json
import os
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from monaict.data.cases import ROLES, SPLITS, Case, Splits, parse_split_name
from monaict.io import Series
from monaict.io.archive import path_exists
from monaict.io.staging import translate_write_errors
from monaict.utils.atomic import write_atomically
from monaict.utils.errors import MonaictError

FORMAT_VERSION = 1
_MAX_BYTES = 64 * 2**20
_ENTRY_KEYS = ("patient", "slices", "fold", *ROLES, *(f"{role}_series" for role in ROLES))
# An escaped backslash, or one that starts no escape of a quote, a slash or a code point.
_BACKSLASH_PATTERN = re.compile(r'\\\\|\\(?!u[0-9a-fA-F]{4}|["/])')


@dataclass(frozen=True)
class Entry:
    split: str
    location: str  # the entry's name in error messages
    patient: str | None
    paths: dict[str, Path]  # by role
    series_selectors: dict[str, str]  # by role: the number or key of one series, of a directory that holds several
    slices: range | None


def read_entries(path: Path, base_directory: Path) -> list[Entry]:
    """Return the entries of every split, with relative paths resolved against `base_directory`."""
    content = _read_json(path)
    content = {"training": content} if isinstance(content, list) else content
    if not isinstance(content, dict) or not any(map(parse_split_name, content)):
        raise MonaictError(f'{path} is not a data list: it has no "training", "validation" or "test" entries.')
    version = content.get("format_version", FORMAT_VERSION)
    if str(version).strip() not in (f"{FORMAT_VERSION}", f"{FORMAT_VERSION}.0"):
        raise MonaictError(
            f"{path} has format_version {version!r}, and this release reads {FORMAT_VERSION}; upgrade monaict."
        )
    entries = []
    for key, items in content.items():
        if (split := parse_split_name(key)) is None:
            if isinstance(items, list):
                _reject_misspelling(key, SPLITS, str(path))
        elif not isinstance(items, list | None):
            raise MonaictError(f'{path} has a "{key}" that is not a list; put its entries in [ ].')
        else:
            entries += [
                _parse_entry(item, split, f"{path}, {split} entry {number},", base_directory)
                for number, item in enumerate(items or [], 1)
            ]
    if not entries:
        raise MonaictError(f"{path} has no entries; add some, or write it with `monaict datalist`.")
    return entries


def _read_json(path: Path) -> object:
    def create_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
        counts = Counter(key.strip().casefold() for key, _ in pairs)
        if duplicates := [key for key, count in counts.items() if count > 1]:
            raise MonaictError(f'{path} has the key "{duplicates[0]}" twice in one object; merge the two.')
        return {key.strip().casefold(): value for key, value in pairs}

    try:
        if path.stat().st_size > _MAX_BYTES:
            raise MonaictError(f"{path} exceeds the limit of {_MAX_BYTES >> 20} MB for a data list; check the path.")
        data = path.read_bytes()
        # Windows paths are typed with one backslash or two. In plain JSON, the \t of data\train would be a tab.
        text = _BACKSLASH_PATTERN.sub(lambda _: r"\\", data.decode(json.detect_encoding(data)))
        return json.loads(text, object_pairs_hook=create_object)
    except OSError as error:
        raise MonaictError(f"{path} cannot be read ({error.strerror}); check the path.") from error
    except UnicodeDecodeError as error:
        raise MonaictError(f"{path} is not UTF-8 text; save it again as UTF-8.") from error
    except json.JSONDecodeError as error:
        raise MonaictError(
            f"{path} is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg}); "
            "check for a comment, an extra or missing comma, or a wrong quotation mark."
        ) from error
    except (RecursionError, ValueError) as error:
        raise MonaictError(f"{path} is not a data list; write one with `monaict datalist`.") from error


def _reject_misspelling(key: str, known_keys: tuple[str, ...], location: str) -> None:
    if key not in known_keys and (suggestions := difflib.get_close_matches(key, known_keys, 1, 0.75)):
        raise MonaictError(f'{location} has the unknown key "{key}"; did you mean "{suggestions[0]}"?')


def _parse_entry(item: object, split: str, location: str, base_directory: Path) -> Entry:
    item = {"image": item} if isinstance(item, str) else item
    if not isinstance(item, dict):
        raise MonaictError(f'{location} is not of the form {{"patient": ..., "image": ...}}; correct it.')
    for key in item:
        _reject_misspelling(key, _ENTRY_KEYS, location)
    item = {key: value for key, value in item.items() if value is not None and str(value).strip()}
    if "image" not in item:
        raise MonaictError(f'{location} has no "image"; give the path of a series.')
    for role in ROLES:
        if not isinstance(item.get(role, ""), str) or "\0" in item.get(role, ""):
            raise MonaictError(f'{location} has a "{role}" that is not a path; give one path as a string.')
    return Entry(
        split=split,
        location=location,
        patient=_normalize_name(item["patient"]) if "patient" in item else None,
        paths={role: _resolve_path(item[role], base_directory) for role in ROLES if role in item},
        series_selectors={role: _normalize_name(item[f"{role}_series"]) for role in ROLES if f"{role}_series" in item},
        slices=_parse_slice_range(item["slices"], location) if "slices" in item else None,
    )


def _parse_slice_range(value: object, location: str) -> range:
    bounds = [_normalize_name(bound) for bound in value] if isinstance(value, list) else []
    is_integer_pair = len(bounds) == 2 and all(re.fullmatch(r"\d{1,9}", bound) for bound in bounds)
    if is_integer_pair and (slices := range(*map(int, bounds))):
        return slices
    raise MonaictError(f'{location} has "slices" of {value}; give [first, one past the last], counting from 0.')


def _normalize_name(value: object) -> str:
    """Return a form that ignores case, whitespace, Unicode composition and invisible characters."""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    words = unicodedata.normalize("NFKC", text).casefold().split()
    return "".join(filter(str.isprintable, " ".join(words)))


def _resolve_path(text: str, base_directory: Path) -> Path:
    """Return the first existing path that `text` can denote.

    A backslash is part of a name, a Windows separator, or the JSON escape of a control character. macOS stores accents
    in decomposed form and other systems do not.
    """
    posix_text = text.replace("\\", "/")
    unescaped_text = re.sub(r"\\[bfnrt]", lambda match: json.loads(f'"{match[0]}"'), text)
    spellings = [
        spelling
        for variant in dict.fromkeys([text, unescaped_text, posix_text])
        for spelling in (variant, *(unicodedata.normalize(form, variant.strip()) for form in ("NFC", "NFD")))
    ]
    paths = [base_directory / os.path.expanduser(spelling) for spelling in spellings]  # noqa: PTH111 (never raises)
    path = next(filter(path_exists, [base_directory / text, *paths]), paths[-2])
    return path.resolve() if ".." in path.parts else path


def write_list(splits: Splits, path: Path, base_directory: Path, *, folds: dict[str, int] | None = None) -> None:
    """Write a list whose paths are relative to `base_directory`. `folds` maps patients to their folds."""
    content: dict[str, object] = {"format_version": FORMAT_VERSION}
    block_patients = {case.patient for case in splits.training} & {case.patient for case in splits.validation}
    for split, cases in splits.items():
        content[split] = [_serialize_case(case, base_directory, folds or {}, block_patients) for case in cases]
    text = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    # The reader takes a short escape such as \t for a Windows separator, so control characters need the long form.
    text = re.sub(r"\\.", lambda match: _format_escape(match[0]), text)
    with translate_write_errors(path), write_atomically(path) as staged_path:
        staged_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def _format_escape(escape: str) -> str:
    if escape[1] not in "bfnrt":
        return escape
    character = json.loads(f'"{escape}"')
    return f"\\u{ord(character):04x}"


def _serialize_case(
    case: Case, base_directory: Path, folds: dict[str, int], block_patients: set[str]
) -> dict[str, object]:
    item: dict[str, object] = {"patient": case.patient}
    for role, series in case.series.items():
        item[role] = _format_relative_path(series.path, base_directory)
        if not _is_identified_by_path(series):
            item[f"{role}_series"] = series.key
    if len(case.slices) < case.image.shape[0] or case.patient in block_patients:
        item["slices"] = [case.slices.start, case.slices.stop]
    if case.patient in folds:
        item["fold"] = folds[case.patient]
    return item


def _format_relative_path(path: Path, base_directory: Path) -> str:
    """Symbolic links below `base_directory` are kept. A path through ".." is valid only between resolved paths."""
    relative_path = Path(os.path.relpath(path, base_directory))
    if ".." in relative_path.parts:
        relative_path = Path(os.path.relpath(path.resolve(), base_directory.resolve()))
    text = relative_path.as_posix()
    return text if text.strip() else f"./{text}"  # a blank value counts as absent


def _is_identified_by_path(series: Series) -> bool:
    """Return whether the series' path holds no other series."""
    if series.path.is_file():
        return series.format != "dicom" or (series.files == [series.path] and series.shape[0] == 1)
    return sum(path.is_file() for path in series.path.rglob("*")) == len(series.files) == series.shape[0]
