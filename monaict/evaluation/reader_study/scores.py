"""The scores of a study: an append-only SQLite table, in which the last row for a cell is its current score."""

import datetime
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from monaict.evaluation.reader_study.study import Study
from monaict.utils.errors import MonaictError

SCORES_FILE = "scores.sqlite"
_LOCK_TIMEOUT_S = 30
_SCHEMA = """
CREATE TABLE study (study_id TEXT NOT NULL);
CREATE TABLE scores (
    id INTEGER PRIMARY KEY,
    reader_index INTEGER NOT NULL,
    trial_index INTEGER NOT NULL,
    scale_index INTEGER NOT NULL,
    score INTEGER NOT NULL,
    recorded TEXT NOT NULL
);
"""


class ScoreRecord(NamedTuple):
    """`trial_index` refers to the reader's order, `score` starts at 1, and `recorded` is an ISO 8601 time."""

    reader_index: int
    trial_index: int
    scale_index: int
    score: int
    recorded: str


class ScoreStore:
    """Safe to use from several threads and processes, since every call opens its own connection."""

    def __init__(self, study_directory: Path, study: Study) -> None:
        self.path, self._study = study_directory / SCORES_FILE, study

    def create_database(self) -> None:
        with self._open_transaction("rwc") as connection:
            connection.executescript(_SCHEMA)
            connection.execute("INSERT INTO study VALUES (?)", [self._study.study_id])

    def add_score(self, reader_index: int, trial_index: int, scale_index: int, score: int) -> None:
        """Return once the score is on disk.

        Raises:
            ValueError: an argument is not an integer in the study's range.
            MonaictError: the score was not stored.
        """
        study = self._study
        for name, value, valid_range in (
            ("reader_index", reader_index, range(len(study.readers))),
            ("trial_index", trial_index, range(study.trial_count)),
            ("scale_index", scale_index, range(len(study.scales))),
            ("score", score, range(1, len(study.grades) + 1)),
        ):
            if type(value) is not int or value not in valid_range:
                raise ValueError(f"{name} must be an integer in [{valid_range[0]}, {valid_range[-1]}], got {value!r}")
        recorded = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        with self._open_transaction() as connection:
            self._validate_study_id(connection)
            connection.execute(
                "INSERT INTO scores VALUES (NULL, ?, ?, ?, ?, ?)",
                (reader_index, trial_index, scale_index, score, recorded),
            )

    def read_scores(self) -> list[ScoreRecord]:
        """Return the current scores, sorted by reader, trial and scale."""
        with self._open_transaction() as connection:
            self._validate_study_id(connection)
            rows = connection.execute(
                "SELECT reader_index, trial_index, scale_index, score, recorded FROM scores ORDER BY id"
            ).fetchall()
        return sorted({row[:3]: ScoreRecord(*row) for row in rows}.values())

    def _validate_study_id(self, connection: sqlite3.Connection) -> None:
        if connection.execute("SELECT study_id FROM study").fetchall() != [(self._study.study_id,)]:
            raise MonaictError(f"{self.path} belongs to another study; restore this study's {SCORES_FILE}.")

    @contextmanager
    def _open_transaction(self, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        """Mode "rw" reports a missing file, where SQLite's default would start again with no scores."""
        uri = f"{self.path.absolute().as_uri()}?mode={mode}"
        try:
            with closing(sqlite3.connect(uri, uri=True, timeout=_LOCK_TIMEOUT_S)) as connection, connection:
                connection.execute("PRAGMA synchronous = EXTRA")  # also flushes the directory after a commit
                yield connection
        except sqlite3.Error as error:
            raise MonaictError(
                f"{self.path} cannot be used ({error}); check that it exists and is writable, and that the disk has "
                "free space."
            ) from error
