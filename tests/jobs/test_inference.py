from monaict.io import find_series
from monaict.jobs import partition_series
from tests.builders import create_noisy_block
from tests.io.builders import write_volume


def test_series_are_partitioned_among_ranks_by_size(tmp_path):
    for name, slice_count in zip("abcd", (1, 2, 6, 3), strict=True):
        write_volume(tmp_path / f"{name}.nii", create_noisy_block(slice_count).T)
    partitions = partition_series(find_series(tmp_path).series, 2)
    assert [[series.name for series in partition] for partition in partitions] == [
        ["c.nii"],
        ["a.nii", "b.nii", "d.nii"],
    ]
