"""NIfTI-1, NIfTI-2 and Analyze 7.5, as one file or as a .hdr/.img pair. nibabel parses the header."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

import nibabel
import numpy as np
from nibabel.spatialimages import HeaderDataError

from monaict.io.series import TRUNCATED_REASON, InvalidSeriesError, UnsupportedFileError
from monaict.io.volumes.formats import find_image_file, read_prefix
from monaict.io.volumes.header import VolumeFile
from monaict.io.volumes.layout import RAS_TO_LPS
from monaict.io.volumes.payload import Payload, compress_chunks, encode_chunks, is_compressed

_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}  # metres and microns
_FREE_TEXT_FIELDS = {"aux_file", "db_name", "intent_name", "data_type", "unused_str"}


@dataclass(frozen=True, kw_only=True, eq=False)
class NiftiFile(VolumeFile):
    header: Any  # a nibabel NIfTI header, without extensions

    @classmethod
    def read_header(cls, path: Path) -> Self:
        try:
            header, is_single_file = _parse_header(read_prefix(path))
            dtype, (slope, intercept) = header.get_data_dtype(), header.get_slope_inter()
            has_orientation = header["sform_code"] or header["qform_code"]
            affine = RAS_TO_LPS @ header.get_best_affine() if has_orientation else None
        except HeaderDataError as error:
            raise InvalidSeriesError(f"has an invalid NIfTI header ({error}); export it again") from error
        if dtype.kind not in "iuf":
            raise UnsupportedFileError("holds colours or complex numbers, not CT")
        if affine is None:
            affine = np.diag([*(*header.get_zooms(), 1.0, 1.0)[:3], 1.0])
        affine[:3] *= _MM_PER_UNIT_CODE.get(int(header["xyzt_units"]) & 7, 1.0)
        shape = tuple(map(int, header.get_data_shape()))
        data_path = path if is_single_file else find_image_file(path)
        # A single file with vox_offset = 0 is invalid but common: its voxels follow the header.
        offset = max(header.get_data_offset(), header.single_vox_offset if is_single_file else 0)
        return cls(
            path=path,
            payload=Payload(
                paths=(data_path,),
                encoding="compressed" if data_path.suffix.lower() != ".img" and is_compressed(data_path) else "raw",
                dtype=dtype,
                shape=shape,
                skipped_byte_count=offset,
            ),
            spatial_axes=tuple(range(min(len(shape), 3))),
            affine=affine,
            slope=1.0 if slope is None else float(slope),
            intercept=float(intercept or 0),
            stamp=header["descrip"].item().decode("latin-1"),
            header=header,
        )

    def write_derived(self, path: Path, hu: np.ndarray, *, stamp: str, record: str) -> None:
        header = self.header.as_byteswapped("<")
        for field in _FREE_TEXT_FIELDS & set(header.keys()):
            header[field] = b""
        header["descrip"], header["magic"] = stamp.encode(), header.single_magic
        header.set_data_dtype(hu.dtype.newbyteorder("<"))
        header.set_slope_inter(1, 0)
        header.set_data_offset(header.single_vox_offset)
        chunks = chain([header.binaryblock.ljust(header.single_vox_offset, b"\0")], encode_chunks(hu))
        with path.open("wb") as file:
            file.writelines(compress_chunks(chunks, "gzip") if path.suffix.lower() == ".gz" else chunks)


def _parse_header(prefix: bytes) -> tuple[Any, bool]:
    """Return a NIfTI header, and whether the voxels are in the same file. An Analyze header is converted."""
    for header_class, magic in ((nibabel.Nifti1Header, prefix[344:348]), (nibabel.Nifti2Header, prefix[4:8])):
        size = header_class.sizeof_hdr
        is_single_file = magic == header_class.single_magic + b"\0"
        if len(prefix) >= size and (is_single_file or magic == header_class.pair_magic + b"\0"):
            return header_class(prefix[:size]), is_single_file
    if len(prefix) < 348 or not nibabel.Spm2AnalyzeHeader.may_contain_header(prefix):
        raise InvalidSeriesError(f"{TRUNCATED_REASON} (it has no complete NIfTI header)")
    analyze = nibabel.Spm2AnalyzeHeader(prefix[:348])
    header = nibabel.Nifti1Header(endianness=analyze.endianness)
    header.set_data_dtype(analyze.get_data_dtype())
    header.set_data_shape(analyze.get_data_shape())
    header.set_zooms(analyze.get_zooms())
    header.set_slope_inter(*analyze.get_slope_inter())
    header.set_data_offset(analyze.get_data_offset())
    header.set_sform(analyze.get_best_affine(), "aligned")
    return header, False
