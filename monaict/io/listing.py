"""Format a `DiscoveryResult` as text or JSON. The kernel name is the only free text from a header that is shown."""

import json
from collections import defaultdict

import numpy as np

from monaict.io.series import DiscoveryResult, FileDiagnostic, Series

_MAX_FILES_PER_REASON = 10
_JSON_KEYS = (
    "name",
    "path",
    "format",
    "number",
    "key",
    "shape",
    "pixel_spacing_mm",
    "slice_thickness_mm",
    "kernel",
    "kvp",
    "ctdi_vol_mgy",
    "energy_kev",
    "iterative",
    "denoised",
)


def _describe_orientation(series: Series) -> str:
    normal = np.abs(series.plane.normal)
    tilt_degrees = np.degrees(np.arccos(min(normal.max(), 1.0)))
    tilt_text = f", tilted {tilt_degrees:.0f} degrees" if tilt_degrees > 0.5 else ""
    return ("sagittal", "coronal", "axial")[normal.argmax()] + tilt_text


def describe_series(series: Series) -> str:
    slice_count, rows, columns = series.shape
    fields = [
        f"{series.format.upper()}" + ("" if series.number is None else f" series {series.number}"),
        f"{slice_count} slice{'s' * (slice_count > 1)} of {rows}x{columns}",
        "{:.3g}x{:.3g} mm pixels".format(*series.pixel_spacing_mm),
        f"{series.slice_thickness_mm:.3g} mm thick",
        _describe_orientation(series),
        series.kernel and f"kernel {series.kernel}",
        series.energy_kev and f"{series.energy_kev:g} keV",
        series.iterative and "iterative",
        len(series.runs) > 1 and f"{len(series.runs)} runs (gaps, phases or repeats)",
        series.derivation_type and f"{series.derivation_type} by monaict",
    ]
    return ", ".join(str(field) for field in fields if field)


def format_diagnostics(diagnostics: list[FileDiagnostic], *, every_file: bool = False) -> list[str]:
    """One line for each diagnostic. Unless `every_file` is set, at most ten files are listed for each reason."""
    by_reason = defaultdict(list)
    for diagnostic in diagnostics:
        by_reason[diagnostic.reason].append(diagnostic)
    lines: list[str] = []
    for group in by_reason.values():
        listed = group if every_file else group[:_MAX_FILES_PER_REASON]
        lines += map(str, listed)
        if omitted_count := len(group) - len(listed):
            lines.append(f"... and {omitted_count:,} more like that (`monaict inspect --all` names them).")
    return lines


def format_discovery_text(result: DiscoveryResult, *, every_file: bool = False) -> str:
    lines = [f"{len(result.series)} CT series"]
    for series in result.series:
        lines += [f"  {series.name}", f"      {describe_series(series)}"]
    for title, diagnostics in (("skipped", result.skipped), ("cannot be used", result.failed)):
        if diagnostics:
            lines.append(f"{len(diagnostics):,} {title}")
            lines += [f"  {line}" for line in format_diagnostics(diagnostics, every_file=every_file)]
    return "\n".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)


def format_discovery_json(result: DiscoveryResult) -> str:
    content = {
        "series": [
            {key: getattr(series, key) for key in _JSON_KEYS} | {"runs": [[run.start, run.stop] for run in series.runs]}
            for series in result.series
        ],
        "skipped": [{"path": diagnostic.path, "reason": diagnostic.reason} for diagnostic in result.skipped],
        "failed": [diagnostic._asdict() for diagnostic in result.failed],
    }
    return json.dumps(content, indent=2, default=str)
