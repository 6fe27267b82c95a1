"""Selection, skipping, conflicts and per-series failure are the same for every command that writes series."""

import os
import sys

import pytest

from monaict.cli import main
from monaict.io import Derivation, find_series, get_output_path, open_writer
from monaict.jobs import Job, SeriesJobQueue
from monaict.utils.errors import MonaictError
from tests.builders import create_noisy_block, create_offset_network, write_test_bundle, write_test_series
from tests.io.builders import write_volume

FIRST, SECOND = (Derivation(name, kind="simulated", suffix=f"/{name}") for name in ("first", "second"))


def write_scans(directory, numbers=(1, 2)):
    return [
        write_test_series(create_noisy_block(2, 48, 48, seed=number), directory / f"scan{number}", number=number)
        for number in numbers
    ]


def run_queue(directory, derivations, *, requested=None, protected_series=(), overwrite=False):
    """Copy each series once for each derivation, and return the descriptions that were written."""
    queue, written = SeriesJobQueue(directory / "out", action="copied", overwrite=overwrite), []

    def copy_series(job):
        for derivation in job.derivations:
            with open_writer(job.series, directory / "out", derivation, overwrite) as writer:
                writer.write(job.series.read().hu)
            written.append((job.series.number, derivation.description))

    for series in queue.select_series(find_series(directory / "in"), directory / "in", requested):
        with queue.capture_series_errors(series):
            output_path = get_output_path(series, directory / "out", derivations[0])
            queue.add_job(Job(series=series, derivations=derivations, output_path=output_path), protected_series)
    queue.run_jobs(copy_series)
    queue.report_results()
    return written


def test_only_missing_outputs_of_selected_series_are_written(tmp_path):
    write_scans(tmp_path / "in")
    assert run_queue(tmp_path, [FIRST], requested=[2]) == [(2, "first")]
    assert run_queue(tmp_path, [FIRST, SECOND]) == [(1, "first"), (1, "second"), (2, "second")]
    assert run_queue(tmp_path, [FIRST, SECOND]) == []


def test_other_output_is_replaced_only_with_overwrite_and_a_protected_series_never(tmp_path):
    write_scans(tmp_path / "in", [1])
    run_queue(tmp_path, [FIRST])
    changed = Derivation("changed", kind="simulated", suffix="/first")
    with pytest.raises(MonaictError, match="overwrite"):
        run_queue(tmp_path, [SECOND, changed])
    assert len(find_series(tmp_path / "out").series) == 1
    with pytest.raises(MonaictError, match="part of the input"):
        run_queue(tmp_path, [changed], overwrite=True, protected_series=find_series(tmp_path / "out").series)
    assert run_queue(tmp_path, [changed], overwrite=True) == [(1, "changed")]


def test_an_unexpected_exception_fails_one_series_and_its_message_is_withheld(tmp_path):
    write_scans(tmp_path / "in")
    queue = SeriesJobQueue(tmp_path / "out", action="copied")
    for series in queue.select_series(find_series(tmp_path / "in"), "in"):
        queue.add_job(Job(series=series, derivations=[FIRST], output_path=tmp_path / str(series.number)))

    def fail_first_series(job):
        if job.series.number == 1:
            raise ValueError("Doe^Jane")

    queue.run_jobs(fail_first_series)
    assert queue.result.output_paths == [tmp_path / "2"]
    with pytest.raises(MonaictError, match=r"scan1 could not be copied \(ValueError\)") as raised:
        queue.report_results()
    assert "Doe" not in str(raised.value)


def truncate_last_file(directory):
    path = max(directory.iterdir())
    os.truncate(path, path.stat().st_size - 100)


def empty_all_files(directory):
    for path in directory.iterdir():
        os.truncate(path, 0)


def replace_files_with_broken_links(directory):
    for path in list(directory.iterdir()):
        path.unlink()
        path.symlink_to("missing")


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return write_test_bundle(create_offset_network(7), tmp_path_factory.mktemp("queue") / "model")


@pytest.fixture(params=["denoise", "simulate --photons 1e5", "simulate --kev 70 --no-ir"])
def run_command(request, tmp_path, model_path, monkeypatch, capsys):
    """Return a function that runs the command, and returns its exit status and stderr."""

    def run(*options):
        name, *command_options = request.param.split()
        arguments = [name, tmp_path / "in", tmp_path / "out", *(command_options or ["--model", model_path]), *options]
        monkeypatch.setattr(sys, "argv", ["monaict", *map(str, arguments)])
        with pytest.raises(SystemExit) as raised:
            main()
        return raised.value.code, capsys.readouterr().err

    return run


@pytest.mark.parametrize("damage_series", [truncate_last_file, empty_all_files, replace_files_with_broken_links])
def test_a_damaged_series_gives_exit_status_1_after_the_others_are_written(damage_series, run_command, tmp_path):
    damage_series(write_scans(tmp_path / "in")[1])
    for options in (["--series", 2], ["--series", 1, "--series", 2], []):
        exit_status, stderr = run_command(*options)
        assert exit_status == 1
        assert str(tmp_path / "in/scan2") in stderr.splitlines()[-1]
        expected_names = [] if options == ["--series", 2] else ["scan1"]
        assert [path.name for path in (tmp_path / "out").glob("*")] == expected_names


def test_a_damaged_series_with_a_selected_number_fails_although_another_patients_is_intact(run_command, tmp_path):
    write_test_series(create_noisy_block(2, 48, 48), tmp_path / "in/a", number=2, study="a")
    truncate_last_file(write_test_series(create_noisy_block(2, 48, 48, 1), tmp_path / "in/b", number=2, study="b"))
    assert run_command("--series", 2)[0] == 1
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a"]


def test_damage_outside_the_selected_series_is_only_a_warning(run_command, tmp_path):
    truncate_last_file(write_scans(tmp_path / "in")[1])
    write_volume(tmp_path / "in/volume.nii", create_noisy_block().T)
    os.truncate(tmp_path / "in/volume.nii", 1000)
    exit_status, stderr = run_command("--series", 1)
    assert exit_status == 0
    assert "scan2" in stderr and "volume.nii" in stderr
