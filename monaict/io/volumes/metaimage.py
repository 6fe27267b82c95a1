"""MetaImage (.mha, .mhd). ITK's reader is not used, because it returns wrong voxels instead of reporting errors."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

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
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class MetaImageFile(VolumeFile):
    geometry_fields: dict[str, str]  # in mm, under the names that ITK writes

    @classmethod
    def read_header(cls, path: Path) -> Self:
        fields: dict[str, str] = {}
        with path.open("rb") as file:
            lines = read_header_lines(file)
            for line in lines:
                if match := re.match(r"\s*(\w+)\s*[=:](.*)", line):
                    fields[match[1]] = match[2].strip()
                if "ElementDataFile" in fields:
                    break
            else:
                raise InvalidSeriesError(f"{TRUNCATED_REASON} (the MetaImage header has no ElementDataFile)")
            if fields.get("ObjectType", "Image").lower() != "image":
                raise UnsupportedFileError("is a MetaIO object other than an image")
            dimension_count = int(fields["NDims"])
            sizes = tuple(int(size) for size in fields["DimSize"].split())
            if len(sizes) != dimension_count or not sizes:
                raise InvalidSeriesError(f"has NDims = {dimension_count} and {len(sizes)} values in DimSize")
            is_local = fields["ElementDataFile"].upper() == "LOCAL"
            paths = (path,) if is_local else resolve_data_files(path, fields["ElementDataFile"], lines, sizes)
            header_end = file.tell() if is_local else 0

        dtype = _parse_dtype(fields)
        channel_count = int(fields.get("ElementNumberOfChannels", 1))
        if channel_count != 1 and (dimension_count != 3 or dtype.itemsize == 1):
            raise UnsupportedFileError("holds colours or vectors, not CT")
        channel_shape = () if channel_count == 1 else (channel_count,)  # channels are interleaved frames
        header_size = int(fields.get("HeaderSize", 0))
        encoding = _parse_encoding(fields)
        affine, geometry_fields = _parse_geometry(fields, dimension_count)
        return cls(
            path=path,
            payload=Payload(
                paths=paths,
                encoding=encoding,
                dtype=dtype,
                shape=(*channel_shape, *sizes),
                offset=header_size if header_size > 0 else header_end,
                skipped_byte_count=-1 if header_size == -1 and encoding == "raw" else 0,
            ),
            spatial_axes=tuple(len(channel_shape) + axis for axis in range(min(dimension_count, 3))),
            affine=affine,
            slope=float(fields.get("ElementToIntensityFunctionSlope", 1)),
            intercept=float(fields.get("ElementToIntensityFunctionOffset", 0)),
            stamp=fields.get(STAMP_KEY, ""),
            record=fields.get(RECORD_KEY, ""),
            geometry_fields=geometry_fields,
        )

    def write_derived(self, path: Path, hu: np.ndarray, *, stamp: str, record: str) -> None:
        compressed, has_channels = self.payload.encoding != "raw", self.spatial_axes[0] > 0
        sizes = hu.shape[1:] if has_channels else hu.shape
        fields = {
            "ObjectType": "Image",
            "NDims": len(sizes),
            "BinaryData": True,
            "BinaryDataByteOrderMSB": False,
            "CompressedData": compressed,
            **({"CompressedDataSize": 0} if compressed else {}),
            **self.geometry_fields,
            STAMP_KEY: stamp,
            RECORD_KEY: record,
            "DimSize": " ".join(map(str, sizes)),
            **({"ElementNumberOfChannels": hu.shape[0]} if has_channels else {}),
            "ElementType": next(name for name, code in _DTYPES.items() if code == hu.dtype.str[1:]),
            "ElementDataFile": "LOCAL",
        }

        def format_header(data_size: int) -> bytes:
            if compressed:
                fields["CompressedDataSize"] = f"{data_size:<12}"  # a fixed width, to be overwritten in place
            return "".join(f"{key} = {value}\n" for key, value in fields.items()).encode()

        with path.open("wb") as file:
            header_size = file.write(format_header(0))
            file.writelines(compress_chunks(encode_chunks(hu), "zlib") if compressed else encode_chunks(hu))
            data_size = file.tell() - header_size
            file.seek(0)
            file.write(format_header(data_size))


def _parse_flag(value: str) -> bool:
    return value[:1] in ("T", "t", "1")


def _parse_dtype(fields: dict[str, str]) -> np.dtype:
    code = _DTYPES.get(fields["ElementType"].upper().removesuffix("_ARRAY"))
    if code is None:
        raise InvalidSeriesError("has an ElementType that is not a number type; save it as MET_SHORT or MET_FLOAT")
    big_endian = _parse_flag(fields.get("BinaryDataByteOrderMSB", fields.get("ElementByteOrderMSB", "False")))
    return np.dtype((">" if big_endian else "<") + code)


def _parse_encoding(fields: dict[str, str]) -> Encoding:
    if _parse_flag(fields.get("CompressedData", "False")):
        return "compressed"
    return "raw" if _parse_flag(fields.get("BinaryData", "True")) else "text"


def _parse_geometry(fields: dict[str, str], dimension_count: int) -> tuple[np.ndarray, dict[str, str]]:
    """Return the LPS affine, and the fields that describe the same geometry in mm."""
    if dimension_count > 10:
        raise InvalidSeriesError(f"has NDims = {dimension_count}; MetaImage allows at most 10")

    def parse_numbers(keys: tuple[str, ...], default: np.ndarray) -> np.ndarray:
        key = next((key for key in keys if key in fields), None)
        if key is None:
            return default
        values = fields[key].split()
        if len(values) < default.size:
            raise InvalidSeriesError(f"has {len(values)} values in {key}; expected {default.size}")
        return np.array(values[: default.size], float).reshape(default.shape)

    spacing = parse_numbers(("ElementSpacing", "ElementSize"), np.ones(dimension_count))
    origin = parse_numbers(("Origin", "Offset", "Position"), np.zeros(dimension_count))
    directions = parse_numbers(("TransformMatrix", "Rotation", "Orientation"), np.eye(dimension_count))
    spatial = slice(min(dimension_count, 3))
    mm_per_unit = get_mm_per_unit(fields.get("DistanceUnits", ""))
    spacing[spatial] *= mm_per_unit
    origin[spatial] *= mm_per_unit
    affine = np.eye(4)
    affine[spatial, spatial] = (directions.T * spacing)[spatial, spatial]
    affine[spatial, 3] = origin[spatial]
    geometry_fields = {
        key: " ".join(map(repr, values.ravel().tolist()))
        for key, values in (("TransformMatrix", directions), ("Offset", origin), ("ElementSpacing", spacing))
    }
    if re.fullmatch("[RLAPSI]{2,3}", orientation := fields.get("AnatomicalOrientation", "")):
        geometry_fields["AnatomicalOrientation"] = orientation
    return affine, geometry_fields
