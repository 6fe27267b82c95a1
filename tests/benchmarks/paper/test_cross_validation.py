import json

import pytest

from tests.benchmarks.paper.cross_validation import cross_validate
from tests.io.builders import create_scan, write_dicom


@pytest.mark.slow
def test_each_patient_is_scored_by_a_network_that_never_saw_them(tmp_path):
    entries = [{"patient": name, "image": f"{name}/low", "label": f"{name}/full"} for name in "abc"]
    for seed, entry in enumerate(entries):
        for role, sd in {"image": 30, "label": 0}.items():
            write_dicom(tmp_path / entry[role], create_scan(2, 160, 160, seed, sd), series=role, study=entry["patient"])
    (tmp_path / "list.json").write_text(json.dumps({"training": entries[:2], "test": entries[2:]}))
    settings = {"steps": 30, "channels": 4, "layers": 2, "learning_rate": 0.01, "val_patches": 8, "workers": 0}

    scores = cross_validate(tmp_path / "list.json", tmp_path / "work", **settings)

    assert {patient: len(patient_scores["gain_db"]) for patient, patient_scores in scores.items()} == dict.fromkeys(
        "abc", 2
    )
    folds = [json.loads(path.read_text()) for path in (tmp_path / "work").glob("*/fold?.json")]
    fold_patients = [
        sorted(entry["patient"] for split in ("training", "validation", "test") for entry in x[split]) for x in folds
    ]
    assert fold_patients == [["a", "b", "c"]] * 3
    assert cross_validate(tmp_path / "list.json", tmp_path / "work", **settings) == scores
