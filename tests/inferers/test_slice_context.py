from itertools import accumulate
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monaict.inferers import SliceContext


def create_context(context_slices=1, **options):
    return SliceContext(network=SimpleNamespace(context_slices=context_slices), max_spacing_mm=2.0, **options)


@pytest.mark.parametrize(("spacing_mm", "is_selected"), [(0.3, True), (2.0, True), (2.0000002, True), (2.1, False)])
def test_context_is_used_up_to_the_maximum_spacing(spacing_mm, is_selected):
    runs = [range(4), range(4, 5)]
    assert create_context().select_runs(runs, np.arange(5) * spacing_mm) == [range(4)] * is_selected


def test_single_slice_and_two_dimensional_networks_select_no_run():
    plain_context = SliceContext(network=SimpleNamespace(), max_spacing_mm=2.0)
    for context in (create_context(single_slice=True), plain_context):
        assert context.select_runs([range(4)], np.arange(4.0)) == []


@given(
    st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=5), st.integers(1, 3), st.integers(1, 8)
)
def test_each_slice_receives_the_neighbours_of_its_run_at_any_slab_size(run_specs, context_slices, slab_length):
    stops = list(accumulate(length for length, _ in run_specs))
    runs = [range(stop - length, stop) for stop, (length, _) in zip(stops, run_specs, strict=True)]
    context_runs = [run for run, (_, is_thin) in zip(runs, run_specs, strict=True) if is_thin]
    offsets = range(-context_slices, context_slices + 1)
    expected = [
        [index + offset if index + offset in run else index for offset in offsets] if run in context_runs else index
        for run in runs
        for index in run
    ]
    actual = []
    for slab in create_context(context_slices).split_into_slabs((stops[-1], 2, 5), context_runs, 10 * slab_length):
        assert len(slab.outputs) <= slab_length
        inputs = np.array(slab.inputs)
        actual += (inputs if slab.context_indices is None else inputs[slab.context_indices]).tolist()
    assert actual == expected
