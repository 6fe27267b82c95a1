"""Decode and encode the voxel data of a volume file, in chunks, and verify its length."""

import bz2
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal, cast

import numpy as np
from isal import igzip_lib, isal_zlib

from monaict.io.series import TRUNCATED_REASON, InvalidSeriesError

type Encoding = Literal["raw", "compressed", "hex", "text"]

GZIP_MAGIC, BZIP2_MAGIC = b"\x1f\x8b\x08", b"BZh"
DECODE_ERRORS = cast("tuple[type[Exception], ...]", (isal_zlib.error, EOFError, ValueError))
_CHUNK_BYTES = 2**20
_MAX_TRAILER_BYTES = 16
_TRAILER_CHARACTERS = b"\0\t\n\r "  # some writers append a newline, or pad to a word boundary


@dataclass(frozen=True, kw_only=True)
class Payload:
    """The location and encoding of the voxels. Each of `paths` holds an equal part of them."""

    paths: tuple[Path, ...]
    encoding: Encoding
    dtype: np.dtype
    shape: tuple[int, ...]  # fastest axis first
    offset: int = 0  # in bytes of the file
    skipped_line_count: int = 0  # after `offset`
    skipped_byte_count: int = 0  # after decompression, but before text decoding; -1: voxels come last

    @property
    def bytes_per_file(self) -> int:
        return math.prod(self.shape) // len(self.paths) * self.dtype.itemsize

    def validate_files(self) -> None:
        """Check what is known without decoding: that each file exists, and that a raw file has the right size."""
        for path in self.paths:
            if not path.is_file():
                raise InvalidSeriesError(f"refers to the data file {path.name}, which is missing; restore that file")
            with path.open("rb") as file:
                if self._seek_data(file, path) != "raw":
                    continue
                byte_count = path.stat().st_size - file.tell() - max(self.skipped_byte_count, 0)
            excess = byte_count - self.bytes_per_file
            if excess < 0 or (excess > _MAX_TRAILER_BYTES and self.skipped_byte_count >= 0):
                raise self._create_length_error(path, max(byte_count, 0))

    def read_array(self) -> np.ndarray:
        """Return the stored values with shape `shape`. Peak memory is one copy of them, plus a chunk."""
        array = np.empty(self.shape[::-1], self.dtype)
        for path, buffer in zip(self.paths, array.reshape(len(self.paths), -1).view(np.uint8), strict=True):
            try:
                self._read_file(path, buffer)
            except DECODE_ERRORS as error:
                raise InvalidSeriesError(f"{TRUNCATED_REASON} (the voxel data does not decode)") from error
        return array.T

    def _read_file(self, path: Path, buffer: np.ndarray) -> None:
        position = 0 if self.encoding in ("hex", "text") else -self.skipped_byte_count
        if self.skipped_byte_count == -1:
            position = min(len(buffer) - sum(map(len, self._decode_chunks(path))), 0)
        trailer = b""
        for chunk in self._decode_chunks(path):
            start, stop = max(-position, 0), max(len(buffer) - position, 0)
            data = np.frombuffer(chunk, np.uint8)[start:stop]
            buffer[max(position, 0) :][: len(data)] = data
            position += len(chunk)
            trailer += chunk[stop:]
            if len(trailer) > _MAX_TRAILER_BYTES or trailer.strip(_TRAILER_CHARACTERS):
                raise self._create_length_error(path, position)
        if position < len(buffer):
            raise self._create_length_error(path, max(position, 0))

    def _decode_chunks(self, path: Path) -> Iterator[bytes]:
        with path.open("rb") as file:
            match self._seek_data(file, path):
                case "raw":
                    yield from iter(partial(file.read, _CHUNK_BYTES), b"")
                case "compressed":
                    yield from decompress_chunks(file)
                case "hex":
                    yield from _decode_hex(file)
                case "text":
                    yield from _decode_text(file, self.dtype)

    def _seek_data(self, file: BinaryIO, path: Path) -> Encoding:
        """Move to the start of the encoded data, and return its actual encoding."""
        file.seek(self.offset)
        for _ in range(self.skipped_line_count):
            if not file.readline():
                break
        if self.encoding in ("hex", "text"):
            file.seek(max(self.skipped_byte_count, 0), os.SEEK_CUR)
            return self.encoding
        start = file.tell()
        is_gzip = file.read(len(GZIP_MAGIC)) == GZIP_MAGIC
        file.seek(start)
        # Data files get gzipped after their header was written. Raw data can start with the same bytes by chance.
        has_raw_size = path.stat().st_size - start == self.bytes_per_file + self.skipped_byte_count
        return "compressed" if is_gzip and not has_raw_size else self.encoding

    def _create_length_error(self, path: Path, byte_count: int) -> InvalidSeriesError:
        expected = f"{self.bytes_per_file // self.dtype.itemsize:,} voxels of type {self.dtype.name}"
        if byte_count > self.bytes_per_file:
            return InvalidSeriesError(
                f"has more data in {path.name} than the {expected} that its header declares; "
                "correct the size, type or data offset in the header"
            )
        actual = byte_count // self.dtype.itemsize
        return InvalidSeriesError(f"{TRUNCATED_REASON} (the header declares {expected}; {path.name} has {actual:,})")


def is_compressed(path: Path) -> bool:
    """Return whether `path` is a gzip or bzip2 file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(3) in (GZIP_MAGIC, BZIP2_MAGIC)


def decompress_chunks(file: BinaryIO, chunk_bytes: int = _CHUNK_BYTES) -> Iterator[bytes]:
    """Yield the content of concatenated gzip, zlib or bzip2 streams, and verify their checksums."""
    data = file.read(chunk_bytes)
    while data.strip(_TRAILER_CHARACTERS):
        flag = igzip_lib.DECOMP_GZIP if data.startswith(GZIP_MAGIC) else igzip_lib.DECOMP_ZLIB
        decompressor = bz2.BZ2Decompressor() if data.startswith(BZIP2_MAGIC) else igzip_lib.IgzipDecompressor(flag)
        while not decompressor.eof:
            if decompressor.needs_input and not (data := data or file.read(chunk_bytes)):
                raise EOFError("the compressed stream is incomplete")
            try:
                chunk, data = decompressor.decompress(data, chunk_bytes), b""
            except OSError as error:  # bz2 reports corrupt data as an OSError
                raise ValueError(str(error)) from error
            yield chunk
        data = decompressor.unused_data + file.read(chunk_bytes)


def encode_chunks(array: np.ndarray) -> Iterator[bytes]:
    """Yield the values of a Fortran-ordered `array` as little-endian bytes."""
    values = array.T.reshape(-1)
    for start in range(0, len(values), _CHUNK_BYTES):
        yield values[start : start + _CHUNK_BYTES].astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def compress_chunks(chunks: Iterable[bytes], container: Literal["gzip", "zlib"]) -> Iterator[bytes]:
    """Yield one compressed stream. It has no timestamp, so equal input gives equal bytes."""
    compressor = isal_zlib.compressobj(1, wbits=isal_zlib.MAX_WBITS + (16 if container == "gzip" else 0))
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def _decode_hex(file: BinaryIO) -> Iterator[bytes]:
    digits = b""
    while chunk := file.read(_CHUNK_BYTES):
        digits += b"".join(chunk.split())
        even_length = len(digits) // 2 * 2
        yield bytes.fromhex(digits[:even_length].decode("ascii"))
        digits = digits[even_length:]


def _decode_text(file: BinaryIO, dtype: np.dtype) -> Iterator[bytes]:
    partial_token = b""
    while text := partial_token + (chunk := file.read(_CHUNK_BYTES)):
        tokens = text.replace(b",", b" ").split()
        partial_token = tokens.pop() if chunk and tokens and text.endswith(tokens[-1]) else b""
        if len(partial_token) > 1000:
            raise ValueError("the data is not a list of numbers")
        values = np.array(tokens, np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            stored = values.astype(dtype)
        if dtype.kind != "f" and not np.array_equal(stored, values):
            raise ValueError(f"a value does not fit {dtype.name}")
        yield stored.tobytes()
