"""Recognize volume files. The content decides the format, and the suffix only where the content is unrecognizable."""

import re
from contextlib import suppress
from pathlib import Path

from monaict.io.volumes.payload import BZIP2_MAGIC, DECODE_ERRORS, GZIP_MAGIC, decompress_chunks, is_compressed

# For each input suffix: its format, and the suffix of the output. Output is one file, so that it appears atomically.
_SUFFIXES = {
    ".nii": ("nifti", ".nii"),
    ".nii.gz": ("nifti", ".nii.gz"),
    ".nii.bz2": ("nifti", ".nii.gz"),
    ".hdr": ("nifti", ".nii"),
    ".hdr.gz": ("nifti", ".nii.gz"),
    ".mha": ("mha", ".mha"),
    ".mhd": ("mha", ".mha"),
    ".nrrd": ("nrrd", ".nrrd"),
    ".nhdr": ("nrrd", ".nrrd"),
}
_DEFAULT_SUFFIXES = {"nifti": ".nii", "mha": ".mha", "nrrd": ".nrrd"}
_PREFIX_BYTES = 544  # a NIfTI-2 header
_NIFTI_STARTS = tuple(size.to_bytes(4, order) for size in (348, 540) for order in ("little", "big"))
_NRRD_START = re.compile(rb"NRRD0")
_METAIMAGE_START = re.compile(rb"(\xef\xbb\xbf)?\s*(ObjectType\s*=\s*Image|NDims\s*=)")


def get_volume_suffix(name: str) -> str:
    """Return the volume suffix of `name` in its original case, or an empty string."""
    return next((name[-len(suffix) :] for suffix in _SUFFIXES if name.lower().endswith(suffix)), "")


def insert_before_suffix(name: str, addition: str) -> str:
    suffix = get_volume_suffix(name)
    return name.removesuffix(suffix) + addition + suffix


def get_output_name(name: str, volume_format: str) -> str:
    """Return `name` with a suffix that denotes a single file of `volume_format`."""
    suffix = get_volume_suffix(name)
    suffix_format, output_suffix = _SUFFIXES.get(suffix.lower(), ("", ""))
    if suffix_format != volume_format:
        output_suffix = _DEFAULT_SUFFIXES[volume_format]
    return name if output_suffix == suffix.lower() else name.removesuffix(suffix) + output_suffix


def is_volume_file(path: Path, first_bytes: bytes) -> bool:
    """Return whether `path` is a volume or its header, intact or not. `first_bytes` are its first 132 bytes."""
    if first_bytes[128:132] == b"DICM":
        return False
    suffix = get_volume_suffix(path.name).lower()
    if suffix.startswith(".hdr"):  # unrelated formats use this suffix too
        if not first_bytes.strip(b"\0") or first_bytes.startswith((*_NIFTI_STARTS, GZIP_MAGIC)):
            return True
    elif suffix:
        return True
    has_known_start = first_bytes.startswith((*_NIFTI_STARTS, GZIP_MAGIC, BZIP2_MAGIC))
    with suppress(OSError):
        return _detect_content_format(read_prefix(path) if has_known_start else first_bytes) is not None
    return False


def detect_volume_format(path: Path) -> str:
    """Return "nifti", "mha" or "nrrd" for a path that satisfies `is_volume_file`."""
    suffix = get_volume_suffix(path.name).lower()
    return _detect_content_format(read_prefix(path)) or _SUFFIXES.get(suffix, _SUFFIXES[".nii"])[0]


def read_prefix(path: Path) -> bytes:
    """Return the first bytes of the decompressed content of `path`: fewer, or none, if it is corrupt or not a file."""
    prefix = b""
    if path.is_file():  # a FIFO would block
        with path.open("rb") as file, suppress(*DECODE_ERRORS):
            if not is_compressed(path):
                return file.read(_PREFIX_BYTES)
            for chunk in decompress_chunks(file, 4096):
                if len(prefix := prefix + chunk) >= _PREFIX_BYTES:
                    break
    return prefix[:_PREFIX_BYTES]


def find_header_file(path: Path) -> Path:
    """Return the NIfTI or Analyze header that belongs to the .img file `path`, or else `path`."""
    header_path = _find_sibling(path, ".img", ".hdr")
    return header_path if header_path and read_prefix(header_path).startswith(_NIFTI_STARTS) else path


def find_image_file(header_path: Path) -> Path:
    """Return the .img file that belongs to a NIfTI or Analyze header. It may be missing."""
    return _find_sibling(header_path, ".hdr", ".img") or header_path.with_suffix(".img")


def _find_sibling(path: Path, suffix: str, sibling_suffix: str) -> Path | None:
    """Return the file that has `sibling_suffix` in place of `suffix`. Either may be upper-case or gzipped."""
    match = re.fullmatch(rf"(.*){re.escape(suffix)}(\.gz)?", path.name, re.IGNORECASE | re.DOTALL)
    if not match:
        return None
    cases = (sibling_suffix, sibling_suffix.upper(), sibling_suffix.title())
    siblings = (path.with_name(match[1] + case + gzip) for gzip in ("", ".gz", ".GZ") for case in cases)
    return next(filter(Path.is_file, siblings), None)


def _detect_content_format(prefix: bytes) -> str | None:
    if prefix.startswith(_NIFTI_STARTS) and (
        prefix[344:348] in (b"n+1\0", b"ni1\0") or prefix[4:8] in (b"n+2\0", b"ni2\0")
    ):
        return "nifti"
    if _NRRD_START.match(prefix):
        return "nrrd"
    return "mha" if _METAIMAGE_START.match(prefix) else None
