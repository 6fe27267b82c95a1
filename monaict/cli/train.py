"""`monaict train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from monaict.cli.startup import import_monai


def run_train_command(
    model: Annotated[str, Argument(metavar="MODEL", help="redcnn, redcnn-lite or pkaid-net.")],
    data: Annotated[Path, Argument(metavar="DATA", help="A directory of scans, one scan, or a data list.")],
    output: Annotated[Path, Argument(metavar="OUTPUT", help="The bundle to write. OUTPUT-work holds checkpoints.")],
    minutes: Annotated[float | None, Option(help="Time budget.  [default: 20]")] = None,
    steps: Annotated[int | None, Option(help="A fixed number of steps (in each round), for a repeatable run.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue from the last checkpoint.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier training in OUTPUT.")] = False,
    start_from: Annotated[str | None, Option(help="A model's name or path, or 'scratch'.")] = None,
    paper: Annotated[bool, Option("--paper", help="Follow the paper's recipe, from random weights.")] = False,
    seed: Annotated[int | None, Option(min=0, max=2**31, help="[default: 0]")] = None,
) -> None:
    """Train a model for your own scanner. Pairs are not needed."""
    import_monai()
    from monaict.workflows.train import train_model

    settings = {"minutes": minutes, "steps": steps, "seed": seed, "start_from": start_from}
    overrides = {name: value for name, value in settings.items() if value is not None}
    train_model(model, data, output, paper=paper, resume=resume, overwrite=overwrite, **overrides)
