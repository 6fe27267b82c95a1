"""Locate the frames of encapsulated pixel data, and read from a codestream whether its compression is lossy."""

import os
import struct
from itertools import pairwise
from typing import BinaryIO, NamedTuple

from pydicom import uid

_ITEM_TAG = b"\xfe\xff\x00\xe0"
_DELIMITER_TAG = b"\xfe\xff\xdd\xe0"
_END_OF_IMAGE = b"\xff\xd9"
_MAX_TRAILING_BYTES = 10  # encoders pad a codestream after its end marker
_MAX_HEADER_BYTES = 2**16

_JPEG_START = b"\xff\xd8"
_JPEG_2000_START = b"\xff\x4f\xff\x51"
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_LOSSLESS_FRAME_MARKERS = {0xC3, 0xC7, 0xCB, 0xCF}
_JPEG_LS_FRAME_MARKER = 0xF7
_JPEG_SCAN_MARKER = 0xDA
_COD_MARKER, _COC_MARKER, _TILE_MARKER = 0x52, 0x53, 0x90

# Defined terms of LossyImageCompressionMethod, for each transfer syntax that permits lossy compression.
_JPEG, _JPEG_LS, _JPEG_2000, _HTJ2K = "ISO_10918_1", "ISO_14495_1", "ISO_15444_1", "ISO_15444_15"
LOSSY_JPEG_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, "1.2.840.10008.1.2.4.53", "1.2.840.10008.1.2.4.55")
_LOSSY_METHODS = {
    **dict.fromkeys(LOSSY_JPEG_SYNTAXES, _JPEG),
    uid.JPEGLSNearLossless: _JPEG_LS,
    uid.JPEG2000: _JPEG_2000,
    uid.HTJ2K: _HTJ2K,
}


class ByteRange(NamedTuple):
    offset: int
    length: int


Fragments = tuple[ByteRange, ...]


def locate_frames(stream: BinaryIO, offset: int, frame_count: int, syntax: uid.UID) -> list[Fragments] | None:
    """Each frame's fragments in the encapsulated value at `offset`, or None if any data is missing.

    Some writers omit the Sequence Delimitation Item. The data then counts as complete if every frame is present and
    the last codestream has its end marker, which distinguishes it from a file truncated between two fragments.
    """
    file_size = stream.seek(0, os.SEEK_END)
    items = []
    stream.seek(offset)
    while len(item_header := stream.read(8)) == 8 and item_header.startswith(_ITEM_TAG):
        items.append(ByteRange(stream.tell(), int.from_bytes(item_header[4:], "little")))
        if stream.seek(items[-1].length, os.SEEK_CUR) > file_size:
            return None
    fragments = [fragment for fragment in items[1:] if fragment.length]  # the first item is the Basic Offset Table
    if len(fragments) < frame_count:
        return None
    has_delimiter = item_header.startswith(_DELIMITER_TAG)
    if not has_delimiter and syntax != uid.RLELossless and not _ends_codestream(stream, fragments[-1]):
        return None
    if frame_count in (1, len(fragments)):
        return [tuple(fragments)] if frame_count == 1 else [(fragment,) for fragment in fragments]
    starts = _read_offset_table(stream, items[0], fragments)
    if len(starts) != frame_count:
        starts = [0, *(index + 1 for index, item in enumerate(fragments[:-1]) if _ends_codestream(stream, item))]
    if len(starts) != frame_count:
        return None
    return [tuple(fragments[start:stop]) for start, stop in pairwise([*starts, len(fragments)])]


def _read_offset_table(stream: BinaryIO, table: ByteRange, fragments: list[ByteRange]) -> list[int]:
    """The indices of the fragments that the Basic Offset Table marks as the first of a frame."""
    stream.seek(table.offset)
    offsets = set(struct.unpack_from(f"<{table.length // 4}I", stream.read(table.length)))
    return [index for index, fragment in enumerate(fragments) if fragment.offset - fragments[0].offset in offsets]


def _ends_codestream(stream: BinaryIO, fragment: ByteRange) -> bool:
    byte_count = min(fragment.length, _MAX_TRAILING_BYTES)
    stream.seek(fragment.offset + fragment.length - byte_count)
    return _END_OF_IMAGE in stream.read(byte_count)


def read_codestream(stream: BinaryIO, fragments: Fragments, max_bytes: int | None = None) -> bytes:
    """The concatenated fragments of one frame, or their first `max_bytes`."""
    codestream = bytearray()
    for offset, length in fragments:
        stream.seek(offset)
        codestream += stream.read(length if max_bytes is None else min(length, max_bytes - len(codestream)))
    return bytes(codestream)


def find_lossy_method(stream: BinaryIO, fragments: Fragments, syntax: uid.UID) -> str:
    """The LossyImageCompressionMethod of a frame, or an empty string if its compression is lossless.

    The codestream decides, since several transfer syntaxes permit both and some files declare the wrong one. The
    transfer syntax decides only if the codestream header cannot be parsed.
    """
    if syntax == uid.RLELossless:
        return ""
    header = read_codestream(stream, fragments, _MAX_HEADER_BYTES)
    try:
        if header.startswith(_JPEG_START):
            return _find_jpeg_method(_read_segments(header, len(_JPEG_START), _JPEG_SCAN_MARKER))
        segments = _read_segments(header, header.index(_JPEG_2000_START) + 2, _TILE_MARKER)  # past any JP2 boxes
        # Wavelet 0 is the irreversible 9/7. A component's own COC segment overrides the default in COD.
        wavelet = segments[_COC_MARKER][6] if _COC_MARKER in segments else segments[_COD_MARKER][9]
        is_high_throughput = syntax in (uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL)
        return "" if wavelet else _HTJ2K if is_high_throughput else _JPEG_2000
    except (LookupError, ValueError):
        return _LOSSY_METHODS.get(syntax, "")


def _read_segments(header: bytes, offset: int, last_marker: int) -> dict[int, bytes]:
    """The payload of each marker segment from `offset` to `last_marker`, by the marker's second byte."""
    segments: dict[int, bytes] = {}
    while last_marker not in segments:
        if header[offset] != 0xFF:
            raise ValueError(f"expected a marker at offset {offset}")
        if header[offset + 1] == 0xFF:  # a fill byte
            offset += 1
            continue
        end = offset + 2 + int.from_bytes(header[offset + 2 : offset + 4])
        segments[header[offset + 1]], offset = header[offset + 4 : end], end
    return segments


def _find_jpeg_method(segments: dict[int, bytes]) -> str:
    scan = segments[_JPEG_SCAN_MARKER]
    near_tolerance, point_transform = scan[-3], scan[-1] & 0x0F  # a point transform discards low-order bits
    if _JPEG_LS_FRAME_MARKER in segments:
        return _JPEG_LS if near_tolerance or point_transform else ""
    (frame_marker,) = _JPEG_FRAME_MARKERS & segments.keys()
    return "" if frame_marker in _JPEG_LOSSLESS_FRAME_MARKERS and not point_transform else _JPEG
