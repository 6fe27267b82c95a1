"""The manual's commands and Python snippets, run in order on small simulated scans, with long ones shortened.

A code block that cannot be run has `<!-- not run: why -->` on the line before it. To cover a new command, add a row to
`COMMAND_SPECS`.
"""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import pytest
import typer.main

from monaict.cli import app
from monaict.models import SHIPPED_MODELS
from monaict.workflows.denoise import denoise_files
from tests.builders import create_offset_network, write_noisy_body, write_noisy_heart, write_test_bundle
from tests.evaluation.phantom.scans import write_phantom_scan

ROOT = Path(__file__).parents[1]
PAGES = [page.relative_to(ROOT).as_posix() for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))]
CODE_BLOCK = re.compile(r"(<!-- not run: .+ -->\n)?^```(\w*)\n((?s:.*?))^```", re.MULTILINE)
COMMAND_LINE = re.compile(r"(?:\$ )?(?:\.venv[\w-]*/bin/)?((?:monaict|python -m monai\.bundle|torchrun) .*)")


@dataclass(frozen=True)
class CommandSpec:
    """How to run one documented command. Arguments are identified by their metavars or option names."""

    positional: str = ""
    """The names of the positional arguments, separated by spaces. `NAME...` is one or more."""
    overrides: dict[str, object] = field(default_factory=dict)
    """Options that shorten the run. None removes an option."""
    write_scan: Callable[[Path], object] = write_noisy_body
    is_server: bool = False
    """A command that never exits is parsed, but not run."""


SHORT_TRAINING = {"--steps": 2, "--minutes": None}
COMMAND_SPECS = {
    "demo": CommandSpec(),
    "inspect": CommandSpec("INPUT"),
    "denoise": CommandSpec("INPUT OUTPUT"),
    "simulate": CommandSpec("INPUT OUTPUT"),
    "datalist": CommandSpec("INPUT OUTPUT"),
    "train": CommandSpec("ARCHITECTURE INPUT OUTPUT", SHORT_TRAINING),
    "evaluate": CommandSpec("INPUT DENOISED... OUTPUT"),
    "qa": CommandSpec("OUTPUT", {"--repeats": 2}),
    "phantom": CommandSpec("INPUT OUTPUT", write_scan=write_phantom_scan),
    "export": CommandSpec("MODEL OUTPUT"),
    "dose-study": CommandSpec("INPUT OUTPUT", {"--sites": 4, "--repeats": 8, "--dose": 0.5, "--slice": None}),
    "reader-study create": CommandSpec("OUTPUT"),
    "reader-study serve": CommandSpec(is_server=True),
    "reader-study analyze": CommandSpec("STUDY OUTPUT"),
    "serve": CommandSpec("OUTPUT", is_server=True),
}
# Options that shorten any command with an argument that contains the key.
ARGUMENT_OVERRIDES = {"train.json": SHORT_TRAINING, "phantom:cardiac": {"--size": 192, "--slices": 6}}
ARGUMENT_ROLES = {
    "scan": ("INPUT", "--dataset_dir", "--prior", "--reference", "--like"),
    "model": ("MODEL", "--model", "--start-from", "--start_from"),
    "denoised": ("DENOISED", "--denoised", "--method"),
    "output": ("OUTPUT", "--output_dir"),
}


def iterate_steps(page):
    """Yield each Python snippet as a string, and each command as a list of words."""
    for not_run, language, text in CODE_BLOCK.findall((ROOT / page).read_text(encoding="utf-8")):
        if not_run:
            continue
        if language == "python":
            yield text
        for line in [] if language == "python" else text.replace("\\\n", " ").splitlines():
            if command := COMMAND_LINE.fullmatch(line):
                yield shlex.split(command[1], comments=True)


def find_spec(arguments):
    """Return the spec of a command line, and its arguments after the command's name."""
    for word_count in (2, 1):
        if spec := COMMAND_SPECS.get(" ".join(arguments[:word_count])):
            return spec, arguments[word_count:]
    return CommandSpec(), arguments


def get_paths(arguments, role):
    """Return the values of the arguments that have `role`. For `NAME=PATH`, that is PATH."""
    spec, values = find_spec(arguments)
    options = [(name, value) for name, value in pairwise(values) if name.startswith("--")]
    names = spec.positional.split()
    positional_count = next((index for index, value in enumerate(values) if value.startswith("--")), len(values))
    for index, name in enumerate(spec.positional.split()):
        if name.endswith("..."):
            names[index : index + 1] = [name.removesuffix("...")] * (positional_count - len(names) + 1)
    named_values = [*zip(names, values, strict=False), *options]
    return [value.rpartition("=")[2] for name, value in named_values if name in ARGUMENT_ROLES[role]]


def shorten_command(arguments):
    overrides = dict(find_spec(arguments)[0].overrides)
    for text, options in ARGUMENT_OVERRIDES.items():
        overrides |= options if any(text in word for word in arguments) else {}
    for option, value in overrides.items():
        while option in arguments:
            index = arguments.index(option)
            arguments = arguments[:index] + arguments[index + 2 :]
        arguments = arguments if value is None else [*arguments, option, str(value)]
    return arguments


def create_inputs(arguments):
    """Create the scans and models that the reader is expected to have."""
    write_scan = write_noisy_heart if any("pkaid" in word for word in arguments) else find_spec(arguments)[0].write_scan
    scans = get_paths(arguments, "scan")
    for name in scans:
        if not name.startswith("phantom:") and not Path(name).exists():
            directory = Path(name).with_suffix("")
            if not directory.exists():
                write_scan(directory)
            if name.endswith(".json"):
                app(["datalist", str(directory), name], standalone_mode=False)
    for name in get_paths(arguments, "model"):
        if name not in (*SHIPPED_MODELS, "scratch") and not Path(name).exists():
            write_test_bundle(create_offset_network(0), Path(name))
    for name in get_paths(arguments, "denoised"):
        if not Path(name).exists() and scans:
            denoise_files(scans[0], name, model=create_offset_network(0))
        elif not Path(name).exists():
            write_scan(Path(name))


def remove_outputs(arguments):
    """Pages reuse output names, so remove what an earlier step wrote there."""
    for name in [] if "--resume" in arguments else get_paths(arguments, "output"):
        for path in filter(Path.exists, (Path(name), Path(f"{name}-work"))):
            assert Path.cwd() in path.resolve().parents, f"{name} is outside the test's directory"
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def run_command(words, monkeypatch):
    start = words.index("-m") + 2 if words[0] != "monaict" else 1
    arguments = words[start:]
    if "--help" not in arguments:
        if find_spec(arguments)[0].is_server:
            return
        arguments = shorten_command(arguments)
        create_inputs(arguments)
        remove_outputs(arguments)
    if words[0] == "monaict":
        assert not app(arguments, standalone_mode=False)
    elif words[0] == "python":
        monkeypatch.setattr(sys, "argv", ["monai.bundle", *arguments])
        runpy.run_module("monai.bundle", run_name="__main__", alter_sys=True)
    else:  # Any cluster that the page describes becomes two ranks on this machine.
        torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc_per_node=2"]
        subprocess.run([sys.executable, *torchrun, "-m", words[start - 1], *arguments], check=True)


def list_commands(group, prefix=""):
    """Return every command that is not a group, by its full name."""
    commands = {}
    for name, command in group.commands.items():
        is_group = hasattr(command, "commands")
        commands |= list_commands(command, f"{prefix}{name} ") if is_group else {prefix + name: command}
    return commands


def test_every_command_in_the_manual_has_valid_options_and_every_command_is_shown():
    commands, shown = list_commands(typer.main.get_command(app)), set()
    assert set(COMMAND_SPECS) == set(commands)
    for words in (step for page in PAGES for step in iterate_steps(page)):
        if words[0] == "monaict" and "--help" not in words:
            name = words[1] if words[1] in commands else " ".join(words[1:3])
            commands[name].make_context(name, find_spec(words[1:])[1])
            shown.add(name)
    assert shown == set(commands)


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_lead_to_existing_files_and_headings(page):
    text = CODE_BLOCK.sub("", (ROOT / page).read_text(encoding="utf-8"))
    for file_name, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = (ROOT / page).parent / file_name if file_name else ROOT / page
        assert target.exists(), file_name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:parsing config_file")
@pytest.mark.parametrize("page", [page for page in PAGES if any(iterate_steps(page))])
def test_the_steps_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    Path("bundles").symlink_to(ROOT / "bundles")
    namespace = {}
    for step in iterate_steps(page):
        print(step)
        if isinstance(step, str):
            for name in re.findall(r'find_series\("(\w+)"\)', step):
                create_inputs(["inspect", name])
            exec(step, namespace)
        else:
            run_command(step, monkeypatch)
