"""In-process DICOM peers on loopback, and helpers that drive a node one step at a time."""

import socket
import time
from collections import defaultdict
from contextlib import contextmanager

import numpy as np
import pydicom
from pydicom import uid
from pynetdicom import AE, evt

from monaict.dicom_node.node import DicomNode
from monaict.dicom_node.receiver import STORAGE_CLASSES
from monaict.dicom_node.settings import Destination, NodeSettings
from monaict.dicom_node.transport import RequestorProvider
from tests.builders import create_offset_network
from tests.io.builders import create_ct_image

LOOPBACK = "127.0.0.1"
OFFSET_HU = 7


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition is false after {timeout_s} s."
        time.sleep(0.02)
    return result


def find_free_port():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def create_images(hu, **attributes):
    return [
        create_ct_image((image + 1024).astype("<i2"), 2.0 * index, index=index, **attributes)
        for index, image in enumerate(hu)
    ]


def stack_hu(images):
    images = sorted(images, key=lambda image: image.InstanceNumber)
    return np.stack([image.pixel_array * float(image.RescaleSlope) + float(image.RescaleIntercept) for image in images])


def read_output(directory):
    """Return the datasets of each output series, in order of series number."""
    return [
        [pydicom.dcmread(path) for path in sorted(series_directory.iterdir())]
        for series_directory in sorted(directory.glob("study-*/*"), key=lambda path: int(path.name.split("-")[1]))
    ]


def list_spooled_files(directory):
    return list((directory / ".spool").rglob("*.dcm"))


def open_node(directory, network=None, archive=None, **settings):
    destination = archive and Destination("ARCHIVE", LOOPBACK, archive.port)
    settings = {"port": 0, "idle_timeout_s": 0.01, "destination": destination, **settings}
    return DicomNode(directory, NodeSettings(**settings), network or create_offset_network(OFFSET_HU))


def process_until(node, condition):
    def run_step():
        node.process_next_series()
        return condition()

    wait_until(run_step)


def drain_spool(node):
    process_until(node, lambda: not node.spool.list_series())


def advance_time(node, seconds):
    with node.spool.lock:
        for series in node.spool.list_series():
            series.arrival_time -= seconds


@contextmanager
def open_association(port, contexts=None, *, calling="SCANNER", called="MONAICT", tls_context=None):
    entity = AE(calling)
    for sop_class, syntax in contexts or [(uid.CTImageStorage, uid.ExplicitVRLittleEndian)]:
        entity.add_requested_context(sop_class, syntax)
    association = entity.associate(
        LOOPBACK, port, ae_title=called, bind_address=(LOOPBACK, 0), tls_args=tls_context and (tls_context, LOOPBACK)
    )
    association.dimse = RequestorProvider(association)
    try:
        yield association
    finally:
        association.release()


def send_images(node, images, **options):
    """Return the status of each C-STORE."""
    contexts = {(image.SOPClassUID, image.file_meta.TransferSyntaxUID) for image in images}
    with open_association(node.port, contexts, **options) as association:
        return [association.send_c_store(image).Status for image in images]


class Archive:
    """A Storage SCP that records every instance that it accepts. It refuses those past `capacity`."""

    def __init__(self, syntax=uid.ExplicitVRLittleEndian):
        self.port, self.images, self.capacity, self.refusal_count = find_free_port(), [], None, 0
        self._entity = AE("ARCHIVE")
        for sop_class in STORAGE_CLASSES:
            self._entity.add_supported_context(sop_class, syntax)

    def start(self, tls_context=None):
        handlers = [(evt.EVT_C_STORE, self._store_instance)]
        self._entity.start_server((LOOPBACK, self.port), block=False, evt_handlers=handlers, ssl_context=tls_context)
        return self

    def list_series(self):
        series = defaultdict(list)
        for image in self.images:
            series[image.SeriesInstanceUID].append(image)
        return list(series.values())

    def _store_instance(self, event):
        if self.capacity is not None and len(self.images) >= self.capacity:
            self.refusal_count += 1
            return 0xA700
        image = event.dataset
        image.file_meta = event.file_meta
        self.images.append(image)
        return 0

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        self._entity.shutdown()
