import numpy as np
import pytest
from scipy import linalg

from monaict.evaluation.dose_study.slice_noise import (
    create_mixing_matrix,
    iterate_noise_stacks,
    measure_slice_correlation,
)
from monaict.io import find_series
from tests.builders import write_test_series

CORNERS = 8 + 24 * np.argwhere(np.ones((3, 3)))


@pytest.mark.parametrize(("overlap", "expected"), [(1, [1, 0, 0, 0]), (3, [1, 2 / 3, 1 / 3, 0])])
def test_overlapping_slices_have_the_correlation_of_their_overlap(tmp_path, overlap, expected):
    rows = np.random.default_rng(0).normal(0, 30, (12, 88, 88))
    hu = 40 + np.linspace(0, 60, 88) + np.mean([rows[start : start + 9] for start in range(overlap)], axis=0)
    write_test_series(hu, tmp_path / "scan")
    (series,) = find_series(tmp_path / "scan").series
    assert measure_slice_correlation(series, {4: CORNERS}, 23, 3) == pytest.approx(expected, abs=0.03)


def test_one_slice_has_no_measurable_correlation(tmp_path):
    write_test_series(np.random.default_rng(0).normal(40, 20, (1, 88, 88)), tmp_path / "scan")
    assert measure_slice_correlation(find_series(tmp_path / "scan").series[0], {0: CORNERS}, 23, 2) is None


def test_stacks_have_the_requested_correlation_and_independent_centre_slices():
    rng, correlation = np.random.default_rng(0), np.array([1, 0.6, 0.2, 0, 0])
    fields = rng.standard_normal((8, 128, 128), np.float32)
    stacks = np.stack(list(iterate_noise_stacks(fields, correlation, 8)))
    np.testing.assert_array_equal(stacks[:, 2], fields)
    np.testing.assert_allclose(np.cov(stacks[0].reshape(5, -1)), linalg.toeplitz(correlation), atol=0.04)


@pytest.mark.parametrize(("count", "stack_length"), [(8, 3), (8, 7), (16, 7)])
def test_reusing_fields_leaves_the_sample_variance_of_every_slice_and_their_mean_unbiased(count, stack_length):
    # With unit vectors as fields, a sum over pixels is an expectation.
    correlation = 0.5 ** np.arange(stack_length)
    stacks = np.stack(list(iterate_noise_stacks(np.eye(count)[:, None], correlation, count)))
    assert stacks.var(axis=0, ddof=1).sum(axis=(1, 2)) == pytest.approx(1)
    assert stacks.mean(axis=1).var(axis=0, ddof=1).sum() == pytest.approx(linalg.toeplitz(correlation).mean())


def test_an_impossible_correlation_still_gives_unit_variance():
    matrix = create_mixing_matrix(np.array([1, 0.9, 0]))
    assert np.diag(matrix @ matrix.T) == pytest.approx(1)
