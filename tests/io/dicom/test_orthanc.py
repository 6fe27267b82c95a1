"""An archive must keep the output beside its source, not drop it or replace the source with it."""

import http.client
import json
import socket
import subprocess
import time

import pytest

from tests.io.builders import find_only_series, rewrite_series, write_dicom


@pytest.fixture
def orthanc(tmp_path, program):
    """A function that calls the REST API of a private Orthanc instance on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "Name": tmp_path.name,
        "StorageDirectory": str(tmp_path / "archive"),
        "HttpPort": port,
        "HttpBindAddresses": ["127.0.0.1"],  # older versions ignore this, and rely on RemoteAccessAllowed
        "RemoteAccessAllowed": False,
        "DicomServerEnabled": False,
    }
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))
    log = tmp_path / "orthanc.log"

    def send_request(method, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        try:
            connection.request(method, path, body)
            return json.load(connection.getresponse())
        finally:
            connection.close()

    with log.open("w") as file:
        server = subprocess.Popen([program("Orthanc"), tmp_path / "orthanc.json"], stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + 60
        while "Orthanc has started" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield send_request
    finally:
        server.kill()
        server.wait()


@pytest.mark.parametrize("case", [None, "scanner-export", "enhanced-ct"])
def test_input_and_output_are_two_series_of_one_study(case, orthanc, tmp_path, request):
    series = find_only_series(request.getfixturevalue("cases") / case if case else write_dicom(tmp_path / "in"))
    output = rewrite_series(series, tmp_path / "out")
    for path in series.files + output.files:
        assert orthanc("POST", "/instances", path.read_bytes())["Status"] == "Success"
    assert len(orthanc("GET", "/patients")) == len(orthanc("GET", "/studies")) == 1
    stored = orthanc("GET", "/series?expand")
    assert [len(entry["Instances"]) for entry in stored] == [len(series.files)] * 2
    assert len({entry["MainDicomTags"]["SeriesNumber"] for entry in stored}) == 2
