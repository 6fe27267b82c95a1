import shutil

import pytest

from monaict.workflows.reader_study import create_reader_study
from tests.evaluation.reader_study.builders import write_methods


@pytest.fixture(scope="session")
def method_paths(tmp_path_factory):
    return write_methods(tmp_path_factory.mktemp("methods"))


@pytest.fixture(scope="session")
def original_study_directory(method_paths, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study") / "study"
    readers = ["Synthetic 1", "Synthetic 2"]
    create_reader_study(
        directory, method_paths, reference=method_paths["Fulldose"], readers=readers, seed=1, dicom=True
    )
    return directory


@pytest.fixture
def study_directory(original_study_directory, tmp_path):
    """A copy that a test may change. Its name needs escaping in an SQLite URI."""
    return shutil.copytree(original_study_directory, tmp_path / "study #1 é%", ignore=shutil.ignore_patterns("dicom"))
