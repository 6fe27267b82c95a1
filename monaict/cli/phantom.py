"""`monaict phantom`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from monaict.cli.evaluate import Overwrite, ReportDirectory, Strict, exit_on_findings


def run_phantom_command(
    original: Annotated[Path, Argument(metavar="ORIGINAL", help="A phantom scan: a file or a directory tree.")],
    output: ReportDirectory,
    denoised: Annotated[Path | None, Option(help="The same slices, from any denoiser.")] = None,
    series: Annotated[int | None, Option(help="Analyse only the series with this number.")] = None,
    task_diameter: Annotated[float, Option(help="The diameter in mm of the disc for which d' is computed.")] = 5.0,
    assume_phantom: Annotated[
        bool, Option("--assume-phantom", help="Measure a scan that is not recognised as a phantom.")
    ] = False,
    strict: Strict = False,
    overwrite: Overwrite = False,
) -> None:
    """Measure a phantom scan with automatic ROIs: CT numbers, CNR, TTF, NPS and d', before and after denoising."""
    from monaict.workflows.phantom import analyze_phantom

    metrics = analyze_phantom(
        original,
        output,
        denoised=denoised,
        series_number=series,
        task_diameter_mm=task_diameter,
        assume_phantom=assume_phantom,
        overwrite=overwrite,
    )
    exit_on_findings(metrics, output, strict=strict)
