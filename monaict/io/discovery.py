"""Search a file, a directory tree or a zip archive for CT, reading headers only."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from monaict.io.archive import ZIP_SIGNATURES, find_containing_archive, list_members, path_exists, read_prefix
from monaict.io.dicom.damage import BROKEN_LINK_REASON, EMPTY_REASON, ZERO_FILLED_REASON, UnreadableFiles
from monaict.io.dicom.grouping import group_images
from monaict.io.dicom.header import Image, has_dicom_signature, read_images
from monaict.io.series import DiscoveryResult, FileDiagnostic, InvalidSeriesError, Series, UnsupportedFileError
from monaict.io.volumes.formats import find_header_file, insert_before_suffix, is_volume_file
from monaict.io.volumes.series import read_volume_series
from monaict.utils.atomic import STAGING_DIRECTORY_NAME
from monaict.utils.errors import MonaictError
from monaict.utils.progress import Progress

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".7z", ".rar", ".iso")
_SIGNATURE_BYTES = 132


def find_series(path: Path | str, *, output_dir: Path | str | None = None, root: Path | None = None) -> DiscoveryResult:
    """Every CT series in a file, a directory tree or a zip archive, sorted by path.

    Args:
        path: may point into a zip archive, as in `export.zip/DICOM`.
        output_dir: series that monaict wrote there are excluded, so that the output may be inside the input.
        root: the directory that series names are relative to. Defaults to `path`.
    """
    path = Path(path).expanduser()
    if not path_exists(path):
        raise MonaictError(f"{path} does not exist; check the path.")
    if path.name == "DICOMDIR" and not path.is_dir():  # the index represents its whole export
        path = path.parent
    elif path.is_file():
        header_path = find_header_file(path)
        path, root = header_path, header_path if root == path else root
    root, result = root or path, DiscoveryResult()
    paths = list(_list_input_files(path, result))
    images, unreadable_files = _read_headers(paths, path, root, result)
    # Data files of detached volume headers have no signature of their own.
    volume_files = {file_path for series in result.series for file_path in series.files}
    unreadable_files.unrecognized = [item for item in unreadable_files.unrecognized if item.path not in volume_files]
    group_images(images, unreadable_files, root, result, is_single_file=paths == [path])
    result.skipped = sorted(diagnostic for diagnostic in result.skipped if diagnostic.path not in volume_files)
    if output_dir is not None and path.is_dir():
        _exclude_output(result, path, Path(output_dir).expanduser().resolve())
    result.series = assign_unique_names(sorted(result.series, key=lambda s: (s.path, s.number or 0, s.name)))
    return result


def _read_headers(
    paths: list[Path], input_path: Path, root: Path, result: DiscoveryResult
) -> tuple[list[Image], UnreadableFiles]:
    """Add volume files and skipped DICOM to `result`. Return the CT images, and the files that could not be read."""
    images: list[Image] = []
    unreadable_files = UnreadableFiles()
    with Progress("Reading headers", len(paths)) as progress:
        for path in paths:
            progress.advance()
            prefix, is_volume = None, False
            try:
                prefix = _read_signature(path)
                if is_volume := is_volume_file(path, prefix):
                    result.series.append(_read_volume(path, root))
                elif has_dicom_signature(prefix):
                    images += read_images(path)
                else:
                    unreadable_files.unrecognized.append(_describe_unrecognized_file(path, prefix))
            except UnsupportedFileError as error:
                result.skipped.append(FileDiagnostic(path, str(error)))
            except InvalidSeriesError as error:
                if is_volume:
                    result.failed.append(FileDiagnostic(path, str(error), series_numbers=()))
                elif prefix is None or prefix.endswith(b"DICM") or path == input_path:
                    unreadable_files.damaged.append(FileDiagnostic(path, str(error)))
                else:  # without a preamble, the first bytes may have matched by chance
                    unreadable_files.unrecognized.append(_describe_unrecognized_file(path, prefix))
    return images, unreadable_files


def _read_volume(path: Path, root: Path) -> Series:
    if not (archive_path := find_containing_archive(path)):
        return read_volume_series(path, root)
    member_name = path.relative_to(archive_path)
    if any((directory / member_name).is_file() for directory in (archive_path.parent, archive_path.with_suffix(""))):
        raise UnsupportedFileError("is in an archive that has been extracted beside it")
    raise InvalidSeriesError("is a volume file, and only DICOM is read inside a zip archive; extract it")


def assign_unique_names(series_list: list[Series]) -> list[Series]:
    """Append a counter to names that would collide, even on a case-insensitive file system, or contain each other."""
    sources = [series for series in series_list if not series.derivation_type]  # output must not rename its source
    used_names = {str(parent).casefold() for series in sources for parent in PurePosixPath(series.name).parents}
    renamed = []
    for series in series_list:
        name, counter = series.name, 1
        while name.casefold() in used_names:
            counter += 1
            name = insert_before_suffix(series.name, f"-{counter}")
        used_names.add(name.casefold())
        renamed.append(series if name == series.name else replace(series, name=name))
    return renamed


def _exclude_output(result: DiscoveryResult, root: Path, output_directory: Path) -> None:
    if output_directory != root.resolve() and output_directory.is_relative_to(root.resolve()):
        result.series = [
            series
            for series in result.series
            if not (series.derivation_type and series.path.resolve().is_relative_to(output_directory))
        ]


def _list_input_files(input_path: Path, result: DiscoveryResult) -> Iterator[Path]:
    """The files at or below `input_path`, with each zip archive replaced by its members."""
    for path in _walk_directory(input_path, result, set()) if input_path.is_dir() else [input_path]:
        # Office documents and checkpoints are zip files too, so the content alone decides only for a named input.
        may_be_archive = path is input_path or path.suffix.lower() in (".zip", "")
        is_inside_archive = path is input_path and find_containing_archive(path)
        try:
            if is_inside_archive or (may_be_archive and _has_zip_signature(path)):
                yield from _filter_members(list_members(path), path, result)
            else:
                yield path
        except OSError as error:
            reason = f"cannot be read ({error.strerror}); extract it, or export it again"
            result.failed.append(FileDiagnostic(path, reason))


def _has_zip_signature(path: Path) -> bool:
    try:
        prefix = read_prefix(path, _SIGNATURE_BYTES)
    except OSError:
        return False  # reported when the file's header is read
    return prefix.startswith(ZIP_SIGNATURES) and not has_dicom_signature(prefix)


def _find_exclusion_reason(name: str, *, is_directory: bool) -> str | None:
    if name.startswith("._") or name == "__MACOSX":
        return "is macOS metadata"
    return "is a hidden directory" if is_directory and name.startswith(".") else None


def _filter_members(members: list[Path], base_path: Path, result: DiscoveryResult) -> Iterator[Path]:
    exclusions = {}
    for member in members:
        path = base_path
        for name in member.relative_to(base_path).parts:
            path /= name
            if reason := _find_exclusion_reason(name, is_directory=path != member):
                exclusions[path] = FileDiagnostic(path, reason)
                break
        else:
            yield member
    result.skipped += exclusions.values()


def _walk_directory(directory: Path, result: DiscoveryResult, visited: set[Path]) -> Iterator[Path]:
    """Yield files sorted by name. Symbolic links to directories are followed, and each directory is visited once."""
    visited.add(directory.resolve())
    try:
        with os.scandir(directory) as iterator:
            entries = sorted(iterator, key=lambda entry: entry.name)
    except OSError as error:
        result.failed.append(FileDiagnostic(directory, f"cannot be read ({error.strerror}); check its permissions"))
        return
    subdirectories = []
    for entry in entries:
        if entry.name.startswith(STAGING_DIRECTORY_NAME):
            continue
        path = directory / entry.name
        is_directory = os.path.isdir(entry)  # noqa: PTH112 (False, not an error, for a link loop)
        if reason := _find_exclusion_reason(entry.name, is_directory=is_directory):
            result.skipped.append(FileDiagnostic(path, reason))
        elif is_directory:
            subdirectories.append(path)
        else:
            yield path
    for path in sorted(subdirectories, key=Path.is_symlink):
        if path.resolve() in visited:
            result.skipped.append(FileDiagnostic(path, "is a link to a directory that was already searched"))
        else:
            yield from _walk_directory(path, result, visited)


def _read_signature(path: Path) -> bytes:
    try:
        return read_prefix(path, _SIGNATURE_BYTES)
    except OSError as error:
        advice = "check its permissions" if isinstance(error, PermissionError) else "check the file"
        raise InvalidSeriesError(f"cannot be read ({error.strerror}); {advice}") from error


def _describe_unrecognized_file(path: Path, prefix: bytes) -> FileDiagnostic:
    if not path_exists(path):
        reason = BROKEN_LINK_REASON
    elif not prefix:
        reason = EMPTY_REASON
    elif path.name.lower().endswith(_ARCHIVE_SUFFIXES):
        reason = "is an archive that monaict does not open; extract it if it holds CT"
    else:
        reason = "is not DICOM, NIfTI, MHA or NRRD" if any(prefix) else ZERO_FILLED_REASON
    return FileDiagnostic(path, reason)
