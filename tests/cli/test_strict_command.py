from typing import Annotated

import pytest
import typer
from typer.testing import CliRunner

from monaict.cli import app, main
from monaict.cli.strict_command import StrictCommand
from monaict.utils.errors import MonaictError
from monaict.workflows.simulate import LowDose


def list_commands(command, path=()):
    if not hasattr(command, "commands"):
        return [pytest.param(path, command, id=" ".join(path))]
    return [entry for name, child in command.commands.items() for entry in list_commands(child, (*path, name))]


@pytest.mark.parametrize(("path", "command"), list_commands(typer.main.get_command(app)))
def test_every_command_rejects_every_repeated_single_valued_option(path, command):
    assert isinstance(command, StrictCommand)
    for option in command.params:
        if option.param_type_name == "option" and not (option.multiple or option.is_flag):
            name = option.opts[0]
            result = CliRunner().invoke(app, [*path, name, "0.5", f"{name}=0.25"])
            assert result.exit_code == 2
            assert f"{name} takes one value, and was given 2" in result.stderr


def test_lists_and_flags_are_repeatable_and_a_value_is_not_taken_for_an_option():
    example = typer.Typer()

    @example.command(cls=StrictCommand)
    def print_options(kev: Annotated[list[int], typer.Option()], name: str = "", overwrite: bool = False):
        print(kev, name, overwrite)

    arguments = ["--kev", "50", "--kev", "70", "--name", "--name", "--overwrite", "--overwrite"]
    assert CliRunner().invoke(example, arguments).stdout == "[50, 70] --name True\n"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--dose", "3"], "Error: --dose must be"),
        (["--kev", "50", "--noise", "-1"], "Error: --noise must be"),
    ],
)
def test_the_command_line_prints_the_flag_of_a_parameter(arguments, expected, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("sys.argv", ["monaict", "simulate", "phantom:body", str(tmp_path), *arguments])
    with pytest.raises(SystemExit):
        main()
    assert capsys.readouterr().err.startswith(expected)


def test_a_python_caller_reads_the_name_of_the_parameter():
    with pytest.raises(MonaictError, match=r"^`dose` must be"):
        LowDose(dose=3)
