"""Fan-beam projection in the RED-CNN paper's geometry, against ASTRA's CPU projector."""

import numpy as np

from tests.benchmarks.case import MONAICT_COLUMN, Case, Table, measure_median_seconds


def create_images(slices, size):
    return np.random.default_rng(0).random((slices, size, size), np.float32)


def time_monaict(slices, size):
    from monaict.simulation import FanBeam, project

    stack, geometry = create_images(slices, size), FanBeam.paper(size)
    return measure_median_seconds(lambda: project(stack, geometry))


def time_astra(slices, size):
    """ASTRA projects slice by slice, so a volume is timed on one slice for each core, all at once, and scaled."""
    import os
    from concurrent.futures import ThreadPoolExecutor

    import astra

    grid = astra.create_vol_geom(size, size, -100, 100, -100, 100)
    angles = (np.arange(1024) + 0.5) * 2 * np.pi / 1024
    fan = astra.create_proj_geom("fanflat", 413 / 512, 512, angles, 400, 400)
    algorithms = []
    for image in create_images(min(slices, len(os.sched_getaffinity(0))), size):
        config = astra.astra_dict("FP") | {
            "ProjectorId": astra.create_projector("line_fanflat", fan, grid),
            "VolumeDataId": astra.data2d.create("-vol", grid, image),
            "ProjectionDataId": astra.data2d.create("-sino", fan),
        }
        algorithms.append(astra.algorithm.create(config))
    with ThreadPoolExecutor(len(algorithms)) as pool:
        seconds = measure_median_seconds(lambda: list(pool.map(astra.algorithm.run, algorithms)))
    return seconds * slices / len(algorithms)


def create_table(quick):
    cases = []
    for size in (256,) if quick else (256, 512):
        for slices in (1, 64):
            row = f"{slices} slice{'s' * (slices > 1)}, {size}x{size}"
            cases += [
                Case(row, MONAICT_COLUMN, time_monaict, {"slices": slices, "size": size}),
                Case(row, "ASTRA", time_astra, {"slices": slices, "size": size}, peer=True),
            ]
    return Table("Fan-beam projection", cases)
