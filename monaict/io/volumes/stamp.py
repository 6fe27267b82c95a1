"""The stamp: what a derived volume records about itself, within the 79 characters of NIfTI's description field."""

import re
from typing import NamedTuple

import numpy as np

from monaict.io.derivation import DerivationRecord, parse_derivation_record
from monaict.io.volumes.header import VolumeFile
from monaict.utils.hashing import compute_digest

_MAX_LENGTH = 79


class Stamp(NamedTuple):
    derivation: DerivationRecord | None = None
    energy_kev: float | None = None
    iterative: bool = False
    slice_axis: int | None = None


def format_record(record: str) -> str:
    """Return `record` as one line of ASCII."""
    return " ".join(record.encode("ascii", "replace").decode().split())


def format_stamp(
    file: VolumeFile, record: str, output_id: str, *, energy_kev: float | None, iterative: bool, slice_axis: int | None
) -> str:
    """Return the stamp of a volume derived from `file`.

    `slice_axis` is given where it was estimated from the noise, which the derived volume no longer has.
    """
    ending = f" #{output_id[:12]}"
    if slice_axis is not None:
        ending += f" k{slice_axis}{_compute_grid_checksum(file)}"
    ending += (f" {energy_kev:g}keV" if energy_kev else "") + (" IR" if iterative else "")
    return format_record(record).replace("keV", "kev")[: _MAX_LENGTH - len(ending)] + ending


def parse_stamp(file: VolumeFile) -> Stamp:
    """Return the content of `file.stamp`, or an empty `Stamp` if monaict did not write it."""
    derivation = parse_derivation_record(file.stamp)
    if derivation is None:
        return Stamp()
    energy = re.search(r" (\d+(?:\.\d+)?)keV", file.stamp)
    slice_axis = re.search(rf" #\w{{12}} k([012]){_compute_grid_checksum(file)}\b", file.stamp)
    return Stamp(
        derivation=parse_derivation_record(file.record) or derivation,
        energy_kev=float(energy[1]) if energy else None,
        iterative=file.stamp.endswith(" IR"),
        slice_axis=int(slice_axis[1]) if slice_axis else None,
    )


def _compute_grid_checksum(file: VolumeFile) -> str:
    """Return a checksum of the axis order. It invalidates a recorded slice axis if a tool transposes the volume."""
    return compute_digest(file.frame_shape, np.abs(file.affine[:3, :3]).argmax(axis=0).tolist())[:2]
