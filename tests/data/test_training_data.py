import hashlib
import json

import numpy as np
import pytest

from monaict.data.training_data import TrainingData, select_slabs
from monaict.io.matching import PairingError
from tests.io.builders import create_scan, find_only_series, write_dicom


def test_the_fingerprint_keeps_the_form_that_format_1_checkpoints_store(tmp_path):
    low, full, other = (
        find_only_series(write_dicom(tmp_path / name, create_scan(seed=seed), series=name)).fingerprint
        for seed, name in enumerate(("low", "full", "other"))
    )
    entries = {
        "training": [{"patient": "a", "image": "low", "label": "full"}],
        "validation": [{"patient": "b", "image": "other"}],
    }
    (tmp_path / "list.json").write_text(json.dumps(entries))
    text = f"([[[range(0, 3), {{'image': '{low}', 'label': '{full}'}}]], [[range(0, 3), {{'image': '{other}'}}]]],)"
    assert TrainingData(dataset_dir=tmp_path / "list.json").fingerprint == hashlib.sha256(text.encode()).hexdigest()


def write_long_pair(directory, shifted_labels):
    """Write 60 slices of one patient. Each label is shifted at its given slices, and slice 20 is in no sample slab."""
    write_dicom(directory / "low", create_scan(60, 48, 48, seed=1, noise_sd_hu=25), series="low")
    for name, indices in shifted_labels.items():
        full_hu = create_scan(60, 48, 48)
        full_hu[indices] = np.roll(full_hu[indices], 3, axis=-1)
        write_dicom(directory / name, full_hu, series=name)


def test_every_slice_that_training_selects_is_verified(tmp_path):
    write_long_pair(tmp_path, {"full": [20]})
    cases = TrainingData(dataset_dir=tmp_path).training
    assert [slab.slices for slab in select_slabs(cases, slab_slices=4, max_slices=4)] == [range(24, 28)]
    with pytest.raises(PairingError, match="slice index 20, the second is shifted"):
        select_slabs(cases, slab_slices=4, max_slices=60)


def test_all_slices_decide_between_labels_that_pass_on_the_sample(tmp_path):
    write_long_pair(tmp_path, {"full-a": [20], "full-b": []})
    cases = TrainingData(dataset_dir=tmp_path).training
    assert [case.label.path.name for case in cases if case.label] == ["full-b"]
