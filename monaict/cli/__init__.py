"""The `monaict` command. Each command imports its work when it runs, so that `--help` is instant."""

import importlib
import logging
import sys

import typer

from monaict.cli.reader_study import reader_study_app
from monaict.cli.strict_command import StrictCommand
from monaict.utils.errors import find_monaict_error

logger = logging.getLogger(__name__)

COMMANDS = (
    "demo",
    "inspect",
    "denoise",
    "simulate",
    "datalist",
    "train",
    "evaluate",
    "qa",
    "phantom",
    "dose-study",
    "export",
    "serve",
)

app = typer.Typer(
    description="Denoise CT scans.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in COMMANDS:
    app.command(_name, cls=StrictCommand)(
        getattr(
            importlib.import_module(f"monaict.cli.{_name.replace('-', '_')}"), f"run_{_name.replace('-', '_')}_command"
        )
    )
app.add_typer(reader_study_app, name="reader-study")


def main() -> None:
    try:
        app()
    except Exception as error:
        if (known := find_monaict_error(error)) is None:
            raise
        logger.error("%s", known)
        sys.exit(1)
