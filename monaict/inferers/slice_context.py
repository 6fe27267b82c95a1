"""Select the adjacent slices that a network receives with each slice.

A network with `context_slices = c > 0` accepts (batch, channel, 2c + 1, row, column), with the centre slice at index c,
as well as the (batch, channel, row, column) input that every network accepts.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch import nn

# Headers round slice positions, and volume files store the spacing as float32.
_SPACING_TOLERANCE_MM = 0.02


class SlabIndices(NamedTuple):
    """The slices of one forward pass.

    Attributes:
        outputs: the slices to denoise.
        inputs: `outputs` and their neighbours.
        context_indices: (len(outputs), 2c + 1) indices into `inputs`, or None for single-slice input.
    """

    outputs: range
    inputs: range
    context_indices: np.ndarray | None


class SliceContext:
    """The rule that decides which slices are denoised with their neighbours.

    Args:
        network: its `context_slices` attribute, 0 if absent, is the neighbour count on each side.
        max_spacing_mm: slices with a larger spacing are denoised independently.
        single_slice: denoise every slice independently.
    """

    def __init__(self, *, network: nn.Module, max_spacing_mm: float, single_slice: bool = False) -> None:
        self.context_slices: int = 0 if single_slice else getattr(network, "context_slices", 0)
        self.max_spacing_mm = max_spacing_mm

    def select_runs(self, runs: Sequence[range], positions_mm: np.ndarray) -> list[range]:
        """Return the `runs` of adjacent slices whose mean spacing is known and at most `max_spacing_mm`."""
        return [
            run
            for run in runs
            if self.context_slices
            and len(run) > 1
            and abs(positions_mm[run[-1]] - positions_mm[run[0]]) / (len(run) - 1)
            <= self.max_spacing_mm + _SPACING_TOLERANCE_MM
        ]

    def split_into_slabs(
        self, shape: Sequence[int], context_runs: Sequence[range], slab_pixels: int
    ) -> Iterator[SlabIndices]:
        """Yield the slabs of a (slice, row, column) `shape` in order, each of at most `slab_pixels` or one slice.

        `context_runs` is the result of `select_runs`. A neighbour outside the slice's run is the slice itself.
        """
        slice_count, row_count, column_count = shape
        slab_length = max(1, slab_pixels // (row_count * column_count))
        offsets = np.arange(-self.context_slices, self.context_slices + 1)
        previous_stop = 0
        for run in (*context_runs, range(slice_count, slice_count)):
            for outputs in _split_range(range(previous_stop, run.start), slab_length):
                yield SlabIndices(outputs, outputs, None)
            for outputs in _split_range(run, slab_length):
                centres = np.array(outputs)[:, None]
                neighbours = centres + offsets
                indices = np.where((neighbours >= run.start) & (neighbours < run.stop), neighbours, centres)
                inputs = range(indices.min(), indices.max() + 1)
                yield SlabIndices(outputs, inputs, indices - inputs.start)
            previous_stop = run.stop


def _split_range(indices: range, length: int) -> Iterator[range]:
    return (indices[start : start + length] for start in range(0, len(indices), length))
