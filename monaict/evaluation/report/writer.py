"""Write `report.html`, `metrics.json` and `results.csv`."""

import base64
import csv
import io
import json
import logging
import math
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from monaict import __version__
from monaict.evaluation.image_metrics import WINDOWS
from monaict.evaluation.report.content import MAX_EXPANDED_ROWS, Report, View
from monaict.evaluation.report.plots import render_svg
from monaict.io.staging import translate_write_errors
from monaict.utils.atomic import write_atomically
from monaict.utils.errors import MonaictError

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
REPORT_FILE, METRICS_FILE, RESULTS_FILE = "report.html", "metrics.json", "results.csv"
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def prepare_output_directory(output_directory: Path, fingerprint: str, *, overwrite: bool) -> None:
    """Create `output_directory`, and reject it if it holds a report with another `fingerprint`.

    Call this before measuring, so that an unusable directory fails early.
    """
    if output_directory.is_file():
        raise MonaictError(f"{output_directory} is a file; expected a directory for the report.")
    with translate_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output_directory).close()
    if overwrite or not any((output_directory / name).exists() for name in (REPORT_FILE, METRICS_FILE, RESULTS_FILE)):
        return
    try:
        stored_fingerprint = json.loads((output_directory / METRICS_FILE).read_text(encoding="utf-8"))["fingerprint"]
    except (OSError, ValueError, LookupError, TypeError):
        stored_fingerprint = None
    if stored_fingerprint != fingerprint:
        raise MonaictError(
            f"{output_directory} already holds a report on other input or settings; choose another directory, or "
            "set `overwrite`."
        )


def write_report(
    output_directory: Path,
    report: Report,
    *,
    metrics: Mapping[str, Any],
    result_rows: Sequence[Mapping[str, Any]],
    fingerprint: str,
) -> dict[str, Any]:
    """Write the three files and log the verdict. Return the content of `metrics.json`.

    Args:
        metrics: added to the verdict and the checks in `metrics.json`. May hold dataclasses and NumPy values.
        result_rows: the rows of `results.csv`, as mappings from column name to text, number or None.
        fingerprint: identifies the input and the settings, as passed to `prepare_output_directory`.
    """
    record = convert_to_json(
        {
            "format_version": FORMAT_VERSION,
            "monaict_version": __version__,
            "fingerprint": fingerprint,
            "passed": report.passed,
            "verdict": report.verdict,
            "summary": report.summary,
            "warnings": report.warnings,
            "checks": report.checks,
            **metrics,
        }
    )
    contents = {
        METRICS_FILE: json.dumps(record, indent=1, allow_nan=False),
        RESULTS_FILE: format_csv(result_rows),
        REPORT_FILE: render_page(report),
    }
    with translate_write_errors(output_directory), ExitStack() as stack:
        for name, text in contents.items():
            path = stack.enter_context(write_atomically(output_directory / name))
            path.write_text(text, encoding="utf-8", errors="replace", newline="")
    worst_failures = [checks[0] for checks in report.checks_by_topic.values() if not checks[0].passed]
    for message in [*report.warnings, *worst_failures]:
        logger.warning("%s", message)
    headline = report.summary if report.status == "neutral" else f"{report.verdict}. {report.summary}"
    logger.info("%s See %s", headline, output_directory / REPORT_FILE)
    return record


def render_page(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("monaict.evaluation", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        report=report,
        views=[_encode_view(view) for view in report.views],
        windows=WINDOWS,
        render_svg=render_svg,
        max_expanded_rows=MAX_EXPANDED_ROWS,
        version=__version__,
    )


def format_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return `rows` as CSV, with the union of their keys as columns. None and non-finite numbers become empty cells.

    Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.
    """

    def escape_formula(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES)
        return f"'{value}" if is_formula else value

    columns = list(dict.fromkeys(column for row in rows for column in row))
    buffer = io.StringIO()
    # Quoting all text keeps a cell whole in spreadsheets that also split at semicolons or tabs.
    writer = csv.writer(buffer, quoting=csv.QUOTE_STRINGS)
    writer.writerow(map(escape_formula, columns))
    writer.writerows([escape_formula(convert_to_json(row.get(column))) for column in columns] for row in rows)
    return buffer.getvalue()


def convert_to_json(value: Any) -> Any:
    """Convert dataclasses, tuples and NumPy values to JSON types. Floats keep 7 digits; NaN and inf become None."""
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    if isinstance(value, np.ndarray | np.generic):
        return convert_to_json(value.tolist())
    if isinstance(value, dict):
        return {key: convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(item) for item in value]
    if is_dataclass(value):
        return {field.name: convert_to_json(getattr(value, field.name)) for field in fields(value)}
    return value


def _encode_view(view: View) -> dict[str, Any]:
    images = {"before": view.before, "after": view.after, "reference": view.reference}
    removed_hu = 0.0 if view.after is None else float(np.percentile(np.abs(view.before - view.after), 99))
    return {
        "rowCount": view.before.shape[0],
        "columnCount": view.before.shape[1],
        "aspectRatio": float(view.pixel_spacing_mm[0] / view.pixel_spacing_mm[1]),
        "differenceRange": math.ceil(max(1.2 * removed_hu, 1) / 5) * 5,
        "overlays": convert_to_json(view.overlays),
        "images": {name: _encode_image(image) for name, image in images.items() if image is not None},
    }


def _encode_image(hu: np.ndarray) -> str:
    """Encode `hu` as int16 with the low bytes before the high bytes, which deflates a fifth smaller."""
    stored = np.clip(np.rint(hu), -32768, 32767).astype("<i2", order="C")
    byte_planes = stored.view(np.uint8).reshape(-1, 2).T.tobytes()
    return base64.b64encode(zlib.compress(byte_planes, level=1)).decode()
