"""Small studies. Every score in these tests is synthetic."""

import threading
from contextlib import contextmanager

import numpy as np
from scipy import ndimage

from monaict.evaluation.reader_study.scores import ScoreStore
from monaict.evaluation.reader_study.server import StudyServer
from monaict.evaluation.reader_study.study import DEFAULT_GRADES, Study, StudyCase, save_study, shuffle_trials
from tests.io.builders import create_scan, write_dicom, write_volume

METHOD_NAMES = ("Quarterdose", "Smoothnet", "Fulldose")
SHAPE = (4, 64, 80)
_ROWS, _COLUMNS = np.meshgrid(np.linspace(-1, 1, SHAPE[1]), np.linspace(-1, 1, SHAPE[2]), indexing="ij")
OUTSIDE_FIELD = _ROWS**2 + _COLUMNS**2 > 1.1


def create_case_images(case_index):
    """Return HU for each of `METHOD_NAMES`, with water at 0, 30 and 60 HU, and with different fill values."""
    truth = np.roll(create_scan(*SHAPE, noise_sd_hu=0), 5 * case_index, axis=2)
    truth[:, 36:44, 25 + 20 * case_index : 33 + 20 * case_index] = 400
    noise = np.random.default_rng(case_index).normal(0, 20, SHAPE)
    quarter, full = np.rint(truth + noise), np.rint(truth + noise / 2 + 60 * (truth == 0))
    smooth = truth + 30 * (truth == 0) + ndimage.gaussian_filter(noise, (0, 1, 1))
    quarter[:, OUTSIDE_FIELD], full[:, _ROWS**2 + _COLUMNS**2 > 1.3] = -1000, -2000
    return quarter, smooth.astype(np.float32), full


def write_methods(root, case_count=2):
    """Write two methods as DICOM and one as float NIfTI, whose file names sort in the reverse order of the cases."""
    paths = {name: root / name for name in METHOD_NAMES}
    for index in range(case_count):
        quarter, smooth, full = create_case_images(index)
        for name, hu in (("Quarterdose", quarter), ("Fulldose", full)):
            attributes = {"PatientID": f"P4711{index}", "SeriesDescription": name, "ConvolutionKernel": name}
            write_dicom(paths[name] / f"Jane{index}", hu, series=name, study=str(index), **attributes)
        write_volume(paths["Smoothnet"] / f"{9 - index}.nii", smooth.T)
    return paths


def write_scored_study(directory, scores, *, patient_indices=None, **overrides):
    """Write a study without pixels from synthetic (scale, reader, case, method) scores. NaN is a missing score."""
    scale_count, reader_count, case_count, method_count = scores.shape
    geometry = {"shape": [1, 1, 1], "pixel_spacing_mm": [1, 1], "slice_thickness_mm": 1, "origins_mm": [[0, 0, 0]]}
    fields = {
        "study_id": "0" * 32,
        "created": "2027-01-01T00:00:00+00:00",
        "seed": 0,
        "methods": list("ABCDEFGH"[:method_count]),
        "readers": [f"Synthetic {index + 1}" for index in range(reader_count)],
        "scales": [f"Scale {index + 1}" for index in range(scale_count)],
        "grades": list(DEFAULT_GRADES),
        "has_reference": False,
        "baseline_index": 0,
        "cases": [
            StudyCase(**geometry, directions=[[0, 1, 0], [1, 0, 0]], patient_index=index, source_paths=[])
            for index in patient_indices or range(case_count)
        ],
        "orders": [shuffle_trials(case_count, method_count, 0, index) for index in range(reader_count)],
    }
    study = Study(**fields | overrides)
    directory.mkdir()
    save_study(study, directory)
    store = ScoreStore(directory, study)
    store.create_database()
    for scale_index, reader_index, *trial in np.argwhere(~np.isnan(scores)).tolist():
        trial_index = study.orders[reader_index].index(tuple(trial))
        store.add_score(reader_index, trial_index, scale_index, int(scores[scale_index, reader_index, *trial]))
    return study


@contextmanager
def run_server(study_directory, port=0):
    with StudyServer(study_directory, port) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
