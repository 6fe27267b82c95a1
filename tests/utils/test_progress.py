import io
import sys
from types import SimpleNamespace

import pytest

from monaict.utils import progress as progress_module
from monaict.utils.progress import Progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(time_s=0.0, monotonic=lambda: clock.time_s)
    monkeypatch.setattr(progress_module, "time", clock)
    return clock


def run_task(clock, label):
    with Progress(label, 12, done=2) as progress:
        for _ in range(4):
            clock.time_s += 10
            progress.advance()


def test_without_a_terminal_progress_is_logged_as_plain_lines(clock, capsys):
    run_task(clock, "Slices")
    assert capsys.readouterr().err == "Slices: 4/12, 1 min 20 s left\nSlices: 6/12, 1 min 00 s left\n"


def test_a_terminal_shows_a_bar_with_the_literal_label_and_erases_it(clock, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    run_task(clock, "[/b] {x}")
    assert sys.stderr is terminal
    assert "[/b] {x}" in terminal.getvalue() and "6/12, 1 min 00 s left" in terminal.getvalue()
    assert terminal.getvalue().endswith("\x1b[2K")
