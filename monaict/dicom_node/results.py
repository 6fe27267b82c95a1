"""Merge newly denoised images into the one output series of their source series.

The UIDs of `monaict denoise` depend on the whole input, so a late instance would start a second series. The node
therefore assigns its own. Additions keep the series' UID, and a UID never refers to two different images: if any stored
image changes, the whole series gets new UIDs.
"""

import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monaict.dicom_node.directories import sync_directory
from monaict.dicom_node.instances import compute_instance_key
from monaict.io.dicom.attributes import Attributes
from monaict.io.dicom.codes import derive_uid
from monaict.io.dicom.header import read_images
from monaict.io.dicom.pixels import decode_frame, open_dicom
from monaict.io.dicom.series import rescale_to_hu
from monaict.utils.errors import MonaictError

logger = logging.getLogger(__name__)

_ROUNDING_TOLERANCE_HU = 1.0


class OutputInstance(NamedTuple):
    path: Path
    key: str  # `compute_instance_key` of the source
    sop_class: str
    sop_uid: str
    series_uid: str
    series_description: str
    instance_number: float
    has_prior: bool
    is_lossy: bool


def read_outputs(directories: Iterable[Path]) -> dict[str, OutputInstance]:
    """Return the denoised instances in `directories`, by key."""
    instances = [_read_output(path) for directory in directories for path in sorted(directory.glob("[!.]*.dcm"))]
    instances_by_key = {instance.key: instance for instance in instances}
    if len(instances_by_key) < len(instances):
        raise MonaictError(f"Two images in {instances[0].path.parent} have one source; remove the copy.")
    return instances_by_key


def stage_merged_series(
    new_directories: Iterable[Path], target: Path, staged_directory: Path, *, initial_uid: str, uses_context: bool
) -> bool:
    """Write the union of the series at `target` and the new images, which are consumed, to `staged_directory`.

    Args:
        initial_uid: the SeriesInstanceUID if `target` does not exist.
        uses_context: an image's result depends on other images, so it is valid only if all of them were present.

    Returns:
        False, with nothing written, if `target` is up to date.
    """
    old, new = read_outputs([target]), read_outputs(new_directories)
    repeats = [(old[key], new[key]) for key in old if key in new]
    if uses_context and len(repeats) < len(old):
        logger.warning(
            "%s: %d instances arrived after the rest of the series was deleted from the spool. %d are new, and were "
            "denoised without the earlier ones; send the whole series and its prior again to recompute it.",
            target,
            len(new),
            len(new) - len(repeats),
        )
        repeats = []
    if any(before.has_prior > after.has_prior or before.is_lossy < after.is_lossy for before, after in repeats):
        logger.warning("%s keeps its images, since the repeated instances lack their prior or are lossy.", target)
        repeats = []
    is_revised = any(_have_different_hu(before.path, after.path) for before, after in repeats)
    if not is_revised and new.keys() <= old.keys():
        return False

    first = next(iter((new if is_revised or not old else old).values()))
    series_uid = first.series_uid if old else initial_uid
    if is_revised:
        series_uid = derive_uid("revision", repeats[0][0].series_uid, first.series_uid)
    merged = old | new if is_revised else new | old
    staged_directory.mkdir()
    for index, instance in enumerate(sorted(merged.values(), key=lambda instance: instance.instance_number)):
        _write_copy(instance, staged_directory / f"{index + 1:05d}.dcm", series_uid, first.series_description)
        if instance is new.get(instance.key):
            instance.path.unlink()
    sync_directory(staged_directory)
    return True


def _read_output(path: Path) -> OutputInstance:
    with open_dicom(path) as (_, header):
        attributes = Attributes(header)
        references = attributes.get_items("SourceImageSequence") or [
            reference
            for study in attributes.get_items("SourceImageEvidenceSequence")
            for series in study.ReferencedSeriesSequence
            for reference in series.ReferencedSOPSequence
        ]
        return OutputInstance(
            path=path,
            key=compute_instance_key(Attributes(*references[:1]).get_text("ReferencedSOPInstanceUID"), attributes),
            sop_class=attributes.get_text("SOPClassUID"),
            sop_uid=attributes.get_text("SOPInstanceUID"),
            series_uid=attributes.get_text("SeriesInstanceUID"),
            series_description=str(header.get("SeriesDescription", "")),
            instance_number=attributes.get_number("InstanceNumber"),
            has_prior='"prior":' in attributes.get_text("DerivationDescription"),
            is_lossy=attributes.get_number("LossyImageCompression") == 1,
        )


def _iterate_hu(path: Path) -> Iterator[np.ndarray]:
    for image in read_images(path):
        stored = decode_frame(path, image.location, image.pixel_format, image.frame_index)
        yield rescale_to_hu(stored, image.slope, image.intercept)


def _have_different_hu(first_path: Path, second_path: Path) -> bool:
    try:
        return any(
            first.shape != second.shape or np.abs(first - second).max() > _ROUNDING_TOLERANCE_HU
            for first, second in zip(_iterate_hu(first_path), _iterate_hu(second_path), strict=True)
        )
    except ValueError:  # the frame counts differ
        return True


def _write_copy(instance: OutputInstance, path: Path, series_uid: str, series_description: str) -> None:
    """Copy an instance into the series `series_uid`, and flush it. The pixel data is streamed."""
    with open_dicom(instance.path) as (stream, header), path.open("wb") as file:
        header.SeriesInstanceUID = series_uid
        header.SOPInstanceUID = derive_uid("image", series_uid, instance.key)
        header.file_meta.MediaStorageSOPInstanceUID = header.SOPInstanceUID
        if instance.series_description != series_description:
            header.SeriesDescription = series_description
        header.save_as(file)
        shutil.copyfileobj(stream, file)
        file.flush()
        os.fsync(file.fileno())
