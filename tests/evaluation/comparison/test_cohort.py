import numpy as np
import pytest
from scipy import stats

from monaict.evaluation.comparison.cohort import compare_methods


def create_summary(method, series, patient, vif):
    return {
        "method": method,
        "series": series,
        "patient": patient,
        "scores": [],
        "noise": None,
        "vif": {"before": 0.5, "after": vif},
    }


def test_the_statistics_equal_scipy_on_patient_means_with_the_holm_adjustment():
    values = dict(zip("ab", np.random.default_rng(0).normal([[[0.6]], [[0.55]]], 0.08, (2, 7, 2)), strict=True))
    summaries = [
        create_summary(method, 2 * patient + index, patient, vif)
        for method, array in values.items()
        for (patient, index), vif in np.ndenumerate(array)
    ]
    means = {"original": np.full(7, 0.5)} | {method: array.mean(axis=1) for method, array in values.items()}
    results = sorted(compare_methods(summaries), key=lambda result: result.p_value)
    expected = [stats.ttest_rel(means[result.method], means[result.baseline]) for result in results]
    assert [result.patient_count for result in results] == [7] * 3
    for result, test in zip(results, expected, strict=True):
        assert result.interval == pytest.approx(tuple(test.confidence_interval()))
    adjusted = np.maximum.accumulate(np.sort([test.pvalue for test in expected]) * [3, 2, 1])
    assert [result.p_value for result in results] == pytest.approx(adjusted)


def test_methods_are_compared_only_on_their_common_series():
    summaries = [create_summary("a", number, number, 0.6 + number) for number in range(3)]
    summaries += [create_summary("b", number, number, 0.7 + number) for number in (1, 2)]
    result = compare_methods(summaries)[-1]
    assert (result.method, result.baseline, result.patient_count) == ("b", "a", 2)
    assert result.mean_difference == pytest.approx(0.1)


def test_many_series_of_one_patient_give_no_test():
    assert compare_methods([create_summary("a", number, 1, number / 10) for number in range(5)]) == []
