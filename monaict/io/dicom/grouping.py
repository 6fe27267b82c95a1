"""Group images into series."""

import os
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np

from monaict.io.archive import find_containing_archive, have_equal_content
from monaict.io.dicom.damage import UnreadableFiles, assign_damaged_files
from monaict.io.dicom.header import Grid, Image
from monaict.io.dicom.ordering import order_images
from monaict.io.dicom.privacy import is_placeholder, redact_directory_names
from monaict.io.dicom.series import DicomSeries
from monaict.io.geometry import Plane, View
from monaict.io.limits import MAX_SLICES
from monaict.io.series import DiscoveryResult, FileDiagnostic
from monaict.utils.hashing import Record, compute_digest


def group_images(
    images: list[Image], unreadable_files: UnreadableFiles, root: Path, result: DiscoveryResult, *, is_single_file: bool
) -> None:
    """Add the series of `images` to `result`. A series with an unusable or unreadable file goes to `result.failed`.

    Args:
        root: the directory that series names are relative to.
        is_single_file: one DICOM file was requested, without the rest of its series.
    """
    images = _remove_archived_copies(images, result)
    groups = [_remove_duplicates(group, result) for group in _merge_directories(images, result)]
    damaged_files = assign_damaged_files(groups, unreadable_files, result)
    for index, group in enumerate(groups):
        failures = [FileDiagnostic(image.path, image.failure_reason) for image in group if image.failure_reason]
        if len(group) > MAX_SLICES:
            reason = f"has {len(group):,} slices, past the limit of {MAX_SLICES:,} a series; split it"
            failure = FileDiagnostic(_get_series_directory(group), reason)
        elif failures := [*dict.fromkeys(failures), *damaged_files[index]]:
            failure = _summarize_failures(group, failures)
        else:
            result.series += [_create_series(subset, root, is_single_file) for subset in _split_by_grid(group)]
            continue
        number = group[0].identity.number
        result.failed.append(failure._replace(series_numbers=() if number is None else (number,)))


def _remove_archived_copies(images: list[Image], result: DiscoveryResult) -> list[Image]:
    """An archive often lies beside its extracted content. Skip the series whose members are all on disk unchanged."""
    archived_series: dict[tuple, dict[Path, Image]] = defaultdict(dict)
    paths_on_disk: dict[tuple, list[Path]] = defaultdict(list)
    for image in images:
        if archive_path := find_containing_archive(image.path):
            archived_series[archive_path, image.identity].setdefault(image.path, image)
        else:
            paths_on_disk[_get_instance_key(image)].append(image.path)
    copies: dict[Path, Path] = {}
    for members in archived_series.values():
        originals = {}
        for path, image in members.items():
            candidates = paths_on_disk.get(_get_instance_key(image), [])
            if not (original := next((other for other in candidates if have_equal_content(path, other)), None)):
                break
            originals[path] = original
        else:
            copies |= originals
    result.skipped += [FileDiagnostic(path, "is a second copy of an extracted file") for path in copies]
    return [image for image in images if image.path not in copies]


def _merge_directories(images: list[Image], result: DiscoveryResult) -> list[list[Image]]:
    """Exports spread a series over directories. A directory that repeats positions is a separate version of it."""
    parts: dict[tuple, dict[Path, list[Image]]] = defaultdict(lambda: defaultdict(list))
    for image in images:
        directory = image.path.parent
        fallback_key = () if image.identity.series_uid else (directory, image.kernel, image.thickness_mm)
        parts[image.identity, fallback_key][directory].append(image)
    groups: list[list[Image]] = []
    for images_by_directory in parts.values():
        versions: list[tuple[dict[tuple, Image], list[Image]]] = []
        for part in sorted(images_by_directory.values(), key=len, reverse=True):
            by_position = {(i.origin_mm or i.instance_number, i.phase, i.acquired_s): i for i in part}
            if originals := next((known for known, _ in versions if _is_partial_copy(by_position, known)), None):
                result.skipped += {_describe_copy(image, originals[key]) for key, image in by_position.items()}
                continue
            version = next((version for version in versions if version[0].keys().isdisjoint(by_position)), None)
            if version is None:
                versions.append(version := ({}, []))
            version[0].update(by_position)
            version[1].extend(part)
        groups += [group for _, group in versions]
    return groups


def _is_partial_copy(images: dict[tuple, Image], originals: dict[tuple, Image]) -> bool:
    """Whether `images` are byte-identical copies of at most half of `originals`."""
    if 2 * len(images) > len(originals) or not images.keys() <= originals.keys():
        return False
    path_pairs = {(image.path, originals[key].path) for key, image in images.items()}
    return all(have_equal_content(*paths) for paths in path_pairs)


def _describe_copy(copy: Image, original: Image) -> FileDiagnostic:
    name = original.path.name if original.path.parent == copy.path.parent else original.path
    return FileDiagnostic(copy.path, f"is a second copy of {name}")


def _get_instance_key(image: Image) -> tuple:
    """Some anonymizers give every image the same UID, or none, so a copy must match in more than its UID."""
    return image.sop_uid, image.frame_index, image.origin_mm, image.phase, image.instance_number


def _remove_duplicates(images: list[Image], result: DiscoveryResult) -> list[Image]:
    originals: dict[tuple, Image] = {}
    copies = {}
    for image in sorted(images, key=lambda i: (i.failure_reason is not None, i.is_lossy, len(i.path.name))):
        original = originals.setdefault(_get_instance_key(image), image)
        if original is image or image.path in copies:
            continue
        if image.sop_uid or have_equal_content(original.path, image.path):
            copies[image.path] = _describe_copy(image, original)
    result.skipped += copies.values()
    return [image for image in images if image.path not in copies]


def _summarize_failures(images: list[Image], failures: list[FileDiagnostic]) -> FileDiagnostic:
    file_count = len({image.path for image in images} | {failure.path for failure in failures})
    if file_count == 1:
        return failures[0]
    number = images[0].identity.number
    faulty_text = f", {len(failures)} of them faulty" if len(failures) > 1 else ""
    series_text = "its series" if number is None else f"series {number}"
    path, reason, _ = failures[0]
    return FileDiagnostic(path, f"{reason} ({series_text} is left out: {file_count} files{faulty_text})")


def _create_plane(grid: Grid) -> Plane:
    directions = np.array([grid.orientation[3:], grid.orientation[:3]])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return Plane(grid.shape, (grid.spacing_mm[0], grid.spacing_mm[1]), directions)


def _split_by_grid(images: list[Image]) -> list[list[Image]]:
    """One series UID can hold several sizes or orientations. Rounding differences are ignored."""
    planes: dict[Grid, Plane] = {}
    canonical_grids = {}
    for grid in dict.fromkeys(image.grid for image in images):
        plane = _create_plane(grid)
        canonical_grids[grid] = next((known for known in planes if not planes[known].find_difference(plane)), grid)
        planes.setdefault(canonical_grids[grid], plane)
    groups = defaultdict(list)
    for image in images:
        groups[canonical_grids[image.grid]].append(image)
    return list(groups.values())


def _get_series_directory(images: list[Image]) -> Path:
    return Path(os.path.commonpath({image.path.parent for image in images}))


def _get_directory_names(directory: Path, root: Path) -> list[str]:
    """The components of `directory` below `root`. An archive loses its suffix, so output beside it cannot collide."""
    names = list(directory.relative_to(root).parts)
    archive_path = directory if directory.is_file() else find_containing_archive(directory)
    if archive_path and root in archive_path.parents:
        name = archive_path.stem if archive_path.suffix else f"{archive_path.name}-zip"
        names[len(archive_path.relative_to(root).parts) - 1] = name.lstrip(".") or "zip"
    return names


def _create_series(images: list[Image], root: Path, is_single_file: bool) -> DicomSeries:
    stored_plane = _create_plane(images[0].grid)
    view = View.from_plane(stored_plane)
    plane, origins_mm = view.transform_grid(
        stored_plane, np.array([image.origin_mm or (0.0, 0.0, 0.0) for image in images])
    )
    order, runs, thickness_mm = order_images(images, origins_mm @ plane.normal)
    images = [images[index] for index in order]
    first, identity, directory = images[0], images[0].identity, _get_series_directory(images)
    path = first.path if is_single_file else directory
    instance_uid = first.sop_uid if is_single_file or not identity.series_uid else ""
    # Data lists store the key, so these hashed names and their order are a file format.
    grid = first.grid
    grid_record = Record("Grid", shape=grid.shape, spacing_mm=grid.spacing_mm, orientation=grid.orientation)
    key = compute_digest(identity[1:], grid_record, instance_uid)[:8]
    study_key = compute_digest(identity.study_uid)[:8] if identity.study_uid else ""
    directory_names = [] if path == root else _get_directory_names(directory, root)
    leaf_name = f"series-{key}" if identity.number is None else f"series-{identity.number}-{key}"
    anonymous = is_placeholder(identity.patient_id)
    times_s = [image.acquired_s for image in images]
    kvps = [image.kvp for image in images if image.kvp > 0]
    doses_mgy = [image.ctdi_vol_mgy for image in images if image.ctdi_vol_mgy > 0]
    return DicomSeries(
        name="/".join([*redact_directory_names(directory_names, first.path, f"study-{study_key or key}"), leaf_name]),
        path=path,
        root=root,
        format="dicom",
        key=key,
        plane=plane,
        origins_mm=origins_mm[order],
        runs=runs,
        slice_thickness_mm=thickness_mm,
        number=identity.number,
        patient_key=compute_digest(directory.resolve() if anonymous else identity.patient_id)[:12],
        anonymous=anonymous,
        study_key=study_key,
        acquired_s=None if None in times_s else np.array(times_s),
        energy_kev=identity.energy_kev,
        iterative=first.iterative,
        kernel=first.kernel,
        kvp=statistics.median_low(kvps) if kvps else None,
        ctdi_vol_mgy=statistics.fmean(doses_mgy) if doses_mgy else None,
        derivation=first.derivation,
        images=tuple(images),
        view=view,
    )
