import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monaict.evaluation.reader_study.images import find_fill, get_image_path, open_volume
from monaict.evaluation.reader_study.study import load_study
from monaict.io import Slab
from monaict.utils.errors import MonaictError
from tests.evaluation.reader_study.builders import OUTSIDE_FIELD, create_case_images


@pytest.mark.parametrize("case_index", [0, 1])
def test_every_method_has_the_same_fill_and_range_and_keeps_its_ct_numbers(original_study_directory, case_index):
    study = load_study(original_study_directory)
    for method_index, hu in enumerate(create_case_images(case_index)):
        volume = open_volume(original_study_directory, study, case_index, method_index)
        assert (volume[:, OUTSIDE_FIELD] == -1024).all() and volume.min() == -1024
        np.testing.assert_array_equal(volume[hu > -900], np.rint(hu[hu > -900]))
        is_changed = volume != np.maximum(np.rint(hu), -1024)
        assert is_changed[:, ~OUTSIDE_FIELD].mean() < 0.002  # air next to the fill can equal it by chance


@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from([-1000, -1024]))
def test_fill_is_found_around_any_field_of_view(row_count, column_count, fill_hu):
    hu = np.pad(np.zeros((1, row_count, column_count), np.float32), ((0, 0), (3, 4), (5, 3)), constant_values=fill_hu)
    np.testing.assert_array_equal(find_fill(Slab(hu, np.zeros(hu.shape, bool))), hu == fill_hu)


@pytest.mark.parametrize("hu", [np.zeros((2, 8, 8)), np.random.default_rng(0).integers(-1010, -990, (2, 8, 8))])
def test_constant_tissue_and_noisy_air_are_not_fill(hu):
    assert not find_fill(Slab(hu, np.zeros(hu.shape, bool))).any()


def test_a_truncated_image_is_reported(study_directory):
    path = get_image_path(study_directory, 0, 1)
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(MonaictError, match="missing or damaged"):
        open_volume(study_directory, load_study(study_directory), 0, 1)
