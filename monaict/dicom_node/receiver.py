"""The Verification and Storage SCP."""

import logging
import sys
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from pydicom import Dataset, uid
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.presentation import build_context
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from monaict.dicom_node.instances import identify_instance
from monaict.dicom_node.settings import NodeSettings
from monaict.dicom_node.spool import Spool
from monaict.dicom_node.transport import (
    IncomingFile,
    NodeServer,
    StreamingProvider,
    configure_connection,
    create_application_entity,
)
from monaict.io.dicom.codes import create_dataset
from monaict.io.dicom.content import CAPTURE_CLASSES, CT_CLASSES
from monaict.io.dicom.pixels import TRANSFER_SYNTAXES
from monaict.utils.errors import MonaictError

logger = logging.getLogger(__name__)

# Scanners send the dose report with the study, and fail the whole job if it is refused.
STORAGE_CLASSES = (*CT_CLASSES, *CAPTURE_CLASSES, uid.XRayRadiationDoseSRStorage)
_LOSSLESS_SYNTAXES = {
    *uid.UncompressedTransferSyntaxes,
    uid.RLELossless,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
}
# C-STORE statuses (PS3.4 B.2.3).
SUCCESS, OUT_OF_RESOURCES, SOP_CLASS_MISMATCH, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xA900, 0xC000
# The result, source and reason of A-ASSOCIATE-RJ (PS3.8 9.3.4).
_CALLER_NOT_RECOGNIZED, _CALLED_NOT_RECOGNIZED, _LOCAL_LIMIT_EXCEEDED = (1, 1, 3), (1, 1, 7), (2, 3, 2)


def select_transfer_syntax(proposed_syntaxes: Sequence[uid.UID]) -> uid.UID:
    """Return the sender's first choice that is readable, preferring lossless syntaxes, and explicit VR to implicit."""
    readable_syntaxes = [syntax for syntax in proposed_syntaxes if syntax in TRANSFER_SYNTAXES]
    candidates = [syntax for syntax in readable_syntaxes if syntax in _LOSSLESS_SYNTAXES] or readable_syntaxes
    syntax = (candidates or proposed_syntaxes)[0]
    if syntax == uid.ImplicitVRLittleEndian and uid.ExplicitVRLittleEndian in candidates:
        return uid.ExplicitVRLittleEndian  # keeps the VRs of private attributes, such as a VMI's energy
    return syntax


class Receiver:
    """Binds its socket on construction, and accepts associations between `start` and `stop`."""

    def __init__(self, spool: Spool, settings: NodeSettings) -> None:
        self._spool, self._settings = spool, settings
        self._admitted: list[Association] = []
        self._admission_lock = threading.Lock()
        self._entity = create_application_entity(settings.ae_title)
        self._entity.maximum_associations = sys.maxsize  # pynetdicom would also count port probes and rejected callers
        contexts = [build_context(sop_class, list(TRANSFER_SYNTAXES)) for sop_class in STORAGE_CLASSES]
        handlers: list = [
            (evt.EVT_CONN_OPEN, self._open_connection),
            (evt.EVT_CONN_CLOSE, self._close_connection),
            (evt.EVT_REQUESTED, self._screen_association),
            (evt.EVT_C_STORE, self._store_instance),
        ]
        try:
            self._server = self._entity.make_server(
                (settings.host, settings.port),
                contexts=[build_context(Verification), *contexts],
                ssl_context=settings.create_server_context(),
                evt_handlers=handlers,
                server_class=NodeServer,
            )
        except OSError as error:
            raise MonaictError(
                f"Cannot listen on {settings.host} port {settings.port} ({error.strerror}); choose another address."
            ) from error
        self.port: int = self._server.server_address[1]
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.1,), name="listener", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        if self._thread.is_alive():
            self._server.shutdown()
        self._server.server_close()
        for association in self._entity.active_associations:
            if association.is_established:
                association.abort()
            else:
                association.dul.kill_dul()

    def _open_connection(self, event: evt.Event) -> None:
        event.assoc.dimse = StreamingProvider(
            event.assoc, self._spool.scratch_directory, self._settings.max_instance_bytes
        )
        configure_connection(event)

    def _close_connection(self, event: evt.Event) -> None:
        if (message := event.assoc.dimse.message) and message.data_set:
            message.data_set.close()

    def _screen_association(self, event: evt.Event) -> None:
        association, rejection = event.assoc, _CALLER_NOT_RECOGNIZED
        request, address = association.requestor.primitive, association.requestor.address
        try:  # pynetdicom suppresses this handler's exceptions, and would then accept the association
            assert request
            caller = f"{request.calling_ae_title}@{address}"
            with self._admission_lock:
                self._admitted = [other for other in self._admitted if _is_open(other)]
                if not self._settings.is_allowed(request.calling_ae_title.strip(), address):
                    logger.warning("Rejected %s: it is not an allowed caller.", caller)
                elif request.called_ae_title.strip() != self._settings.ae_title.strip():
                    rejection = _CALLED_NOT_RECOGNIZED
                    logger.warning("Rejected %s: it called %s, not this AE title.", caller, request.called_ae_title)
                elif len(self._admitted) >= self._settings.max_associations:
                    rejection = _LOCAL_LIMIT_EXCEEDED
                    logger.warning("Rejected %s: %d associations are open.", caller, len(self._admitted))
                else:
                    for context in request.presentation_context_definition_list:
                        context.transfer_syntax = [select_transfer_syntax(context.transfer_syntax)]
                    self._admitted.append(association)
        finally:
            if association not in self._admitted:
                association.acse.send_reject(*rejection)
                association.kill()

    def _store_instance(self, event: evt.Event) -> Dataset:
        incoming_file = getattr(event.request, "DataSet", None)
        try:
            assert isinstance(incoming_file, IncomingFile)
            with incoming_file:
                path = incoming_file.flush_to_disk()
                instance = identify_instance(path)
                if instance.sop_class != event.context.abstract_syntax:
                    return _refuse_instance(event, SOP_CLASS_MISMATCH, "The dataset has another SOP class")
                if instance.category == "denoised":
                    _log_discarded_series(instance.series_path)
                else:
                    self._spool.add_instance(path, instance)
        except Exception as error:  # only an OSError's message is used, since pydicom's quote the header
            if isinstance(error, OSError) and error.strerror:
                return _refuse_instance(event, OUT_OF_RESOURCES, error.strerror)
            return _refuse_instance(event, CANNOT_UNDERSTAND, "The dataset is truncated or damaged")
        return create_dataset(Status=SUCCESS)


def _is_open(association: Association) -> bool:
    return association.is_alive() and not (association.is_released or association.is_aborted or association.is_rejected)


def _refuse_instance(event: evt.Event, status: int, reason: str) -> Dataset:
    requestor = event.assoc.requestor
    logger.warning(
        "Refused an instance from %s@%s (0x%04X): %s.", requestor.ae_title, requestor.address, status, reason
    )
    return create_dataset(Status=status, ErrorComment=reason[:64])


@lru_cache(maxsize=256)
def _log_discarded_series(series_path: Path) -> None:
    """The cache limits this to one record for each series."""
    logger.warning("Discarded %s: monaict has already denoised it. Check the sender's routing rules.", series_path)
