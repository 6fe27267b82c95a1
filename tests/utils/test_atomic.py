"""Atomic writes: complete output or none, locks beside the output, and no leftover files."""

import multiprocessing
import os
import signal
import tempfile
from pathlib import Path

import pytest

from monaict.utils.atomic import (
    StagingDirectory,
    is_empty_directory,
    lock_directory,
    update_directory,
    write_atomically,
    write_directory_atomically,
)

FORK_CONTEXT = multiprocessing.get_context("fork")
WRITERS = [write_atomically, write_directory_atomically, update_directory]


def list_tree(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))


def write_content(staged_path, text="new"):
    (staged_path / "data" if staged_path.is_dir() else staged_path).write_text(text)


@pytest.mark.parametrize("writer", WRITERS)
def test_success_leaves_only_the_output_with_default_permissions(writer, tmp_path):
    target = tmp_path / "parent" / "output"
    with writer(target) as staged_path:
        write_content(staged_path)
        assert not target.exists() or is_empty_directory(target)
    assert list_tree(tmp_path) == ["parent", "parent/output", *["parent/output/data"] * target.is_dir()]
    assert not target.is_dir() or target.stat().st_mode == target.parent.stat().st_mode


@pytest.mark.parametrize("writer", WRITERS)
def test_an_exception_leaves_nothing(writer, tmp_path):
    with pytest.raises(KeyboardInterrupt), writer(tmp_path / "parent" / "output") as staged_path:
        write_content(staged_path)
        raise KeyboardInterrupt
    assert list_tree(tmp_path) == []


@pytest.mark.parametrize("writer", WRITERS)
def test_the_next_write_removes_what_a_killed_process_left(writer, tmp_path):
    def write_and_die():
        with writer(tmp_path / "output") as staged_path:
            write_content(staged_path, "stale")
            os.kill(os.getpid(), signal.SIGKILL)

    process = FORK_CONTEXT.Process(target=write_and_die)
    process.start()
    process.join()
    assert any(".partial" in name for name in list_tree(tmp_path))
    with writer(tmp_path / "output") as staged_path:
        write_content(staged_path)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["new"]
    assert not any(".partial" in name for name in list_tree(tmp_path))


def test_a_live_writer_keeps_its_staging_directory(tmp_path):
    with write_atomically(tmp_path / "first") as first_path:
        first_path.write_text("first")
        with write_atomically(tmp_path / "second") as second_path:
            second_path.write_text("second")
    assert list_tree(tmp_path) == ["first", "second"]


def test_a_non_empty_directory_is_not_replaced(tmp_path):
    with pytest.raises(OSError), write_directory_atomically(tmp_path / "output") as staged_path:
        write_content(staged_path)
        (tmp_path / "output" / "concurrent").mkdir(parents=True)
    assert list_tree(tmp_path) == ["output", "output/concurrent"]


def test_an_update_moves_files_in_key_order_and_keeps_other_files(tmp_path, monkeypatch):
    (tmp_path / "notes").write_text("user data")
    moved_names, replace = [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda path, target: moved_names.append(path.name) or replace(path, target))
    with update_directory(tmp_path, sort_key=lambda path: path.name == "a") as staged_path:
        (staged_path / "a").touch()
        (staged_path / "b").touch()
    assert moved_names == ["b", "a"] and list_tree(tmp_path) == ["a", "b", "notes"]


def test_a_failed_replacement_restores_the_previous_directory(tmp_path):
    (tmp_path / "output" / "previous").mkdir(parents=True)
    with StagingDirectory(tmp_path) as staging, pytest.raises(FileNotFoundError):
        staging.replace_target(staging.path / "missing", tmp_path / "output")
    assert list_tree(tmp_path) == ["output", "output/previous"]


def test_processes_with_different_tmpdir_values_exclude_each_other(tmp_path):
    counter_path = tmp_path / "output" / "counter"
    counter_path.parent.mkdir()
    counter_path.write_text("0")

    def increment_counter(temporary_directory):
        temporary_directory.mkdir()
        os.environ["TMPDIR"], tempfile.tempdir = str(temporary_directory), None
        for _ in range(50):
            with StagingDirectory(counter_path.parent), lock_directory(counter_path.parent):
                count = int(counter_path.read_text())
                os.sched_yield()
                counter_path.write_text(str(count + 1))

    processes = [FORK_CONTEXT.Process(target=increment_counter, args=(tmp_path / f"tmp{i}",)) for i in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert counter_path.read_text() == "200"
    assert list_tree(tmp_path) == ["output", "output/counter", "tmp0", "tmp1", "tmp2", "tmp3"]
