"""The analysis of synthetic scores."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

from monaict.utils.errors import MonaictError
from monaict.workflows.reader_study import analyze_reader_study
from tests.evaluation.reader_study.builders import run_server, write_scored_study


def analyze_synthetic_scores(directory, scores, *, per_case=False, **overrides):
    write_scored_study(directory / "study", np.array([scores], float), **overrides)
    metrics = analyze_reader_study(directory / "study", directory / "report", per_case=per_case)
    return metrics, (directory / "report/report.html").read_text(encoding="utf-8")


def read_result_rows(directory):
    with (directory / "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_table_and_the_tests_match_a_hand_calculation(tmp_path):
    first_reader = [[4, 2, 4]] * 4 + [[4, 1, 4]] * 4
    second_reader = [[5, 2, 5]] * 8
    metrics, page = analyze_synthetic_scores(tmp_path, [first_reader, second_reader])
    (result,) = metrics["scales"]
    assert result["means"] == {"A": 4.5, "B": 1.75, "C": 4.5}
    assert result["sds"]["B"] == pytest.approx(np.sqrt(8 * 0.25**2 / 7))
    assert [comparison["wilcoxon_holm_p"] for comparison in result["comparisons"]] == [2 * 2 / 2**8, 1]
    assert result["grade_counts"]["B"] == [4, 12, 0, 0, 0]
    assert result["reader_pairs"][0]["equal_fraction"] == pytest.approx(4 / 24)
    assert (page.count(">1.75 ± 0.27*<"), page.count(">4.50 ± 0.00<")) == (1, 2)
    assert metrics["complete"] and not metrics["warnings"]
    assert metrics["verdict"].startswith("1 of 2 differences from A") and "B, -2.75 points" in metrics["verdict"]


def test_a_strict_reader_who_stops_early_lowers_no_single_method(tmp_path):
    metrics, _ = analyze_synthetic_scores(tmp_path, [[[4, 4], [5, 5]], [[np.nan, 1], [np.nan, 1]]])
    assert metrics["scales"][0]["means"] == {"A": 4.5, "B": 4.5}
    assert metrics["verdict"].startswith("Incomplete") and metrics["excluded_score_count"] == 2
    rows = [row for row in read_result_rows(tmp_path / "report") if row["reader"] == "Synthetic 2"]
    assert sorted((row["method"], row["score"], row["compared"]) for row in rows) == [
        *[("A", "", "0")] * 2,
        *[("B", "1", "0")] * 2,
    ]


@pytest.mark.parametrize(("per_case", "sample_size", "mean"), [(False, 2, 3), (True, 4, 2)])
def test_the_cases_of_one_patient_are_one_observation(tmp_path, per_case, sample_size, mean):
    scores = [[[3, 1], [3, 1], [3, 1], [3, 5]]]
    metrics, _ = analyze_synthetic_scores(tmp_path, scores, patient_indices=[0, 0, 0, 1], per_case=per_case)
    assert (metrics["scales"][0]["sample_size"], metrics["scales"][0]["means"]["B"]) == (sample_size, mean)
    assert metrics["verdict"].startswith("Too few") and "at least 6" in metrics["warnings"][0]


def test_a_constant_difference_is_marked_as_untestable(tmp_path):
    metrics, page = analyze_synthetic_scores(tmp_path, [[[3, 1], [4, 2]]])
    assert metrics["scales"][0]["comparisons"][0]["t_test_p"] is None
    assert ">1.50 ± 0.71†<" in page


def test_a_study_without_scores_is_reported_as_incomplete(tmp_path):
    metrics, _ = analyze_synthetic_scores(tmp_path, np.full((2, 2, 2), np.nan))
    assert not metrics["complete"] and metrics["scales"][0]["means"] == {"A": None, "B": None}


def test_labels_stay_text_in_the_report_and_the_spreadsheet(tmp_path):
    labels = {"readers": ['=1+1,"Müller"'], "scales": ["@<b>{{7*7}}"], "methods": ["-<b>", "+B"]}
    _, page = analyze_synthetic_scores(tmp_path, [[[3, 1]]], **labels)
    assert "<b>" not in page and "@&lt;b&gt;{{7*7}}" in page
    assert {(row["reader"], row["scale"], row["method"]) for row in read_result_rows(tmp_path / "report")} == {
        ('\'=1+1,"Müller"', "'@<b>{{7*7}}", method) for method in ("'-<b>", "'+B")
    }


def test_a_report_is_updated_but_not_replaced_with_another_baseline(tmp_path):
    analyze_synthetic_scores(tmp_path, [[[3, 1]]])
    paths = tmp_path / "study", tmp_path / "report"
    analyze_reader_study(*paths)
    with pytest.raises(MonaictError, match="already holds a report"):
        analyze_reader_study(*paths, baseline="B")
    with pytest.raises(MonaictError, match="`baseline` must be one of"):
        analyze_reader_study(*paths, baseline="Z")
    with pytest.raises(MonaictError, match="readers' files"):
        analyze_reader_study(paths[0], paths[0] / "dicom/reader-1")
    metrics = analyze_reader_study(*paths, baseline="B", overwrite=True)
    assert metrics["scales"][0]["comparisons"][0]["mean_difference"] == 2


def test_a_stored_study_of_format_1_opens_whole(tmp_path):
    directory = shutil.copytree(Path(__file__).parent / "stored/study-1", tmp_path / "study")
    metrics = analyze_reader_study(directory, tmp_path / "report")
    assert metrics["complete"] and metrics["scales"][0]["means"] == {"A": 4.5, "B": 1.5}
    with run_server(directory) as server:
        assert {server.read_slice(0, index, "blinded", 0) for index in range(4)} == {
            hu.to_bytes(2, "little", signed=True) for hu in (-1, 0, 9, 10)
        }
