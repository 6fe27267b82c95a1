"""The design of a study, stored as `study.json`. It holds the key that maps each reader's images to methods."""

import json
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monaict.utils.errors import MonaictError

FORMAT_VERSION = 1
STUDY_FILE = "study.json"
DEFAULT_READERS = ("R1", "R2")
DEFAULT_SCALES = (
    "Artifact reduction",
    "Noise suppression",
    "Contrast retention",
    "Lesion discrimination",
    "Overall quality",
)
DEFAULT_GRADES = ("unacceptable", "", "", "", "excellent")
MAX_GRADE_COUNT = 9  # one digit key for each
MAX_LABEL_LENGTH = 200


class Trial(NamedTuple):
    """One image that a reader scores."""

    case_index: int
    method_index: int


@dataclass(frozen=True, kw_only=True)
class StudyCase:
    """One scan. All methods and the reference share this geometry, which is in the standard view and in LPS.

    Attributes:
        pixel_spacing_mm: between rows, then between columns.
        directions: the unit vectors along which the row and the column index grow.
        patient_index: equal for cases whose headers name the same patient.
        source_paths: of each method, then of the reference. They are for the coordinator, and are never read again.
    """

    shape: list[int]
    pixel_spacing_mm: list[float]
    slice_thickness_mm: float
    directions: list[list[float]]
    origins_mm: list[list[float]]
    patient_index: int
    source_paths: list[str]


@dataclass(frozen=True, kw_only=True)
class Study:
    """A study's design.

    Attributes:
        study_id: random, and independent of `seed`, so that readers may see it.
        grades: the labels of the scores 1, 2, ... on every scale.
        baseline_index: the method that the analysis compares the others with by default.
        orders: the trials of each reader.
    """

    study_id: str
    created: str
    seed: int
    methods: list[str]
    readers: list[str]
    scales: list[str]
    grades: list[str]
    has_reference: bool
    baseline_index: int
    cases: list[StudyCase]
    orders: list[list[Trial]]

    @property
    def trial_count(self) -> int:
        """The number of images that each reader scores."""
        return len(self.cases) * len(self.methods)

    @property
    def reference_index(self) -> int:
        """The source index of the reference. The methods have the lower indices."""
        return len(self.methods)


def shuffle_trials(case_count: int, method_count: int, seed: int, reader_index: int) -> list[Trial]:
    """Return one reader's order: `method_count` rounds, each of which shows every case once.

    Each case's methods are permuted independently, so a trial's index carries no information about its method. With
    two or more cases, no case appears twice in succession.
    """
    generator = np.random.default_rng([seed, reader_index])
    method_orders = [generator.permutation(method_count) for _ in range(case_count)]
    trials: list[Trial] = []
    for round_index in range(method_count):
        case_order = generator.permutation(case_count)
        while case_count > 1 and trials and case_order[0] == trials[-1].case_index:
            case_order = generator.permutation(case_count)
        trials += [Trial(int(index), int(method_orders[index][round_index])) for index in case_order]
    return trials


def validate_labels(parameter: str, labels: Sequence[str], *, min_count: int = 1, allow_blank: bool = False) -> None:
    """Raise MonaictError unless `labels` are distinct single lines of text."""
    if isinstance(labels, str) or len(labels) < min_count:
        raise MonaictError(f"Expected at least {min_count} {parameter}, got {labels!r}.")
    for label in labels:
        if allow_blank and not label:
            continue
        has_control_characters = any(unicodedata.category(character) in ("Cc", "Cs") for character in label)
        if not label.strip() or len(label) > MAX_LABEL_LENGTH or has_control_characters:
            raise MonaictError(
                f"Each of the {parameter} must be one line of 1 to {MAX_LABEL_LENGTH} characters, got {label[:80]!r}."
            )
        if [other.strip() for other in labels].count(label.strip()) > 1:
            raise MonaictError(f"The {parameter} must be distinct, got {label!r} twice.")


def save_study(study: Study, study_directory: Path) -> None:
    record = {"format_version": FORMAT_VERSION, **asdict(study)}
    (study_directory / STUDY_FILE).write_text(json.dumps(record), encoding="utf-8")


def load_study(study_directory: Path) -> Study:
    path = study_directory / STUDY_FILE
    try:
        record = json.loads(path.read_bytes())
        if (version := record.pop("format_version")) != FORMAT_VERSION:
            raise MonaictError(f"{path} has format version {version}, expected {FORMAT_VERSION}; upgrade monaict.")
        record["cases"] = [StudyCase(**case) for case in record["cases"]]
        record["orders"] = [[Trial(*trial) for trial in order] for order in record["orders"]]
        study = Study(**record)
        all_trials = list(np.ndindex(len(study.cases), len(study.methods)))
        if [sorted(order) for order in study.orders] != [all_trials] * len(study.readers):
            raise ValueError("the orders do not match the cases, methods and readers")
    except (FileNotFoundError, NotADirectoryError) as error:
        raise MonaictError(f"{study_directory} is not a reader study: it has no {STUDY_FILE}.") from error
    except OSError as error:
        raise MonaictError(f"{path} cannot be read ({error.strerror}); check the file.") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise MonaictError(f"{path} is damaged ({error}); restore it from a backup.") from error
    return study
