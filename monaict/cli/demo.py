"""`monaict demo`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from monaict.cli.startup import import_monai


def run_demo_command(
    output: Annotated[Path, Argument(metavar="[OUTPUT]", help="The directory for the scans.")] = Path("monaict-demo"),
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output of another version's demo.")] = False,
) -> None:
    """Simulate two noisy scans, denoise them, print the scores and save a figure. Needs no data."""
    import_monai()
    from monaict.workflows.demo import run_demo

    examples, figure_path = run_demo(output, overwrite=overwrite)
    for example in examples:
        print(f"\n{example.format_scores()}")
    print(f"\nBefore and after: {figure_path}\nNow try your own scans: monaict denoise INPUT OUTPUT")
