import csv
import io
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monaict.evaluation.checks import Check, Estimate
from monaict.evaluation.report.content import Report
from monaict.evaluation.report.writer import format_csv, prepare_output_directory, write_report
from monaict.utils.errors import MonaictError

TEXT = {"title": "Title", "subtitle": "", "summary": "The finding.", "scope": ""}


@given(text=st.text(st.sampled_from("=+-@ \t\r\n,;\"'aé1")))
def test_text_stays_in_one_cell_and_never_starts_a_formula(text):
    _, (cell, number) = csv.reader(io.StringIO(format_csv([{"text": text, "number": -1.5}]), newline=""))
    assert cell in (text, f"'{text}")
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert number == "-1.5"


def test_missing_and_non_finite_values_are_empty_cells():
    assert format_csv([{"a": np.float32(2), "b": math.nan}, {"c": None}]).splitlines() == ['"a","b","c"', "2.0,,", ",,"]


@pytest.mark.parametrize(
    ("values", "unmeasured", "verdict"),
    [
        ([], [], "The finding."),
        ([0, 1], [], "All 2 checks pass"),
        ([0], ["noise"], "Incomplete: could not measure noise"),
        ([0, math.nan], ["noise"], "Flagged: Topic"),
    ],
)
def test_the_verdict_states_the_worst_outcome(tmp_path, values, unmeasured, verdict):
    checks = [Check("Topic", "", "", "", Estimate(value), high=1) for value in values]
    report = Report(**TEXT, checks=checks, unmeasured=unmeasured)
    assert write_report(tmp_path, report, metrics={}, result_rows=[], fingerprint="a")["verdict"] == verdict
    assert f"<h2>{verdict}</h2>" in (tmp_path / "report.html").read_text()


def test_a_results_file_of_the_users_is_not_replaced(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(MonaictError, match="already holds"):
        prepare_output_directory(tmp_path, "a", overwrite=False)
