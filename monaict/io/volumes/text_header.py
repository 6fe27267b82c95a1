"""Parsing that MetaImage and NRRD share: header lines, length units and data file names."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from monaict.io.limits import MAX_SLICES
from monaict.io.series import InvalidSeriesError

STAMP_KEY, RECORD_KEY = "monaict", "monaict_record"

_MAX_HEADER_BYTES = 2**24
_MM_PER_UNIT = {
    r"nm|nanomet(er|re)s?": 1e-6,
    r"[uµμ]m|microns?|micromet(er|re)s?": 1e-3,
    r"mm|millimet(er|re)s?": 1.0,
    r"cm|centimet(er|re)s?": 10.0,
    r"in|inch(es)?": 25.4,
    r"m|met(er|re)s?": 1e3,
    r"\?*|none|unknown|px|(pix|vox)els?": 1.0,  # no unit was recorded
}
# A printf pattern, then optionally the first index, the last index, the step and NRRD's dimension of each file.
_FILE_PATTERN = re.compile(r"((?:[^%]|%%)*%\d{0,2}(?:\.\d)?[diu](?:[^%]|%%)*?)((?:\s+-?\d+){0,4})")


def read_header_lines(file: BinaryIO) -> Iterator[str]:
    """Yield lines without their terminators. `file` stays positioned after the last line that was yielded."""
    while line := file.readline(_MAX_HEADER_BYTES):
        if file.tell() >= _MAX_HEADER_BYTES:
            raise InvalidSeriesError(f"has a header longer than {_MAX_HEADER_BYTES:,} bytes; export it again")
        yield os.fsdecode(line).removeprefix("\ufeff").rstrip("\r\n")


def get_mm_per_unit(unit: str) -> float:
    for pattern, mm_per_unit in _MM_PER_UNIT.items():
        if re.fullmatch(pattern, unit.strip(), re.IGNORECASE):
            return mm_per_unit
    raise InvalidSeriesError(f"has the unknown length unit {unit[:12]!a}; give its spacing in um, mm, cm or m")


def resolve_data_files(header_path: Path, value: str, lines: Iterator[str], shape: tuple[int, ...]) -> tuple[Path, ...]:
    """Return the data files that `value` names: one file, a printf pattern, or `LIST` for the remaining `lines`."""
    path = _resolve_data_file(header_path, value)
    if re.fullmatch(r"LIST(\s+\dD?)?", value, re.IGNORECASE) and not path.is_file():
        names = [line.strip() for line in lines if line.strip()]
        _validate_file_count(len(names), shape)
    elif not os.path.isfile(path) and (match := _FILE_PATTERN.fullmatch(value)):  # noqa: PTH113 (never raises)
        numbers = [int(number) for number in match[2].split()]
        first = numbers[0] if numbers else 1
        last = numbers[1] if len(numbers) > 1 else first + shape[-1] - 1
        step = numbers[2] if len(numbers) > 2 else 1
        indices = range(first, last + (1 if step > 0 else -1), step)
        _validate_file_count(len(indices), shape)
        names = [match[1] % index for index in indices]
    else:
        return (path,)
    return tuple(_resolve_data_file(header_path, name) for name in names)


def _resolve_data_file(header_path: Path, name: str) -> Path:
    """Return the first path that exists, among the name as written, unquoted, with Windows separators, and gzipped."""
    paths = [header_path.parent / variant for variant in (name, name.strip('"'), name.replace("\\", "/"), f"{name}.gz")]
    return next(filter(os.path.isfile, paths), paths[0])


def _validate_file_count(file_count: int, shape: tuple[int, ...]) -> None:
    if not 0 < file_count <= MAX_SLICES:
        raise InvalidSeriesError(f"lists {file_count:,} data files; expected 1 to {MAX_SLICES:,}")
    if math.prod(shape[1:]) % file_count:
        size = "x".join(map(str, shape))
        raise InvalidSeriesError(f"lists {file_count:,} data files, which does not match its size of {size}")
