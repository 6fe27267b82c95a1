import os
import re
import socket
import ssl
import stat
import struct
import subprocess

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pynetdicom.sop_class import Verification

from monaict.dicom_node.receiver import select_transfer_syntax
from monaict.dicom_node.settings import Caller
from monaict.io.dicom.pixels import TRANSFER_SYNTAXES
from monaict.utils.errors import MonaictError
from tests.dicom_node.peers import (
    LOOPBACK,
    OFFSET_HU,
    Archive,
    create_images,
    drain_spool,
    list_spooled_files,
    open_association,
    open_node,
    read_output,
    send_images,
    stack_hu,
    wait_until,
)
from tests.io.builders import create_scan


def get_rejection(association):
    response = association.acceptor.primitive
    return association.is_rejected and (response.result, response.result_source, response.diagnostic)


def test_echo_and_every_readable_syntax_are_accepted_and_other_classes_are_not(tmp_path):
    contexts = [(uid.CTImageStorage, syntax) for syntax in TRANSFER_SYNTAXES]
    contexts += [(Verification, uid.ImplicitVRLittleEndian), (uid.MRImageStorage, uid.ImplicitVRLittleEndian)]
    with open_node(tmp_path) as node, open_association(node.port, contexts) as association:
        assert association.send_c_echo().Status == 0
        assert [context.abstract_syntax for context in association.rejected_contexts] == [uid.MRImageStorage]


@pytest.mark.parametrize(
    ("proposed", "expected"),
    [
        ([uid.JPEGLSLossless, uid.ExplicitVRLittleEndian], uid.JPEGLSLossless),
        ([uid.JPEGExtended12Bit, uid.ImplicitVRLittleEndian], uid.ImplicitVRLittleEndian),
        ([uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian], uid.ExplicitVRLittleEndian),
        ([uid.MPEG2MPML, uid.JPEG2000], uid.JPEG2000),
    ],
)
def test_negotiation_never_causes_lossy_compression(proposed, expected):
    assert select_transfer_syntax(proposed) == expected


def test_a_series_in_mixed_transfer_syntaxes_gives_the_exact_hu(tmp_path):
    hu = create_scan(5, 40, 40)
    images = create_images(hu)
    images[0].file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    images[1].file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    for image, syntax in zip(images[2:], [uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless], strict=True):
        image.compress(syntax)
    with open_node(tmp_path) as node:
        assert send_images(node, images) == [0] * 5
        drain_spool(node)
    (output,) = read_output(tmp_path)
    np.testing.assert_array_equal(stack_hu(output), hu + OFFSET_HU)


def test_the_file_and_its_directory_are_flushed_before_the_response(tmp_path, monkeypatch):
    flushed_inodes, fsync = [], os.fsync
    with open_node(tmp_path) as node, open_association(node.port) as association:
        monkeypatch.setattr(os, "fsync", lambda fd: (fsync(fd), flushed_inodes.append(os.fstat(fd).st_ino)))
        assert association.send_c_store(create_images(create_scan(1))[0]).Status == 0
        (path,) = list_spooled_files(tmp_path)
        assert {entry.stat().st_ino for entry in (path, *path.parents[:3])} <= set(flushed_inodes)
    assert stat.S_IMODE((tmp_path / ".spool").stat().st_mode) == 0o700


def test_unknown_callers_and_called_titles_are_rejected_permanently(tmp_path):
    callers = (Caller.parse("CT1@127.0.0.1"), Caller.parse("CT2@127.0.0.2"))
    with open_node(tmp_path, allowed_callers=callers) as node:
        for calling, called, expected in [
            ("CT1", "MONAICT", False),
            ("CT2", "MONAICT", (1, 1, 3)),
            ("CT3", "MONAICT", (1, 1, 3)),
            ("CT1", "OTHER", (1, 1, 7)),
        ]:
            with open_association(node.port, calling=calling, called=called) as association:
                assert get_rejection(association) == expected


def test_the_association_limit_is_transient_and_ignores_port_probes(tmp_path):
    with open_node(tmp_path, max_associations=1) as node:
        socket.create_connection((LOOPBACK, node.port)).close()
        with open_association(node.port) as first, open_association(node.port) as second:
            assert first.is_established and get_rejection(second) == (2, 3, 2)
        assert send_images(node, create_images(create_scan(1))) == [0]


def test_an_oversized_instance_is_refused_and_the_association_continues(tmp_path):
    images = [*create_images(create_scan(1, 1024, 1024), series="large"), *create_images(create_scan(1))]
    with open_node(tmp_path, max_instance_bytes=1_500_000) as node:
        assert send_images(node, images) == [0xA700, 0]
        assert len(list_spooled_files(tmp_path)) == 1 and not list(node.spool.scratch_directory.iterdir())


def test_an_oversized_pdu_closes_the_connection(tmp_path):
    with open_node(tmp_path) as node, socket.create_connection((LOOPBACK, node.port), timeout=20) as connection:
        connection.sendall(struct.pack(">BBL", 1, 0, 2**31))
        assert connection.recv(1) == b""


def test_a_full_spool_refuses_instances_until_it_drains(tmp_path):
    hu = create_scan(3, 100, 100)  # about 21 kB each
    images = create_images(hu)
    with open_node(tmp_path, max_spool_bytes=50_000) as node:
        assert send_images(node, images) == [0, 0, 0xA700]
        drain_spool(node)
        assert send_images(node, images[2:]) == [0]
        drain_spool(node)
    (output,) = read_output(tmp_path)
    np.testing.assert_array_equal(stack_hu(output), hu + OFFSET_HU)


def test_a_dataset_that_ends_in_its_header_is_not_acknowledged(tmp_path):
    with open_node(tmp_path) as node:
        assert send_images(node, create_images(create_scan(1), PixelData=..., Rows=...)) == [0xC000]
    assert not list_spooled_files(tmp_path)


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
def test_header_values_reach_neither_paths_nor_logs(tmp_path, capsys):
    uids = dict.fromkeys(["SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"], "../../../outside")
    with open_node(tmp_path / "out") as node:
        assert send_images(node, create_images(create_scan(2), **uids)) == [0, 0]
        paths = list(tmp_path.rglob("*"))
        drain_spool(node)
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]
    assert len(read_output(tmp_path / "out")[0]) == 2  # although both images have one SOPInstanceUID
    text = capsys.readouterr().err + str([*paths, *tmp_path.rglob("*")])
    assert "Wrote" in text and not re.search("outside|Doe|Jane|P4711|19551105|ACC90210", text)


def test_a_localizer_is_kept_and_reported_without_failing_its_series(tmp_path, capsys):
    images = create_images(create_scan(3))
    images[0].ImageType = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    with open_node(tmp_path) as node:
        assert send_images(node, images) == [0] * 3
        drain_spool(node)
    (kept_path,) = list_spooled_files(tmp_path)
    assert pydicom.dcmread(kept_path).PixelData == images[0].PixelData and len(read_output(tmp_path)[0]) == 2
    assert f"is a localizer (topogram), not a CT slice. It is kept in {kept_path.parent}" in capsys.readouterr().err


def test_a_port_or_an_output_directory_in_use_is_reported(tmp_path):
    with open_node(tmp_path / "a") as node:
        with pytest.raises(MonaictError, match="Another node"), open_node(tmp_path / "a"):
            pass
        with pytest.raises(MonaictError, match="Cannot listen"), open_node(tmp_path / "b", port=node.port):
            pass


def test_mutual_tls_works_in_both_directions_and_excludes_other_peers(tmp_path, program):
    for name in ("trusted", "untrusted"):
        options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -addext subjectAltName=IP:127.0.0.1"
        files = ["-keyout", tmp_path / f"{name}.key", "-out", tmp_path / f"{name}.pem"]
        command = [program("openssl"), "req", *options.split(), "-subj", f"/CN={name}", *files]
        subprocess.run(command, check=True, capture_output=True)

    def create_context(name, purpose=ssl.Purpose.SERVER_AUTH):
        context = ssl.create_default_context(purpose, cafile=tmp_path / "trusted.pem")
        context.verify_mode = ssl.CERT_REQUIRED
        if name:
            context.load_cert_chain(tmp_path / f"{name}.pem", tmp_path / f"{name}.key")
        return context

    certificate = tmp_path / "trusted.pem"
    tls = {"tls_certificate": certificate, "tls_key": tmp_path / "trusted.key", "tls_ca": certificate}
    with (
        Archive() as archive,
        open_node(tmp_path / "out", archive=archive, forward_tls=True, **tls) as node,
        socket.create_connection((LOOPBACK, node.port)),  # a silent peer must not block the listener
    ):
        for context in (None, create_context(None), create_context("untrusted")):
            with open_association(node.port, tls_context=context) as association:
                assert not association.is_established
        assert send_images(node, create_images(create_scan(2)), tls_context=create_context("trusted")) == [0, 0]
        with archive.start(create_context("untrusted", ssl.Purpose.CLIENT_AUTH)):
            wait_until(node.process_next_series)
            wait_until(lambda: "TLS handshake failed" in node.spool.list_series()[0].error_message)
        archive.start(create_context("trusted", ssl.Purpose.CLIENT_AUTH))
        drain_spool(node)
    assert len(archive.images) == 2
