"""Locate a file's pixel data, verify that it is complete, and decode one frame."""

import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import encapsulate
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.pixels import get_decoder

from monaict.io.archive import open_file
from monaict.io.dicom.codestream import LOSSY_JPEG_SYNTAXES, Fragments, locate_frames, read_codestream
from monaict.io.dicom.isolated import run_isolated
from monaict.io.dicom.messages import suppress_pydicom_messages
from monaict.io.series import TRUNCATED_REASON
from monaict.utils.errors import MonaictError

_PIXEL_DATA_TAG = 0x7FE00010
_UNDEFINED_LENGTH = 0xFFFFFFFF
_MAX_INFLATED_BYTES = 2**28
_DECODING_PLUGINS: dict[str, str] = {
    **dict.fromkeys([*uid.UncompressedTransferSyntaxes, uid.RLELossless], ""),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(set(uid.JPEG2000TransferSyntaxes) - {uid.JPEG2000MC, uid.JPEG2000MCLossless}, "pylibjpeg"),
    **dict.fromkeys([uid.JPEGLossless, uid.JPEGLosslessSV1, *LOSSY_JPEG_SYNTAXES], "gdcm"),
}
TRANSFER_SYNTAXES = tuple(sorted(map(uid.UID, _DECODING_PLUGINS)))


@contextmanager
def open_dicom(path: Path) -> Iterator[tuple[BinaryIO, Dataset]]:
    """Yield a stream positioned at the Pixel Data element, and the header. The preamble is optional.

    pydicom converts values on first access, so its messages are suppressed for the whole block.
    """
    with suppress_pydicom_messages(), open_file(path) as file:
        stream = _inflate_file(file) if uid.DeflatedExplicitVRLittleEndian.encode() in file.read(1024) else file
        stream.seek(0)
        header = read_partial(stream, lambda tag, _vr, _length: int(tag) >= _PIXEL_DATA_TAG, force=True)
        # Some files are not encoded as their transfer syntax declares. pydicom reads them, but keeps the declaration.
        raw_elements = (element for element in header.values() if isinstance(element, RawDataElement))
        if raw := next((element for element in raw_elements if element.length), None):
            header.set_original_encoding(raw.is_implicit_VR, raw.is_little_endian, header.original_character_set)
        yield stream, header


class InflatedStream(io.BytesIO):
    """The dataset of a deflated file. Offsets in it are not offsets in the file."""


def _inflate_file(file: BinaryIO) -> BinaryIO:
    """Inflate a deflated file. pydicom would do so without a size limit, and would not expose the stream."""
    file.seek(0)
    read_preamble(file, force=True)
    file_meta = read_dataset(file, False, True, stop_when=lambda tag, _vr, _length: tag.group != 2)
    if file_meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return file
    decompressor = zlib.decompressobj(-zlib.MAX_WBITS)
    body = decompressor.decompress(file.read(), _MAX_INFLATED_BYTES)
    if not decompressor.eof and len(body) < _MAX_INFLATED_BYTES:
        raise EOFError("the deflated data is truncated")
    return InflatedStream(body)


@dataclass(frozen=True, slots=True)
class PixelFormat:
    syntax: uid.UID
    frame_count: int
    rows: int
    columns: int
    bits_allocated: int
    bits_stored: int
    signed: bool

    @property
    def stored_range(self) -> tuple[int, int]:
        minimum = -(2 ** (self.bits_stored - 1)) if self.signed else 0
        return minimum, minimum + 2**self.bits_stored - 1

    @property
    def frame_bytes(self) -> int:
        """The uncompressed size of one frame."""
        return self.rows * self.columns * self.bits_allocated // 8

    def find_unsupported_reason(self) -> str | None:
        if self.syntax not in _DECODING_PLUGINS:
            name = self.syntax.name if self.syntax.name != self.syntax else "an unknown transfer syntax"
            return f"is compressed as {name}, which cannot be decoded; export it uncompressed or lossless"
        if self.bits_allocated not in (8, 16, 32) or not 0 < self.bits_stored <= self.bits_allocated:
            return (
                f"has BitsStored {self.bits_stored} and BitsAllocated {self.bits_allocated}, "
                "which is not valid for CT; export it again"
            )
        return None


class FrameLocation(NamedTuple):
    value_offset: int  # of the Pixel Data value
    fragments: Fragments  # empty unless the pixel data is encapsulated
    is_deflated: bool


def get_transfer_syntax(header: Dataset) -> uid.UID:
    is_implicit, is_little_endian = header.original_encoding
    little_endian_syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
    detected_syntax = little_endian_syntax if is_little_endian else uid.ExplicitVRBigEndian
    return uid.UID(header.file_meta.get("TransferSyntaxUID") or detected_syntax)


def locate_pixels(stream: BinaryIO, pixel_format: PixelFormat) -> list[FrameLocation] | None:
    """The location of each frame in a stream from `open_dicom`, or None if any pixel data is missing."""
    element_offset, element_header = stream.tell(), stream.read(12)
    if len(element_header) < 10:
        return None
    header_bytes = 12 if element_header[4:6] in (b"OB", b"OW", b"UN") else 8
    value_offset = element_offset + header_bytes
    if pixel_format.syntax.is_encapsulated:
        frames = locate_frames(stream, value_offset, pixel_format.frame_count, pixel_format.syntax)
        return [FrameLocation(value_offset, fragments, False) for fragments in frames] if frames else None
    length_field = element_header[header_bytes - 4 : header_bytes]
    length = int.from_bytes(length_field, "big" if pixel_format.syntax == uid.ExplicitVRBigEndian else "little")
    available_bytes = min(length, stream.seek(0, os.SEEK_END) - value_offset)
    if length == _UNDEFINED_LENGTH or available_bytes < pixel_format.frame_count * pixel_format.frame_bytes:
        return None
    return [FrameLocation(value_offset, (), isinstance(stream, InflatedStream))] * pixel_format.frame_count


def decode_frame(path: Path, location: FrameLocation, pixel_format: PixelFormat, index: int) -> np.ndarray:
    """The stored values of frame `index`. The header is not parsed again, and no other frame is decoded."""
    try:
        with suppress_pydicom_messages():
            with open_file(path) as file:
                if not location.fragments:
                    stream = _inflate_file(file) if location.is_deflated else file
                    stream.seek(location.value_offset)
                    return _decode_with_pydicom(stream, pixel_format, pixel_format.frame_count, index)
                codestream = read_codestream(file, location.fragments)
            if _DECODING_PLUGINS[pixel_format.syntax] == "gdcm":
                return run_isolated(_decode_codestream, codestream, pixel_format)
            return _decode_codestream(codestream, pixel_format)
    except Exception as error:  # each codec raises its own exception types
        if isinstance(error, OSError) and error.strerror:
            raise MonaictError(f"{path} cannot be read ({error.strerror}); check the file.") from None
        raise MonaictError(f"{path} {TRUNCATED_REASON}.") from None


def _decode_codestream(codestream: bytes, pixel_format: PixelFormat) -> np.ndarray:
    if pixel_format.syntax in LOSSY_JPEG_SYNTAXES:
        return _decode_lossy_jpeg(codestream, pixel_format)
    return _decode_with_pydicom(encapsulate([codestream]), pixel_format, 1, 0)


def _decode_with_pydicom(
    source: BinaryIO | bytes, pixel_format: PixelFormat, frame_count: int, index: int
) -> np.ndarray:
    options: dict[str, Any] = {
        "decoding_plugin": _DECODING_PLUGINS[pixel_format.syntax],
        "pixel_keyword": "PixelData",
        "pixel_vr": "OW" if pixel_format.bits_allocated > 8 else "OB",
        "number_of_frames": frame_count,
        "rows": pixel_format.rows,
        "columns": pixel_format.columns,
        "samples_per_pixel": 1,
        "photometric_interpretation": "MONOCHROME2",
        "bits_allocated": pixel_format.bits_allocated,
        "bits_stored": pixel_format.bits_stored,
        "pixel_representation": int(pixel_format.signed),
    }
    return get_decoder(pixel_format.syntax).as_array(source, index=index, raw=True, **options)[0]


def _decode_lossy_jpeg(codestream: bytes, pixel_format: PixelFormat) -> np.ndarray:
    """Call GDCM directly: it decodes 12-bit and progressive JPEG, which pydicom's plugin rejects."""
    import gdcm

    fragment, fragments = gdcm.Fragment(), gdcm.SequenceOfFragments.New()
    fragment.SetByteStringValue(codestream)
    fragments.AddFragment(fragment)
    element = gdcm.DataElement(gdcm.Tag(0x7FE0, 0x0010))
    element.SetValue(fragments.__ref__())
    bits_allocated, bits_stored = pixel_format.bits_allocated, pixel_format.bits_stored
    image = gdcm.Image()
    image.SetNumberOfDimensions(2)
    image.SetDimensions((pixel_format.columns, pixel_format.rows, 1))
    image.SetDataElement(element)
    image.SetPhotometricInterpretation(gdcm.PhotometricInterpretation(gdcm.PhotometricInterpretation.MONOCHROME2))
    image.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(pixel_format.syntax[:])))
    image.SetPixelFormat(gdcm.PixelFormat(1, bits_allocated, bits_stored, bits_stored - 1, int(pixel_format.signed)))
    buffer = image.GetBuffer().encode("utf-8", "surrogateescape")
    dtype = f"{'i' if pixel_format.signed else 'u'}{bits_allocated // 8}"
    return np.frombuffer(buffer, dtype).reshape(pixel_format.rows, pixel_format.columns)
