import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from monaict.evaluation.reader_study.scores import ScoreStore
from monaict.evaluation.reader_study.study import load_study
from monaict.utils.errors import MonaictError


@pytest.fixture
def store(study_directory):
    return ScoreStore(study_directory, load_study(study_directory))


def test_a_correction_counts_and_the_earlier_score_is_kept(store):
    for score in (2, 5, 3):
        store.add_score(1, 4, 0, score)
    assert [record[:4] for record in store.read_scores()] == [(1, 4, 0, 3)]
    with closing(sqlite3.connect(store.path)) as connection:
        assert connection.execute("SELECT score FROM scores").fetchall() == [(2,), (5,), (3,)]


def test_concurrent_writers_lose_nothing(store):
    expected = [(reader, trial, scale, 1 + scale) for reader in range(2) for trial in range(4) for scale in range(5)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: store.add_score(*row), expected))
    assert [record[:4] for record in store.read_scores()] == expected


def test_a_missing_database_is_reported_and_not_recreated(store):
    store.path.unlink()
    with pytest.raises(MonaictError, match="cannot be used"):
        store.add_score(0, 0, 0, 1)
    assert not store.path.exists()


def test_the_database_of_another_study_is_rejected(study_directory):
    with pytest.raises(MonaictError, match="another study"):
        ScoreStore(study_directory, replace(load_study(study_directory), study_id="1")).read_scores()
