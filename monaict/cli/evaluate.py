"""`monaict evaluate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from monaict.utils.errors import MonaictError

Strict = Annotated[bool, Option("--strict", help="Exit with an error if any check is flagged.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a report on other input or settings.")]
ReportDirectory = Annotated[
    Path, Argument(metavar="OUTPUT", help="The directory for report.html, metrics.json and results.csv.")
]


def run_evaluate_command(
    original: Annotated[Path, Argument(metavar="ORIGINAL", help="The noisy CT: a file, a directory or a data list.")],
    denoised: Annotated[
        list[str],
        Argument(metavar="DENOISED...", help="The same slices from any denoiser. One PATH or NAME=PATH per method."),
    ],
    output: ReportDirectory,
    reference: Annotated[
        Path | None,
        Option(help="The full dose or the truth, for PSNR, RMSE, SSIM and VIF. The default is a data list's labels."),
    ] = None,
    window: Annotated[
        list[str] | None,
        Option(
            metavar="NAME|LOW,HIGH",
            help="default, soft-tissue, lung, bone, brain, full or two HU; repeatable. Without it, the first two.",
        ),
    ] = None,
    roi: Annotated[
        list[str] | None,
        Option(metavar="NAME:X,Y,RADIUS[,SLICE]", help="A circle in the pixels that the report shows; repeatable."),
    ] = None,
    no_vif: Annotated[bool, Option("--no-vif", help="Skip VIF, which loads PyTorch.")] = False,
    strict: Strict = False,
    overwrite: Overwrite = False,
) -> None:
    """Report what denoising did to your scans: noise, CT numbers, edges, and erased or added structures."""
    from monaict.evaluation.comparison.run import compare_scans

    methods = [parse_named_path(argument) for argument in denoised]
    metrics = compare_scans(
        original, methods, output, reference=reference, windows=window, rois=roi, vif=not no_vif, overwrite=overwrite
    )
    exit_on_findings(metrics, output, strict=strict)


def parse_named_path(argument: str) -> tuple[str, Path]:
    """Split NAME=PATH. An existing path, or an argument with no name, gives an empty name."""
    name, _, path = argument.partition("=")
    if not path or "/" in name or Path(argument).exists():
        return "", Path(argument)
    return name, Path(path)


def exit_on_findings(metrics: dict[str, Any], output: Path, *, strict: bool) -> None:
    if strict and not metrics["passed"]:
        raise MonaictError(f"{output}: some checks were flagged; report.html there lists them.")
