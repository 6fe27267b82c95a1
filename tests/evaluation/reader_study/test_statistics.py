import math

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torchmetrics.functional.classification import multiclass_cohen_kappa

from monaict.evaluation.reader_study import statistics


def parse_scores(*rows):
    return np.array([[np.nan if digit == "." else int(digit) for digit in row] for row in rows])


def test_alpha_matches_the_published_example():
    # Four observers and twelve units, from Krippendorff (2011), "Computing Krippendorff's Alpha-Reliability".
    scores = parse_scores("123321412...", "1233224125.3", ".3332342251.", "12332441251.")
    assert statistics.compute_ordinal_alpha(scores) == pytest.approx(0.815, abs=5e-4)


def test_alpha_matches_a_hand_calculation():
    # n = 8 with margins 3 and 5, and one disagreeing image: 1 - 7 * 2 / (2 * 3 * 5).
    assert statistics.compute_ordinal_alpha(parse_scores("1122", "1222")) == pytest.approx(8 / 15)


@pytest.mark.parametrize("rows", [("123",), ("333", "333"), ("12.", "..3")])
def test_alpha_is_undefined_without_two_readers_or_two_values(rows):
    assert math.isnan(statistics.compute_ordinal_alpha(parse_scores(*rows)))


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=2, max_size=30))
def test_kappa_matches_torchmetrics(pairs):
    assume(len(np.unique(pairs)) > 1)
    first, second = np.transpose(pairs)
    expected = float(multiclass_cohen_kappa(torch.tensor(first - 1), torch.tensor(second - 1), 5, weights="quadratic"))
    assert statistics.compute_weighted_kappa(first, second) == pytest.approx(expected, abs=1e-6)  # float32


def test_holm_matches_a_hand_calculation():
    # Sorted: 4 * 0.005, 3 * 0.01, 2 * 0.03, and 0.04 raised to its predecessor.
    assert statistics.adjust_holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert statistics.adjust_holm([0.7, 0.6]).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("differences", "expected"),
    [
        ([1, 2, 3, 4, 5, 6], 2 / 64),
        ([0.5] * 6 + [0] * 10, 2 / 64),
        ([1, -2, 3, 4, 5], 6 / 32),  # a negative rank sum of at most 2: {}, {1}, {2}
        ([1 / 3 - 2 / 3, 4 / 3 - 1, 11 / 3 - 10 / 3, 2], 8 / 16),  # three tied ranks, despite rounding errors
        ([1] * 13, 2 / 2**13),
        ([0, 0], 1),
    ],
)
def test_wilcoxon_matches_an_enumeration_of_signs(differences, expected):
    assert statistics.compute_wilcoxon_p_value(differences) == pytest.approx(expected)


def test_the_t_test_matches_the_closed_form_for_two_degrees_of_freedom():
    t, half_width = 2 * math.sqrt(3), 4.302653 / math.sqrt(3)
    expected = (1 - t / math.sqrt(2 + t**2), 2 - half_width, 2 + half_width)
    assert statistics.compute_paired_t_test([1, 2, 3]) == pytest.approx(expected, abs=1e-6)
    assert np.isnan(statistics.compute_paired_t_test([4 / 3 - 1, 11 / 3 - 10 / 3])).all()
