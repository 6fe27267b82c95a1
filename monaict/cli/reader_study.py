"""`monaict reader-study`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from monaict.cli.evaluate import Overwrite, ReportDirectory
from monaict.cli.strict_command import StrictCommand
from monaict.utils.errors import MonaictError

StudyDirectory = Annotated[Path, Argument(metavar="STUDY", help="The study's directory.")]

reader_study_app = Typer(
    description="Run a blinded reader study: create it, collect scores in a browser, and analyze them.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@reader_study_app.command("create", cls=StrictCommand)
def run_create_command(
    study: StudyDirectory,
    method: Annotated[
        list[str], Option(metavar="NAME=PATH", help="One method's version of every case; give two or more.")
    ],
    reference: Annotated[
        Path | None, Option(help="Shown, labelled, beside every image. To score it too, also give it as a --method.")
    ] = None,
    reader: Annotated[
        list[str] | None, Option(metavar="NAME", help="A reader; repeatable. The default is R1 and R2.")
    ] = None,
    scale: Annotated[
        list[str] | None,
        Option(metavar="LABEL", help="A property to score; repeatable. The default is the RED-CNN paper's five."),
    ] = None,
    grade: Annotated[
        list[str] | None,
        Option(metavar="LABEL", help="The label of score 1, 2, ...; give 2 to 9, worst first. The default has five."),
    ] = None,
    seed: Annotated[int | None, Option(help="The seed of the readers' orders. The default is random.")] = None,
    dicom: Annotated[bool, Option("--dicom", help="Also write blinded series for a workstation.")] = False,
) -> None:
    """Match the methods' cases, and shuffle them for each reader."""
    methods = parse_methods(method)
    from monaict.workflows.reader_study import create_reader_study

    labels: dict[str, Any] = {"readers": reader, "scales": scale, "grades": grade}
    overrides = {name: values for name, values in labels.items() if values}
    create_reader_study(study, methods, reference=reference, seed=seed, dicom=dicom, **overrides)


@reader_study_app.command("serve", cls=StrictCommand)
def run_serve_command(
    study: StudyDirectory,
    port: Annotated[int, Option(min=0, max=65535, help="The port on 127.0.0.1; 0 selects a free one.")] = 8642,
) -> None:
    """Serve the scoring page to a browser on this computer."""
    from monaict.workflows.reader_study import serve_reader_study

    with suppress(KeyboardInterrupt):
        serve_reader_study(study, port=port)


@reader_study_app.command("analyze", cls=StrictCommand)
def run_analyze_command(
    study: StudyDirectory,
    output: ReportDirectory,
    baseline: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The method to compare the others with. The default is the one that is also the reference, or else "
            "the first.",
        ),
    ] = None,
    per_case: Annotated[
        bool, Option("--per-case", help="Treat the cases of one patient as independent observations.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Unblind the scores, and report means, tests of significance and inter-reader agreement."""
    from monaict.workflows.reader_study import analyze_reader_study

    analyze_reader_study(study, output, baseline=baseline, per_case=per_case, overwrite=overwrite)


def parse_methods(arguments: list[str]) -> dict[str, Path]:
    methods = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not (name and path):
            raise MonaictError(f"--method expects NAME=PATH, got {argument!r}.")
        if name in methods:
            raise MonaictError(f"--method names must be distinct, got {name!r} twice.")
        methods[name] = Path(path)
    return methods
