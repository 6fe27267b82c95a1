"""`monaict inspect`"""

from pathlib import Path
from typing import Annotated

import typer


def run_inspect_command(
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A file, a directory tree, a zip archive or a data list.")
    ],
    every_file: Annotated[
        bool, typer.Option("--all", help="List every skipped file, not ten for each reason.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON for scripts.")] = False,
) -> None:
    """List the CT series that were found, and what would be skipped and why. Only headers are read."""
    from monaict.data.datalist import find_inputs
    from monaict.io.listing import format_discovery_json, format_discovery_text
    from monaict.utils.errors import MonaictError

    result = find_inputs(source)
    typer.echo(format_discovery_json(result) if as_json else format_discovery_text(result, every_file=every_file))
    result.require_series(source)
    if result.failed:
        raise MonaictError(str(result.failed[0]))
