"""NRRD (.nrrd, .nhdr). pynrrd parses the field values; the voxels are decoded here, in one copy and any encoding."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import nrrd
import numpy as np

from monaict.io.series import TRUNCATED_REASON, InvalidSeriesError, UnsupportedFileError
from monaict.io.volumes.header import VolumeFile
from monaict.io.volumes.payload import Encoding, Payload, compress_chunks, encode_chunks
from monaict.io.volumes.text_header import (
    RECORD_KEY,
    STAMP_KEY,
    get_mm_per_unit,
    read_header_lines,
    resolve_data_files,
)

_DTYPES = {
    r"int8(_t)?|signed char": "i1",
    r"uint8(_t)?|u(nsigned )?char": "u1",
    r"int16(_t)?|(signed )?short( int)?": "i2",
    r"uint16(_t)?|u(nsigned )?short( int)?": "u2",
    r"int32(_t)?|(signed )?int": "i4",
    r"uint32(_t)?|u(nsigned )?int": "u4",
    r"int64(_t)?|(signed )?long ?long( int)?": "i8",
    r"uint64(_t)?|u(nsigned )?long ?long( int)?": "u8",
    "float": "f4",
    "double": "f8",
}
_OUTPUT_TYPES = {"int16": "short", "float32": "float", "float64": "double"}
_ENCODINGS: dict[str, Encoding] = {
    "raw": "raw",
    "hex": "hex",
    **dict.fromkeys(("ascii", "text", "txt"), "text"),
    **dict.fromkeys(("gzip", "gz", "bzip2", "bz2"), "compressed"),
}
_SPATIAL_KINDS = {"domain", "space", "none", "???"}
_FRAME_KINDS = {"time", "list", "vector", "scalar", "stub"}
# Copied to the output, in the order that the format requires. The format makes the spaces in field names optional.
_GEOMETRY_FIELDS = (
    "space",
    "space dimension",
    "space directions",
    "space origin",
    "space units",
    "measurement frame",
    "kinds",
    "centerings",
    "spacings",
    "thicknesses",
    "axis mins",
    "axis maxs",
    "labels",
    "units",
)
# Keys that index a 3D Slicer sequence or multi-volume. Any other key may identify a patient.
_COPIED_KEYS = re.compile(
    r"axis \d+ (index (type|values|name|unit)|interpolation)|DataNodeClassName"
    r"|MultiVolume\.(FrameLabels|NumberOfFrames|FrameIdentifyingDICOMTag(Name|Units))|[Mm]odality"
)


@dataclass(frozen=True, kw_only=True, eq=False)
class NrrdFile(VolumeFile):
    copied_lines: tuple[str, ...]

    @classmethod
    def read_header(cls, path: Path) -> Self:
        with path.open("rb") as file:
            lines = read_header_lines(file)
            fields, key_values = _parse_lines(lines)
            sizes = tuple(int(size) for size in fields["sizes"].split())
            if len(sizes) != int(fields["dimension"]) or not sizes:
                raise InvalidSeriesError(f"has dimension {int(fields['dimension'])} and {len(sizes)} values in sizes")
            is_detached = "datafile" in fields
            paths = resolve_data_files(path, fields["datafile"], lines, sizes) if is_detached else (path,)
            offset = 0 if is_detached else file.tell()

        encoding = _ENCODINGS.get(fields["encoding"].lower())
        if encoding is None:
            raise InvalidSeriesError("has an unsupported NRRD encoding; save it as raw, gzip, bzip2, hex or ascii")
        skipped_line_count, skipped_byte_count = int(fields.get("lineskip", 0)), int(fields.get("byteskip", 0))
        if skipped_line_count < 0 or skipped_byte_count < -1:
            raise InvalidSeriesError("has a negative line skip, or a byte skip below -1; correct its header")
        geometry_lines = [
            f"{name}: {fields[key]}" for name in _GEOMETRY_FIELDS if (key := name.replace(" ", "")) in fields
        ]
        try:
            geometry = nrrd.read_header(["NRRD0005", *map(_remove_vector_spaces, geometry_lines)])
        except nrrd.NRRDError as error:
            raise ValueError("a geometry field does not parse") from error
        spatial_axes = _find_spatial_axes(geometry, len(sizes))
        return cls(
            path=path,
            payload=Payload(
                paths=paths,
                encoding=encoding,
                dtype=_parse_dtype(fields, encoding),
                shape=sizes,
                offset=offset,
                skipped_line_count=skipped_line_count,
                skipped_byte_count=skipped_byte_count,
            ),
            spatial_axes=spatial_axes,
            affine=_compute_affine(geometry, sizes, spatial_axes),
            stamp=key_values.get(STAMP_KEY, ""),
            record=key_values.get(RECORD_KEY, ""),
            copied_lines=(
                *map(_remove_vector_spaces, geometry_lines),
                *(f"{key}:={value}" for key, value in key_values.items() if _COPIED_KEYS.fullmatch(key)),
            ),
        )

    def write_derived(self, path: Path, hu: np.ndarray, *, stamp: str, record: str) -> None:
        compressed = self.payload.encoding != "raw"  # as gzip, since ITK and 3D Slicer cannot read bzip2
        lines = [
            "NRRD0005",
            f"type: {_OUTPUT_TYPES[hu.dtype.name]}",
            f"dimension: {hu.ndim}",
            f"sizes: {' '.join(map(str, hu.shape))}",
            "endian: little",
            f"encoding: {'gzip' if compressed else 'raw'}",
            *self.copied_lines,
            f"{STAMP_KEY}:={stamp}",
            f"{RECORD_KEY}:={record}",
        ]
        with path.open("wb") as file:
            file.write("\n".join([*lines, "", ""]).encode(errors="surrogateescape"))
            file.writelines(compress_chunks(encode_chunks(hu), "gzip") if compressed else encode_chunks(hu))


def _parse_lines(lines: Iterator[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the fields, by lower-case name without spaces, and the key-value pairs. Stops before a file list."""
    if not next(lines, "").startswith("NRRD"):
        raise InvalidSeriesError(f"{TRUNCATED_REASON} (it does not start with NRRD)")
    fields, key_values = dict[str, str](), dict[str, str]()
    for line in lines:
        if not line.strip():
            return fields, key_values
        if line.startswith("#"):
            continue
        name, _, value = line.partition(":")
        if value.startswith("="):
            key_values[name] = value[1:]
        else:
            name = name.lower().replace(" ", "")
            fields["centerings" if name == "centers" else name] = value.strip()
            if name == "datafile" and re.fullmatch(r"LIST(\s+\d)?", value.strip()):
                break
    if "datafile" not in fields:
        raise InvalidSeriesError(f"{TRUNCATED_REASON} (the NRRD header is followed by no data)")
    return fields, key_values


def _remove_vector_spaces(line: str) -> str:
    return re.sub(r"\([-+\d\s.,eE]*\)", lambda match: "".join(match[0].split()), line)


def _parse_dtype(fields: dict[str, str], encoding: Encoding) -> np.dtype:
    code = next((code for pattern, code in _DTYPES.items() if re.fullmatch(pattern, fields["type"].lower())), None)
    if code is None:
        raise InvalidSeriesError("has an NRRD type that is not a number type; save it as short or float")
    if encoding == "text" or code.endswith("1"):
        return np.dtype(code)
    if (byte_order := {"little": "<", "big": ">"}.get(fields["endian"].lower())) is None:
        raise InvalidSeriesError("has an endian field that is neither little nor big; correct its header")
    return np.dtype(byte_order + code)


def _find_spatial_axes(geometry: dict[str, Any], dimension_count: int) -> tuple[int, ...]:
    kinds = [kind.lower() for kind in geometry.get("kinds", ["domain"] * dimension_count)]
    if set(kinds) - _SPATIAL_KINDS - _FRAME_KINDS:
        raise UnsupportedFileError("holds colours or vectors, not CT")
    axes = [axis for axis in range(dimension_count) if kinds[axis] in _SPATIAL_KINDS]
    if "space directions" in geometry:
        directions = _get_space_directions(geometry)
        axes = [axis for axis in range(dimension_count) if np.isfinite(directions[axis]).all()]
        if len(axes) > 3:  # a space with a time dimension
            axes = [axis for axis in axes if directions[axis, :3].any()]
    elif len(axes) > 3 and "spacings" in geometry:
        axes = [axis for axis in axes if np.isfinite(geometry["spacings"][axis])]
    if len(axes) < 2 or (len(axes) < 3 and "vector" in kinds):
        raise UnsupportedFileError("is not a 2-D or 3-D scalar image")
    return tuple(axes[:3])


def _get_space_directions(geometry: dict[str, Any]) -> np.ndarray:
    """Return one row for each axis, with NaN for a non-spatial axis, whichever form pynrrd is set to return."""
    rows = list(geometry["space directions"])
    length = max(len(row) for row in rows if row is not None)
    return np.array([np.full(length, np.nan) if row is None else row for row in rows], float)


def _compute_affine(geometry: dict[str, Any], sizes: tuple[int, ...], spatial_axes: tuple[int, ...]) -> np.ndarray:
    affine, axis_count = np.eye(4), len(spatial_axes)
    units = geometry.get("units")
    if "space directions" in geometry:
        steps = _get_space_directions(geometry)[list(spatial_axes), :3].T
        space_count = len(steps)
        affine[:space_count, :axis_count] = steps
        affine[:space_count, 3] = np.nan_to_num(geometry.get("space origin", np.zeros(3))[:space_count])
        space_units = geometry.get("space units") or [units[axis] if units else "" for axis in spatial_axes]
        space_units = (space_units + space_units[-1:] * 2)[:space_count]
        affine[:space_count] *= np.array([get_mm_per_unit(unit) for unit in space_units])[:, None]
        if axis_count == 2:
            affine[:3, 2] = 0  # a single slice has no thickness
    else:
        for index, axis in enumerate(spatial_axes):
            spacing, minimum, maximum = (
                geometry[name][axis] if name in geometry else np.nan for name in ("spacings", "axis mins", "axis maxs")
            )
            node_centred = "centerings" in geometry and geometry["centerings"][axis] == "node"
            if np.isnan(spacing):
                spacing = (maximum - minimum) / max(sizes[axis] - node_centred, 1)
            spacing = np.nan_to_num(spacing, nan=1.0)
            origin = np.nan_to_num(minimum + (0 if node_centred else spacing / 2))
            unit = units[axis] if units else geometry.get("space units", [""])[0]
            affine[index, [index, 3]] = np.array([spacing, origin]) * get_mm_per_unit(unit)
    space = geometry.get("space", "").lower()
    if re.match("ras|right.anterior", space):
        affine[:2] *= -1
    elif re.match("las|left.anterior", space):
        affine[1] *= -1
    return affine
