"""`monaict serve` as a process, between DCMTK's storescu and Orthanc.

Orthanc cannot bind its DICOM port to one address, so each test runs in Linux namespaces whose only network interface is
loopback. They also provide the default ports, a small file system, and the termination of every child process.
"""

import functools
import gc
import io
import itertools
import json
import multiprocessing
import os
import random
import re
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pydicom
import pytest

from monaict.cli import app
from monaict.workflows.denoise import denoise_files
from tests.builders import create_offset_network, read_all_series, write_test_bundle
from tests.dicom_node.peers import LOOPBACK, OFFSET_HU, list_spooled_files, read_output, stack_hu, wait_until
from tests.io.builders import create_scan, write_dicom

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
UNSHARE = shlex.split("unshare --map-root-user --net --pid --fork --kill-child --mount-proc")
ORTHANC = shutil.which("Orthanc") or shutil.which("Orthanc", path="/usr/sbin")
SERVE = shlex.split("serve out --model model --forward ORTHANC@127.0.0.1:4242")
# The full path is DCMTK's, since pynetdicom installs a storescu too.
STORESCU = shlex.split("/usr/bin/storescu --call MONAICT 127.0.0.1 11112")
TIMEOUT_S = 1200
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def run_in_namespaces(scenario):
    """Turn a function into a test that calls it in a new process, in an empty working directory."""

    def run_test(tmp_path, program):
        for name in ("unshare", STORESCU[0], "Orthanc"):
            program(name)
        if subprocess.run([*UNSHARE, "true"], check=False).returncode:
            pytest.skip("user namespaces are unavailable")
        code = f"from tests.dicom_node.test_end_to_end import *; start_scenario({scenario.__name__}.scenario)"
        environment = os.environ | {"PYTHONPATH": str(ROOT), "TCP_NODELAY": "1"}  # the second is read by DCMTK
        environment["OMP_NUM_THREADS"] = "1"  # an OpenMP thread pool does not survive a fork
        result = subprocess.run(
            [*UNSHARE, sys.executable, "-c", code], cwd=tmp_path, env=environment, timeout=TIMEOUT_S
        )
        assert result.returncode == 0, read_log(tmp_path)[-3000:]

    run_test.scenario = scenario
    return run_test


def start_scenario(scenario):
    import fcntl

    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    write_test_bundle(create_offset_network(OFFSET_HU), Path("model"))
    gc.freeze()  # as the command does when it imports MONAI itself
    with run_orthanc():
        scenario()


@contextmanager
def run_orthanc():
    Path("orthanc.json").write_text(json.dumps({"StorageDirectory": "orthanc", "SyncStorageArea": False}))
    with Path("orthanc.log").open("w") as log:
        process = subprocess.Popen([ORTHANC, "orthanc.json"], stdout=log, stderr=log)
    try:
        wait_until(lambda: "Orthanc has started" in Path("orthanc.log").read_text())
        yield
    finally:
        process.kill()
        process.wait()


def fetch_from_orthanc(path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{LOOPBACK}:8042/{path}", timeout=60) as response:
        return response.read()


def list_orthanc_series():
    """Return the instance IDs of each series, in order of series number."""
    entries = json.loads(fetch_from_orthanc("series?expand"))
    return [entry["Instances"] for entry in sorted(entries, key=lambda e: int(e["MainDicomTags"]["SeriesNumber"]))]


def read_orthanc_hu(instance_ids):
    return stack_hu([pydicom.dcmread(io.BytesIO(fetch_from_orthanc(f"instances/{id_}/file"))) for id_ in instance_ids])


def read_log(directory=Path()):
    return path.read_text() if (path := directory / "node.log").exists() else ""


@contextmanager
def run_node(arguments=(*SERVE, "--idle-timeout", "1"), install_hook=lambda: None):
    """Run the command in a forked process, which saves importing MONAI, and check that SIGTERM stops it cleanly."""

    def run_command():
        os.dup2(os.open("node.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
        install_hook()
        app(list(arguments), standalone_mode=False)

    start_count = read_log().count("Listening")
    process = multiprocessing.get_context("fork").Process(target=run_command)
    process.start()
    try:
        wait_until(lambda: read_log().count("Listening") > start_count or not process.is_alive(), TIMEOUT_S)
        yield process
        process.terminate()
        process.join(60)
        assert process.exitcode in (0, -signal.SIGKILL), process.exitcode
    finally:
        process.kill()
        process.join()


def send_files(paths):
    """Return the status text of each file for which storescu received a response."""
    result = subprocess.run(
        [*STORESCU, "--verbose", "--no-halt", *paths], capture_output=True, text=True, timeout=TIMEOUT_S
    )
    pattern = r"Sending file: (.*)\n(?:(?!.*Sending file).*\n)*?.*Received Store Response \((.*)\)"
    return {Path(name): status for name, status in re.findall(pattern, result.stdout + result.stderr)}


def write_series(index, slice_count, size):
    hu = create_scan(slice_count, size, size, seed=index)
    directory = write_dicom(Path("in", str(index)), hu, series=str(index), SeriesNumber=index)
    return hu + OFFSET_HU, sorted(directory.iterdir())


def is_spool_empty(output=Path("out")):
    """Files move from the first directory to the second, so this order misses none."""
    return not any(any((output / ".spool" / name).iterdir()) for name in ("received", "claimed"))


def assert_all_delivered(expected_series, output=Path("out")):
    for expected, stored, forwarded in zip(expected_series, read_output(output), list_orthanc_series(), strict=True):
        np.testing.assert_array_equal(stack_hu(stored), expected)
        np.testing.assert_array_equal(read_orthanc_hu(forwarded), expected)
    assert not list_spooled_files(output)
    assert not re.search("Traceback|Error:|Doe|P4711", read_log())


@run_in_namespaces
def test_the_commands_of_the_how_to_page_give_the_hu_of_the_denoise_command():
    page = (ROOT / "docs/how-to/dicom-node.md").read_text(encoding="utf-8")
    serve, *senders = map(shlex.split, re.findall(r"^(?:monaict|\S+scu) .*", page.split("## Accept")[0], re.MULTILINE))
    scan = Path(os.environ.get("MONAICT_TEST_DATA", "absent"), "ldct-pairs/test/L134/quarter")
    if scan.exists():
        shutil.copytree(scan, "scan")
    else:
        write_dicom(Path("scan"), create_scan(3, 64, 64))
    with run_node(serve[1:]):
        for command in senders:
            subprocess.run(command, check=True, timeout=TIMEOUT_S)
        wait_until(functools.partial(is_spool_empty, Path("denoised")), TIMEOUT_S)
    (directory,) = denoise_files("scan", "expected", model="redcnn-lite")
    assert_all_delivered([stack_hu(map(pydicom.dcmread, directory.iterdir()))], Path("denoised"))
    np.testing.assert_array_equal(*read_all_series("denoised"), *read_all_series(directory))


@run_in_namespaces
def test_eight_concurrent_senders_lose_none_of_2000_instances_and_memory_is_flat():
    expected_series, resident_mib = [], []
    with run_node() as node:
        for round_index in range(5):
            inputs = [write_series(8 * round_index + index, 50, 128) for index in range(8)]
            expected_series += [hu for hu, _ in inputs]
            senders = [subprocess.Popen([*STORESCU, *paths]) for _, paths in inputs]
            assert [sender.wait(TIMEOUT_S) for sender in senders] == [0] * 8
            wait_until(is_spool_empty, TIMEOUT_S)
            status = Path(f"/proc/{node.pid}/status").read_text()
            resident_mib.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024)
    print("Resident MiB after each 400 instances:", [round(value) for value in resident_mib])
    assert_all_delivered(expected_series)
    assert resident_mib[-1] - resident_mib[0] < 25  # half of the 50 MiB of pixels received in between


@run_in_namespaces
def test_kills_at_random_moments_lose_nothing_that_was_acknowledged():
    generator, kill_count = random.Random(0), 0

    def kill_at_operation(operation_index):
        """Kill the process just before one of its file operations, on whichever thread reaches it."""
        counter = itertools.count()

        def inspect_event(event, arguments):
            is_file_operation = event in ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir")
            if is_file_operation and "out/" in str(arguments[0]) and next(counter) == operation_index:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(inspect_event)

    inputs = [write_series(index, 6, 32) for index in range(8)]
    denoise_files("in/0", "warm-up", model="model")  # so that each forked node need not load the kernels again
    # Late instances: each series is sent in two parts, and the spool drains between them.
    batches = [part for _, paths in inputs for part in (paths[::2], paths[1::2])]
    arguments = [*SERVE, "--idle-timeout", "0.2"]
    for _ in range(300):
        with run_node(arguments, functools.partial(kill_at_operation, generator.randrange(200))) as node:
            while batches and node.is_alive():
                statuses = send_files(batches[0])
                batches[0] = [path for path in batches[0] if statuses.get(path) != "Success"]  # never sent again
                wait_until(lambda: not node.is_alive() or is_spool_empty(), TIMEOUT_S)
                batches = list(filter(None, batches))
            wait_until(lambda: not node.is_alive() or is_spool_empty(), TIMEOUT_S)
            if node.is_alive():
                break
        kill_count += 1
    print("Kills:", kill_count)
    assert kill_count >= 10 and not batches
    assert_all_delivered([hu for hu, _ in inputs])


@run_in_namespaces
def test_a_full_disk_refuses_new_instances_and_delays_acknowledged_ones():
    Path("out").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", "out"], check=True)
    (first_hu, first_paths), (second_hu, second_paths) = (write_series(index, 4, 128) for index in range(2))
    with run_node([*SERVE, "--idle-timeout", "1000"]):
        assert list(send_files(first_paths).values()) == ["Success"] * 4
        with suppress(OSError):
            Path("out/filler").write_bytes(bytes(9 * 2**20))
        assert list(send_files(second_paths).values()) == ["Refused: OutOfResources"] * 4
    with run_node():
        wait_until(lambda: "No space left on device); free some space" in read_log(), TIMEOUT_S)
        assert len(list_spooled_files(Path("out"))) == 4 and not read_output(Path("out"))
        Path("out/filler").unlink()
        assert list(send_files(second_paths).values()) == ["Success"] * 4
        wait_until(is_spool_empty, TIMEOUT_S)
    assert_all_delivered([first_hu, second_hu])
