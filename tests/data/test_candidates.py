"""Pairing many series of equal geometry takes a number of reads and comparisons that is linear in their number."""

import numpy as np
import pytest

from monaict.data import pairing
from monaict.data.datalist import find_inputs, read_splits
from monaict.data.prior import PriorSelector
from monaict.evaluation.comparison import pairing as comparison_pairing
from monaict.io import Series, find_series, match_slices
from tests.io.builders import create_scan, write_dicom, write_volume

SERIES_COUNT = 40
TRUTH = create_scan(1, 32, 32, noise_sd_hu=0)
NOISE = np.random.default_rng(0).normal(0, 20, (SERIES_COUNT, *TRUTH.shape)).astype(np.float32)


@pytest.fixture
def calls(monkeypatch):
    """Record each read and each header comparison. Comparing all pairs would take over SERIES_COUNT per series."""
    recorded = []

    def record_calls(function):
        def call_function(*arguments):
            recorded.append(function)
            return function(*arguments)

        return call_function

    monkeypatch.setattr(Series, "take", record_calls(Series.take))
    for module in (pairing, comparison_pairing):
        monkeypatch.setattr(module, "match_slices", record_calls(match_slices))
    return recorded


def write_volumes(directory, format_name):
    for index, noise in enumerate(NOISE):
        write_volume(directory / "in" / f"case{index}.nii", (TRUTH + noise).T)
        write_volume(directory / "out" / f"{format_name(index)}.nii", (TRUTH + noise / 4).T)
    return {f"case{index}.nii": f"{format_name(index)}.nii" for index in range(SERIES_COUNT)}


@pytest.mark.parametrize("format_name", ["case{}".format, lambda index: f"result{(7 * index + 1) % SERIES_COUNT}"])
def test_evaluation_finds_each_original_by_name_or_by_pixels(format_name, calls, tmp_path):
    expected = write_volumes(tmp_path, format_name)
    pairs = comparison_pairing.pair_series(find_series(tmp_path / "in").series, find_series(tmp_path / "out").series)
    assert {pair.original.name: pair.denoised.series.name for pair in pairs} == expected
    assert len(calls) < 35 * SERIES_COUNT


def test_each_image_finds_its_named_prior(calls, tmp_path):
    expected = write_volumes(tmp_path, "case{}_70kev".format)
    inputs = find_inputs(tmp_path / "in")
    selector = PriorSelector(inputs, find_series(tmp_path / "out").series)
    assert {image.name: selector.select(image).series.name for image in inputs.series} == expected
    assert len(calls) < 10 * SERIES_COUNT


def test_the_series_of_one_patient_find_their_labels(calls, tmp_path):
    for index, noise in enumerate(NOISE):
        for name, hu in {f"a/scan{index}": TRUTH + noise, f"b/scan{index}": TRUTH + noise / 4}.items():
            write_dicom(tmp_path / name, hu, series=name, PatientID="P77")
    cases = read_splits(tmp_path).training
    assert [case.label.path for case in cases] == [tmp_path / "b" / case.image.path.name for case in cases]
    assert len(cases) == SERIES_COUNT
    assert len(calls) < 20 * SERIES_COUNT
