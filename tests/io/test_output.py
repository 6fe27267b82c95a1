"""Series output is atomic, and input is never modified."""

import errno
import multiprocessing
import os
import resource
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from monaict.io import Derivation, find_series, get_output_state, open_writer
from monaict.utils.errors import MonaictError
from tests.io.builders import (
    DERIVATION,
    create_scan,
    find_only_series,
    rewrite_series,
    write_dicom,
    write_enhanced,
    write_volume,
)

OTHER = Derivation("test", {"strength": 0.5})
FORK_CONTEXT = multiprocessing.get_context("fork")


@pytest.fixture(params=["dicom", "enhanced", "ct.nii.gz", "ct.mha"])
def series(request, tmp_path):
    if request.param == "dicom":
        write_dicom(tmp_path / "in")
    elif request.param == "enhanced":
        write_enhanced(tmp_path / "in" / "ct.dcm", create_scan())
    else:
        write_volume(tmp_path / "in" / request.param, create_scan().T)
    return find_only_series(tmp_path / "in")


def snapshot_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def run_job(source, output_dir):
    """The steps of a denoising run, with an offset of 7 HU as the model."""
    for source_series in find_series(source, output_dir=output_dir).series:
        if not source_series.denoised and get_output_state(source_series, output_dir, DERIVATION) != "done":
            rewrite_series(source_series, output_dir, lambda hu: hu + 7)


def test_only_the_same_source_and_settings_count_as_done(series, tmp_path):
    output_directory = tmp_path / "out"
    assert get_output_state(series, output_directory, DERIVATION) == "missing" and not output_directory.exists()
    rewrite_series(series, output_directory)
    copy = find_only_series(shutil.copytree(tmp_path / "in", tmp_path / "copy"))
    assert get_output_state(copy, output_directory, DERIVATION) == "done"
    assert get_output_state(series, output_directory, OTHER) == "conflict"
    with copy.files[-1].open("ab") as file:
        file.write(bytes(8))
    assert get_output_state(find_only_series(tmp_path / "copy"), output_directory, DERIVATION) == "conflict"


def test_output_that_is_truncated_is_not_done(series, tmp_path):
    last = rewrite_series(series, tmp_path / "out").files[-1]
    os.truncate(last, last.stat().st_size // 2)
    assert get_output_state(series, tmp_path / "out", DERIVATION) == "conflict"


def test_other_output_is_replaced_only_on_request(series, tmp_path):
    rewrite_series(series, tmp_path / "out")
    before = snapshot_files(tmp_path)
    with pytest.raises(MonaictError, match="already exists"):
        open_writer(series, tmp_path / "out", OTHER)
    assert snapshot_files(tmp_path) == before
    rewrite_series(series, tmp_path / "out", lambda hu: hu + 7, OTHER, overwrite=True)
    np.testing.assert_array_equal(find_only_series(tmp_path / "out").read().hu, create_scan() + 7)


@pytest.mark.parametrize("inner", ["", "out"])
def test_output_inside_the_input_is_written_once_and_changes_no_input(series, inner, tmp_path):
    source, before = tmp_path / "in", snapshot_files(tmp_path / "in")
    run_job(source, source / inner)
    after_first_run = snapshot_files(source)
    run_job(source, source / inner)
    assert snapshot_files(source) == after_first_run and before.items() < after_first_run.items()
    assert sorted(source_series.denoised for source_series in find_series(source).series) == [False, True]


def test_another_input_is_never_replaced(tmp_path):
    write_volume(tmp_path / "ct.nii", create_scan().T)
    write_volume(tmp_path / "b" / "ct.nii", create_scan(seed=1).T)
    top_level_series = next(
        source_series for source_series in find_series(tmp_path).series if source_series.name == "ct.nii"
    )
    with pytest.raises(MonaictError, match="part of the input"):
        open_writer(top_level_series, tmp_path / "b", DERIVATION, overwrite=True)


@pytest.mark.parametrize(
    ("hu", "error"),
    [(create_scan()[:2], ValueError), (create_scan(4), ValueError), (create_scan() * np.nan, MonaictError)],
)
def test_a_wrong_or_short_result_leaves_nothing(series, hu, error, tmp_path):
    with pytest.raises(error), open_writer(series, tmp_path / "new" / "out", DERIVATION) as writer:
        writer.write(hu)
    assert not (tmp_path / "new").exists()


def test_two_jobs_on_one_series_leave_one_complete_output(series, tmp_path):
    first, second, third = (open_writer(series, tmp_path / "out", d) for d in (DERIVATION, DERIVATION, OTHER))
    for writer in (first, second, third):
        writer.write(create_scan() + 7 * (writer is third))
    assert not find_series(tmp_path / "out").series and not list((tmp_path / "out").rglob("*.dcm"))
    assert first.commit() == second.commit()
    with pytest.raises(MonaictError, match="already exists"):
        third.commit()
    np.testing.assert_array_equal(find_only_series(tmp_path / "out").read().hu, create_scan())
    assert list((tmp_path / "out").iterdir()) == [first.path]


@pytest.mark.parametrize("failing_step", ["write", "commit"])
def test_a_full_disk_raises_a_monaict_error_and_leaves_nothing(series, failing_step, tmp_path):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    writer = open_writer(series, tmp_path / "out", DERIVATION)
    staged = 0 if failing_step == "write" else 2 if series.format == "dicom" else 3
    writer.write(create_scan()[:staged])
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        with pytest.raises(MonaictError, match="cannot be written"), writer:
            writer.write(create_scan()[staged:])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not (tmp_path / "out").exists()


def test_a_read_only_directory_raises_a_monaict_error(series, tmp_path, monkeypatch):
    (tmp_path / "out").mkdir(mode=0o555)
    if os.access(tmp_path / "out", os.W_OK):  # root may write anywhere, so simulate a read-only file system
        mkdir = os.mkdir

        def raise_read_only_error(path, *arguments):
            if str(path).startswith(str(tmp_path)):
                raise OSError(errno.EROFS, "Read-only file system")
            mkdir(path, *arguments)

        monkeypatch.setattr(os, "mkdir", raise_read_only_error)
    with pytest.raises(MonaictError, match=r"cannot be written \((Read-only|Permission)"):
        open_writer(series, tmp_path / "out", DERIVATION)


def test_jobs_killed_at_random_expose_no_partial_series_and_the_next_run_finishes_the_rest(tmp_path):
    source = tmp_path / "in"
    for name in "ab":
        write_dicom(source / name, create_scan(4), series=name)
    write_volume(source / "c.nii.gz", create_scan(4).T)
    before, start = snapshot_files(source), time.monotonic()
    run_job(source, tmp_path / "timing")
    for index, delay_s in enumerate(np.random.default_rng(0).uniform(0, 2 * (time.monotonic() - start), 20)):
        output_directory = tmp_path / f"output_directory{index}"
        output_directory.mkdir()
        jobs = [FORK_CONTEXT.Process(target=run_job, args=(source, output_directory)) for _ in range(2)]
        for job in jobs:
            job.start()
        time.sleep(delay_s)
        jobs[0].kill()
        if index % 2:
            jobs[1].kill()
        for job in jobs:
            job.join()
        assert jobs[1].exitcode == 0 or index % 2
        result = find_series(output_directory)
        assert not result.failed and all(source_series.shape[0] == 4 for source_series in result.series)
        finished = {path: path.stat().st_mtime_ns for source_series in result.series for path in source_series.files}
        run_job(source, output_directory)
        assert sorted(path.name for path in output_directory.iterdir()) == ["a", "b", "c.nii.gz"]
        assert all(path.stat().st_mtime_ns == modified_ns for path, modified_ns in finished.items())
        np.testing.assert_array_equal(
            [source_series.read().hu for source_series in find_series(output_directory).series],
            [create_scan(4) + 7] * 3,
        )
    assert snapshot_files(source) == before


def test_the_documented_example_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "reference" / "dicom.md").read_text()
    write_dicom(tmp_path / "export")
    monkeypatch.chdir(tmp_path)
    exec(page.split("```python")[1].split("```")[0])
    np.testing.assert_array_equal(find_only_series(tmp_path / "out").read().hu, create_scan() + 7)
