"""`monaict qa`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from monaict.cli.evaluate import Overwrite, ReportDirectory, Strict, exit_on_findings
from monaict.cli.startup import import_monai


def run_qa_command(
    output: ReportDirectory,
    model: Annotated[str, Option(help="redcnn, redcnn-lite, pkaid-net, or a trained bundle or checkpoint.")] = "redcnn",
    strength: Annotated[float, Option(help="As for `monaict denoise`.")] = 1.0,
    like: Annotated[
        Path | None, Option(metavar="SCAN", help="Test at this scan's pixel size, noise level and noise texture.")
    ] = None,
    series: Annotated[int | None, Option(help="The series number to use, if --like holds several.")] = None,
    no_prior: Annotated[bool, Option("--no-prior", help="Test PKAID-Net's one-channel mode on ordinary CT.")] = False,
    repeats: Annotated[int, Option(help="Noise fields for each scan, 2 to 100. More give smaller errors.")] = 6,
    seed: Annotated[int, Option(help="The seed of the noise fields.")] = 0,
    strict: Strict = False,
    overwrite: Overwrite = False,
) -> None:
    """Test a model on virtual phantoms: CT numbers, noise, resolution, lesions, calcifications, false structures."""
    import_monai()
    from monaict.workflows.qa import run_model_qa

    metrics = run_model_qa(
        output,
        model=model,
        strength=strength,
        use_prior=not no_prior,
        like=like,
        series_number=series,
        repeats=repeats,
        seed=seed,
        overwrite=overwrite,
    )
    exit_on_findings(metrics, output, strict=strict)
