"""One training step of RED-CNN through the bundle, with its data, against a bare loop on one fixed batch."""

import functools
import time

from tests.benchmarks import inputs
from tests.benchmarks.case import MONAICT_COLUMN, Case, Table, measure_median_seconds

UNTIMED_STEPS = 4
SCAN = (8, 256, 256)


def time_bundle_step(configs, steps, **settings):
    """The mean, so that any wait for data counts."""
    from ignite.engine import Events

    from monaict.workflows.bundle import open_bundle

    settings["probe_share"] = 0.0  # Probes would add patches that the bare loop does not have.
    settings |= {"steps": steps, "val_interval": steps, "val_patches": 1, "start_from": "scratch", "phantoms": 1}
    parser = open_bundle("redcnn", configs, dataset_dir=inputs.create_scan(*SCAN), output_dir="out", **settings)
    parser.get_parsed_content("initialize")
    trainer, times = parser.get_parsed_content("train#trainer"), []
    trainer.add_event_handler(Events.ITERATION_STARTED, lambda: times.append(time.perf_counter()))
    trainer.run()
    return (times[-1] - times[UNTIMED_STEPS]) / (len(times) - 1 - UNTIMED_STEPS)


def time_bare_step(channels, batch_size, patch_size):
    """Adam on the plain network, in the faster of the two memory layouts."""
    import torch

    from monaict.networks import RedCNN

    network, times = RedCNN(channels=channels), []
    hu = torch.from_numpy(inputs.create_noise(batch_size, 1, patch_size, patch_size))

    def run_step(optimizer):
        optimizer.zero_grad()
        network(hu).square().mean().backward()
        optimizer.step()

    for layout in (torch.contiguous_format, torch.channels_last):
        optimizer = torch.optim.Adam(network.to(memory_format=layout).parameters(), 1e-4)
        times.append(measure_median_seconds(functools.partial(run_step, optimizer)))
    return min(times)


def create_table(quick):
    cases = []
    for name, configs, batch_size, patch_size in (
        ("The paper's recipe", ["train.json", "paper.json"], 16, 55),
        ("The default recipe", ["train.json"], 8, 72),
    ):
        sizes = {"channels": 4 if quick else 96, "batch_size": batch_size, "patch_size": patch_size}
        row = f"{name}, {batch_size} x {patch_size}x{patch_size}"
        arguments = {"configs": configs, "steps": UNTIMED_STEPS + (3 if quick else 21), **sizes}
        cases += [
            Case(
                row, MONAICT_COLUMN, time_bundle_step, arguments, prepare=functools.partial(inputs.create_scan, *SCAN)
            ),
            Case(row, "PyTorch", time_bare_step, sizes),
        ]
    return Table("96 channels, one step", cases)
