import json
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monaict.evaluation.reader_study.study import load_study, shuffle_trials
from monaict.utils.errors import MonaictError


@given(st.integers(1, 6), st.integers(2, 8), st.integers(0, 2**64), st.integers(0, 5))
def test_an_order_is_seeded_shows_every_trial_once_and_separates_a_case(case_count, method_count, seed, reader_index):
    order = shuffle_trials(case_count, method_count, seed, reader_index)
    assert order == shuffle_trials(case_count, method_count, seed, reader_index)
    assert sorted(order) == [(case, method) for case in range(case_count) for method in range(method_count)]
    assert case_count == 1 or all(first.case_index != second.case_index for first, second in pairwise(order))


def test_a_trial_index_does_not_predict_the_method():
    orders = [shuffle_trials(2, 3, 0, reader_index) for reader_index in range(600)]
    counts = Counter((index, trial.method_index) for order in orders for index, trial in enumerate(order))
    assert len(counts) == 18
    assert all(abs(count - 200) < 4 * 11.5 for count in counts.values())  # 4 binomial SDs


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"format_version": 2}, "format version 2"), ({"orders": [[], []]}, "damaged"), ({"cases": 3}, "damaged")],
)
def test_a_newer_or_damaged_design_is_rejected(study_directory, changes, message):
    path = study_directory / "study.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(MonaictError, match=message):
        load_study(study_directory)


def test_another_directory_is_not_a_study(tmp_path):
    with pytest.raises(MonaictError, match="not a reader study"):
        load_study(tmp_path)
