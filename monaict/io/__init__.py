"""Find CT in files and directories, read it as HU, and write derived images. This package does not import torch."""

from monaict.io.derivation import Derivation, DerivationRecord
from monaict.io.dicom.new_series import write_new_series
from monaict.io.discovery import find_series
from monaict.io.matching import match_slices
from monaict.io.output import get_output_path, get_output_state, open_writer, resolve_output_directory
from monaict.io.series import DiscoveryResult, FileDiagnostic, Series, Slab
from monaict.io.writer import SeriesWriter

__all__ = [
    "Derivation",
    "DerivationRecord",
    "DiscoveryResult",
    "FileDiagnostic",
    "Series",
    "SeriesWriter",
    "Slab",
    "find_series",
    "get_output_path",
    "get_output_state",
    "match_slices",
    "open_writer",
    "resolve_output_directory",
    "write_new_series",
]
