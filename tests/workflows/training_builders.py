"""Small data sets and settings with which a training takes a moment."""

import json

import numpy as np
from ignite.engine import Events

from monaict.workflows.bundle import open_bundle, unwrap_errors
from tests.data.spectral_builders import create_vmi, write_vmi
from tests.io.builders import create_scan, write_dicom

TINY_SETTINGS = {"channels": 4, "layers": 4, "patch_size": 32, "batch_size": 4, "steps": 12, "val_interval": 4}
TINY_SETTINGS |= {
    "phantom_share": 0.0,
    "noise_fields": 1,
    "val_patches": 2,
    "learning_rate": 0.01,
    "schedule#warmup_steps": 2,
}
TINY_PKAID_SETTINGS = {
    "start_from": "scratch",
    "network_def#widths": [2] * 5,
    "steps": 4,
    "rounds": 2,
    "patch_size": 16,
}
TINY_PKAID_SETTINGS |= {"batch_size": 2, "val_patches": 2, "drift_slices": 2, "learning_rate": 0.03}
TINY_PKAID_SETTINGS |= {"average_decay": 0.0, "stable_change": 0.0, "reject_drift": False}


def write_pairs(directory, seed=0):
    """Write two patients, each with a low and a full dose, and return their data list."""
    entries = []
    for patient in range(2):
        full = create_scan(2, 64, 64, seed=seed + patient, noise_sd_hu=2)
        low = np.rint(full + np.random.default_rng(patient).normal(0, 30, full.shape))
        for name, hu in (("low", low), ("full", full)):
            write_dicom(directory / f"{name}{patient}", hu, series=name, study=str(patient), PatientID=f"P47{patient}")
        entries.append({"patient": str(patient), "image": f"low{patient}", "label": f"full{patient}"})
    (directory / "list.json").write_text(json.dumps({"training": entries[:1], "validation": entries[1:]}))
    return directory / "list.json"


def write_vmi_exams(directory):
    """Write three patients, each at 50 and 70 keV."""
    for seed in range(3):
        for energy_kev in (50, 70):
            hu = create_vmi(energy_kev, seed=seed, slices=5)
            write_vmi(directory / f"p{seed}" / f"{energy_kev}", energy_kev, hu, PatientID=f"P{seed}", study=f"{seed}")
    return directory


def open_training(bundle_name, data, output, **settings):
    """Return the parser of a small training. Its config can be edited until `run_parsed_training`."""
    defaults = TINY_SETTINGS if bundle_name == "redcnn" else TINY_PKAID_SETTINGS
    return open_bundle(bundle_name, "train.json", dataset_dir=data, output_dir=output, **defaults | settings)


@unwrap_errors()
def run_parsed_training(parser, step_handler=None):
    """Train, and return the trainer. `step_handler` is a step, and an event handler to call as that step starts."""
    parser.get_parsed_content("initialize")
    trainer = parser.get_parsed_content("train#trainer")
    if step_handler:
        trainer.add_event_handler(Events.ITERATION_STARTED(once=step_handler[0]), step_handler[1])
    trainer.run()
    return trainer


def run_training(data, output, *, step_handler=None, **settings):
    return run_parsed_training(open_training("redcnn", data, output, **settings), step_handler)
