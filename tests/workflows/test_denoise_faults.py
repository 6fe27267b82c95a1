"""After any fault, no partial series is visible, no input is changed, and a second run completes the output."""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
from monai.bundle import run

import monaict
from monaict.cli import app
from monaict.io import find_series
from monaict.utils.errors import MonaictError, find_monaict_error
from monaict.workflows.denoise import denoise_files
from tests.builders import (
    create_noisy_block,
    create_offset_network,
    create_random_network,
    read_all_series,
    snapshot_directory,
    write_test_bundle,
    write_test_series,
)
from tests.io.builders import write_volume

SCANS = [create_noisy_block(6, 400, 400, seed) for seed in range(4)]


def write_job_files(directory):
    for number, hu in enumerate(SCANS[:3]):
        write_test_series(hu, directory / f"in/{number}", number=number + 1)
    write_volume(directory / "in/3.nii.gz", SCANS[3].T.astype(np.int16))
    write_test_bundle(create_offset_network(7), directory / "model")
    return directory


@pytest.fixture(scope="module")
def job_directory(tmp_path_factory):
    return write_job_files(tmp_path_factory.mktemp("job"))


def run_interface(interface, job_directory, output):
    source, model = str(job_directory / "in"), str(job_directory / "model")
    if interface == "command":
        app(["denoise", source, str(output), "--model", model], standalone_mode=False)
    elif interface == "runner":
        with warnings.catch_warnings(action="ignore"):
            run(config_file=f"{model}/configs/inference.json", dataset_dir=source, output_dir=str(output))
    else:
        denoise_files(source, output, model=model)


def warm_up_and_denoise(interface, job_directory, output, barrier):
    monaict.denoise(create_noisy_block(), job_directory / "model")
    barrier.wait()
    run_interface(interface, job_directory, output)


def start_jobs(interfaces, job_directory, output):
    """Return processes that have completed their imports, and that all start denoising when this returns."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    barrier = context.Barrier(len(interfaces) + 1)
    processes = [
        context.Process(target=warm_up_and_denoise, args=(name, job_directory, output, barrier)) for name in interfaces
    ]
    for process in processes:
        process.start()
    barrier.wait(timeout=300)
    return processes


def count_complete_series(output):
    """Return the number of visible series, and assert that each is complete and correct."""
    outputs = read_all_series(output) if output.exists() else []
    for hu in outputs:
        assert any(np.array_equal(hu, source + 7) for source in SCANS)
    return len(outputs)


@pytest.mark.slow
def test_a_job_killed_at_20_random_moments_loses_nothing(job_directory, tmp_path):
    inputs, counts = snapshot_directory(job_directory), set()
    (process,) = start_jobs(["command"], job_directory, tmp_path / "timed")
    started = time.monotonic()
    process.join()
    for attempt, delay_s in enumerate(np.random.default_rng(0).uniform(0, time.monotonic() - started, 20)):
        interface, output = ("command", "runner", "api")[attempt % 3], tmp_path / str(attempt)
        (process,) = start_jobs([interface], job_directory, output)
        process.join(delay_s)
        process.kill()
        process.join()
        counts.add(count_complete_series(output))
        modification_times = {p: p.stat().st_mtime_ns for p in snapshot_directory(output) if ".partial" not in p.parts}
        run_interface(interface, job_directory, output)
        assert count_complete_series(output) == 4
        assert len(snapshot_directory(output)) == 3 * 6 + 1
        assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}
    assert counts & {1, 2, 3}, "no process was killed between two series"
    assert snapshot_directory(job_directory) == inputs


@pytest.mark.slow
def test_three_jobs_into_one_directory_write_each_series_once(job_directory, tmp_path):
    processes = start_jobs(["command", "runner", "api"], job_directory, tmp_path)
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]
    assert count_complete_series(tmp_path) == 4
    assert len(snapshot_directory(tmp_path)) == 3 * 6 + 1


@pytest.mark.parametrize("interface", ["command", "runner", "api"])
def test_a_full_disk_is_reported_and_leaves_no_output(interface, job_directory, tmp_path):
    run_interface(interface, job_directory, tmp_path / "unlimited")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises((MonaictError, RuntimeError)) as raised:
            run_interface(interface, job_directory, tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot be written" in str(find_monaict_error(raised.value))
    assert not snapshot_directory(tmp_path / "out")
    run_interface(interface, job_directory, tmp_path / "out")
    assert count_complete_series(tmp_path / "out") == 4


def test_a_read_only_output_is_reported():
    with tempfile.TemporaryDirectory() as name:
        directory, user = write_job_files(Path(name)), os.geteuid()
        run_interface("api", directory, directory / "warm-up")
        directory.chmod(0o755)
        (directory / "out").mkdir(0o555)
        os.seteuid(user or 65534)  # permissions do not apply to root
        try:
            with pytest.raises(MonaictError, match=r"cannot be written \(Permission denied\)"):
                run_interface("api", directory, directory / "out")
        finally:
            os.seteuid(user)
        assert not snapshot_directory(directory / "out")


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "monaict denoise in out --model model",
        "monai.bundle run --config_file model/configs/inference.json --dataset_dir in --output_dir out",
    ],
)
def test_two_ranks_write_each_series_once_and_finish_despite_a_failure(arguments, tmp_path):
    write_job_files(tmp_path)
    (tmp_path / "in/truncated.nii.gz").write_bytes((tmp_path / "in/3.nii.gz").read_bytes()[:5000])
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc_per_node=2",
    ]
    completed_process = subprocess.run(
        [*torchrun, "-m", *arguments.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert completed_process.returncode != 0
    assert completed_process.stderr.count("Error: in/truncated.nii.gz") == 1
    assert completed_process.stderr.count("Wrote ") == 4
    assert count_complete_series(tmp_path / "out") == 4


@pytest.mark.slow
def test_memory_does_not_grow_with_the_series(tmp_path):
    model, peaks = write_test_bundle(create_offset_network(7), tmp_path / "model"), []
    for slices in (30, 600):
        source = write_test_series(
            np.broadcast_to(create_noisy_block(1, 512, 512), (slices, 512, 512)), tmp_path / f"in-{slices}"
        )
        # The kernel's VmHWM, since ru_maxrss would start from this process's peak.
        program = "import sys, monaict.cli as c; c.app(standalone_mode=False); print(open('/proc/self/status').read())"
        arguments = ["denoise", source, tmp_path / f"out-{slices}", "--model", model]
        status = subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)
        peaks.append(int(status.split("VmHWM:")[1].split()[0]))
        assert find_series(tmp_path / f"out-{slices}").series[0].shape[0] == slices
    assert peaks[1] < 1.1 * peaks[0]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_prior_at_the_output_path_is_never_replaced(tmp_path, overwrite):
    for directory in ("50", "70"):
        (tmp_path / directory).mkdir()
        write_volume(tmp_path / directory / "scan.nii", create_noisy_block().T)
    before, prior = snapshot_directory(tmp_path), tmp_path / "70"
    with pytest.raises(MonaictError, match="part of the input"):
        denoise_files(tmp_path / "50", prior, model=create_random_network("pkaid"), prior=prior, overwrite=overwrite)
    assert snapshot_directory(tmp_path) == before
