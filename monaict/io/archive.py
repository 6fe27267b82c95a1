"""Read files, whether they are on disk or members of a zip archive.

A member is addressed as if the archive were a directory: `export.zip/DICOM/IM1`. Nothing is extracted to a named file,
so a killed process leaves no pixels behind, and no member name can address a location outside the archive.
"""

import errno
import hashlib
import io
import os
import re
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

MAX_ARCHIVE_BYTES = 16 * 2**30  # the expanded size of all members; 20,000 slices of 512x512 are 10 GiB
ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08")
_MAX_IN_MEMORY_BYTES = 16 * 2**20
_MAX_COMPONENT_BYTES = 200
_CHUNK_BYTES = 2**20
_ENCRYPTED_FLAG = 0x1


class ArchiveError(OSError):
    """An archive or a member cannot be read. `strerror` gives the cause and never a member's content."""

    def __str__(self) -> str:
        return str(self.strerror)


class FileVersion(NamedTuple):
    """Changes when the file does."""

    size_bytes: int
    modified_ns: int


class _Archive:
    """An open zip file, with its members indexed by sanitized relative path."""

    def __init__(self, path: Path) -> None:
        with _translate_zip_errors():
            self.zip_file = zipfile.ZipFile(path)
        entries = [entry for entry in self.zip_file.infolist() if not entry.filename.endswith(("/", "\\"))]
        if (expanded_bytes := sum(entry.file_size for entry in entries)) > MAX_ARCHIVE_BYTES:
            raise ArchiveError(
                errno.EFBIG,
                f"it expands to {expanded_bytes / 2**30:,.1f} GiB, past the limit of {MAX_ARCHIVE_BYTES / 2**30:g} GiB",
            )
        if any(entry.flag_bits & _ENCRYPTED_FLAG for entry in entries):
            raise ArchiveError(errno.EACCES, "it is encrypted")
        self.members: dict[Path, zipfile.ZipInfo] = {}
        for index, entry in enumerate(entries):
            name = _sanitize_member_name(entry.filename)
            while name in self.members:
                name = name.with_stem(f"{name.stem}~{index}")
            self.members[name] = entry
        self.directories = {directory for name in self.members for directory in name.parents}


def _sanitize_member_name(name: str) -> Path:
    """A relative path with no `..`, drive or control character. Output directories are named after it."""
    components = []
    for component in re.split(r"[/\\]", name):
        if component not in ("", "."):
            safe_component = re.sub(r'[\x00-\x1f\x7f:*?"<>|]|^\.\.$', "_", component)
            components.append(safe_component.encode()[:_MAX_COMPONENT_BYTES].decode(errors="ignore"))
    return Path(*components or ["_"])


@contextmanager
def _translate_zip_errors() -> Iterator[None]:
    try:
        yield
    except NotImplementedError:
        raise ArchiveError(errno.ENOTSUP, "its zip compression method is not supported") from None
    except Exception as error:  # zipfile and each decompressor have their own exception types
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise ArchiveError(errno.EIO, "the zip data is cut off or damaged") from None


def _open_archive(path: Path) -> _Archive:
    return _open_archive_version(path.absolute(), get_file_version(path), os.getpid())


@lru_cache(maxsize=8)
def _open_archive_version(path: Path, version: FileVersion, process_id: int) -> _Archive:
    """Cached for each process, because a forked descriptor shares its file offset with the parent."""
    return _Archive(path)


def find_containing_archive(path: Path) -> Path | None:
    """The regular file among the ancestors of `path`, which exists only if `path` points into an archive."""
    if os.path.lexists(path):
        return None
    return next((parent for parent in path.parents if os.path.isfile(parent)), None)  # noqa: PTH113 (never raises)


def _find_member(path: Path) -> tuple[_Archive, zipfile.ZipInfo] | None:
    if (archive_path := find_containing_archive(path)) is None:
        return None
    archive = _open_archive(archive_path)
    if (entry := archive.members.get(path.relative_to(archive_path))) is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    return archive, entry


def list_members(path: Path) -> list[Path]:
    """The members of the archive `path`, or those at or below `path` if it points into one, sorted by name."""
    archive_path = find_containing_archive(path) or path
    archive, prefix = _open_archive(archive_path), path.relative_to(archive_path)
    names = [prefix] if prefix in archive.members else [n for n in archive.members if n.is_relative_to(prefix)]
    return [archive_path / name for name in sorted(names)]


def path_exists(path: Path) -> bool:
    """Whether `path` is a file or a directory, on disk or in a readable archive."""
    if (archive_path := find_containing_archive(path)) is None:
        return os.path.exists(path)  # noqa: PTH110 (never raises)
    try:
        archive, name = _open_archive(archive_path), path.relative_to(archive_path)
    except OSError:
        return False
    return name in archive.members or name in archive.directories


def get_file_version(path: Path) -> FileVersion:
    """For a member, the version of its archive."""
    status = (find_containing_archive(path) or path).stat()
    return FileVersion(status.st_size, status.st_mtime_ns)


def read_prefix(path: Path, byte_count: int) -> bytes:
    """The first `byte_count` bytes. Empty for a broken link, and for a pipe or a device, which could block."""
    if member := _find_member(path):
        with _translate_zip_errors(), member[0].zip_file.open(member[1]) as stream:
            return stream.read(byte_count)
    if not path.is_file():
        return b""
    with path.open("rb", buffering=0) as file:
        return file.read(byte_count)


@contextmanager
def open_file(path: Path) -> Iterator[BinaryIO]:
    """A seekable binary stream of a file or a member. A member's CRC is verified first."""
    if (member := _find_member(path)) is None:
        with path.open("rb") as file:
            yield file
    elif member[1].file_size <= _MAX_IN_MEMORY_BYTES:
        buffer = io.BytesIO()
        _decompress_member(*member, buffer)
        buffer.seek(0)
        yield buffer
    else:
        spool = _spool_member(*member)
        with spool.lock:
            spool.file.seek(0)
            yield spool.file


def _decompress_member(archive: _Archive, entry: zipfile.ZipInfo, destination: BinaryIO) -> None:
    """zipfile stops at the declared size, so a false central directory cannot get past `MAX_ARCHIVE_BYTES`."""
    with _translate_zip_errors(), archive.zip_file.open(entry) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            destination.write(chunk)


class _Spool:
    """An anonymous temporary file, which the operating system frees even if the process is killed."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.file: BinaryIO = tempfile.TemporaryFile()  # noqa: SIM115 (closed with this object)

    def __del__(self) -> None:
        if hasattr(self, "file"):
            self.file.close()


@lru_cache(maxsize=2)  # a series and its prior
def _spool_member(archive: _Archive, entry: zipfile.ZipInfo) -> _Spool:
    """Decompress a multi-frame member once, since seeking backward in a zip stream restarts its decompression."""
    spool = _Spool()
    _decompress_member(archive, entry, spool.file)
    spool.file.flush()
    return spool


def compute_file_digest(path: Path) -> bytes:
    """The SHA-256 digest of a file or a member."""
    with open_file(path) as file:
        return hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]


def have_equal_content(first_path: Path, second_path: Path) -> bool:
    return compute_file_digest(first_path) == compute_file_digest(second_path)
