"""Sort the images of one series, and find the runs of adjacent slices."""

from bisect import bisect
from collections import defaultdict
from itertools import accumulate

import numpy as np

from monaict.io.dicom.header import Image
from monaict.io.geometry import SAME_POSITION_MM, find_even_runs

# Step-and-shoot scans number each rotation as an acquisition. A longer interval than this starts a new contrast phase.
_MAX_PHASE_INTERVAL_S = 20.0
_MIDNIGHT_WRAP_S = 86_000


def order_images(images: list[Image], positions_mm: np.ndarray) -> tuple[list[int], tuple[range, ...], float]:
    """Return the image order (by pass, then along the normal), its runs, and the median slice thickness."""
    passes = _split_into_passes(images, positions_mm.tolist())
    order = [index for indices in passes for index in indices]
    run_starts = set(accumulate(len(indices) for indices in passes[:-1]))
    run_starts.update(i for i in range(1, len(order)) if not _may_be_adjacent(images[order[i - 1]], images[order[i]]))
    steps_mm = np.diff(positions_mm[order])
    steps_mm = steps_mm[steps_mm > SAME_POSITION_MM]
    median_step_mm = float(np.median(steps_mm)) if len(steps_mm) else 1.0
    thickness_mm = np.array([images[i].thickness_mm if images[i].thickness_mm > 0 else median_step_mm for i in order])
    return (
        order,
        find_even_runs(positions_mm[order], thickness_mm, run_starts),
        float(np.sort(thickness_mm)[len(order) // 2]),
    )


def _may_be_adjacent(first: Image, second: Image) -> bool:
    if first.origin_mm is None or second.origin_mm is None or first.kernel != second.kernel:
        return False
    interval_s = abs(first.acquired_s - second.acquired_s) if first.acquired_s and second.acquired_s else 0
    return first.phase == second.phase or not _MAX_PHASE_INTERVAL_S < interval_s < _MIDNIGHT_WRAP_S


def _split_into_passes(images: list[Image], positions_mm: list[float]) -> list[list[int]]:
    """Split images into passes over the patient. Within a pass, no two acquisitions overlap along the normal."""

    def get_acquisition_order(index: int) -> tuple:
        return images[index].acquired_s or 0, images[index].instance_number, images[index].frame_index, index

    indices_by_phase = defaultdict(list)
    for index in sorted(range(len(images)), key=positions_mm.__getitem__):
        indices_by_phase[images[index].phase].append(index)

    blocks: dict[tuple, list[int]] = defaultdict(list)
    for phase, indices in indices_by_phase.items():
        levels = [[indices[0]]]  # each holds the images at one position
        for index in indices[1:]:
            if positions_mm[index] - positions_mm[levels[-1][0]] <= SAME_POSITION_MM:
                levels[-1].append(index)
            else:
                levels.append([index])
        # Repeats with equal phase attributes are ranked by time. Where the repeat count changes, the ranks no longer
        # correspond, so a new segment starts.
        segment_index = 0
        for level_index, level in enumerate(levels):
            segment_index += level_index > 0 and len(level) != len(levels[level_index - 1])
            for repeat_index, index in enumerate(sorted(level, key=get_acquisition_order)):
                blocks[phase, repeat_index, segment_index].append(index)

    passes: list[list[int]] = []
    intervals_mm: list[tuple[float, float]] = []
    previous_key: tuple = ((), 0, 0)
    for key in sorted(blocks):
        low, high = positions_mm[blocks[key][0]], positions_mm[blocks[key][-1]]
        insertion_index = bisect(intervals_mm, (low, high))
        nearest = intervals_mm[max(insertion_index - 1, 0) : insertion_index + 1]
        overlaps = any(low <= end + SAME_POSITION_MM and start <= high + SAME_POSITION_MM for start, end in nearest)
        is_next_acquisition = key[0] != previous_key[0] and key[0][:-1] == previous_key[0][:-1]
        if overlaps or not is_next_acquisition:
            passes.append([])
            intervals_mm = []
        passes[-1] += blocks[key]
        intervals_mm.insert(insertion_index, (low, high))
        previous_key = key
    return [sorted(indices, key=positions_mm.__getitem__) for indices in passes]
