"""The Storage SCU, which sends final results to the destination."""

import logging
import threading
from contextlib import suppress
from pathlib import Path

from pydicom import uid
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.presentation import build_context
from pynetdicom.status import code_to_category

from monaict.dicom_node.results import OutputInstance, read_outputs
from monaict.dicom_node.scheduler import POLL_INTERVAL_S, Scheduler
from monaict.dicom_node.settings import Destination
from monaict.dicom_node.spool import SpooledSeries, Stage
from monaict.dicom_node.transport import RequestorProvider, configure_connection, create_application_entity
from monaict.io.dicom.messages import suppress_pydicom_messages
from monaict.utils.errors import MonaictError
from monaict.utils.hashing import compute_digest

logger = logging.getLogger(__name__)

_PROPOSED_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian)
_DUPLICATE_INSTANCE = 0x0111  # the destination stored it in an attempt whose response was lost
_STOP_TIMEOUT_S = 5


class Forwarder:
    """Sends one series at a time, in its own thread. A failure delays only that series."""

    def __init__(self, scheduler: Scheduler, destination: Destination) -> None:
        self._scheduler, self._spool, self._destination = scheduler, scheduler.spool, destination
        self._entity = create_application_entity(scheduler.settings.ae_title)
        self._tls_context = scheduler.settings.create_client_context()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="forwarder", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop_event.set()
        if self._thread.is_alive():
            self._thread.join(_STOP_TIMEOUT_S)
        self._entity.shutdown()

    def _run_loop(self) -> None:
        while not self._stop_event.is_set():
            if not (series := self._scheduler.acquire_for_forwarding()):
                self._stop_event.wait(POLL_INTERVAL_S)
                continue
            try:
                with suppress_pydicom_messages():
                    self._forward_series(series)
            except Exception as error:  # another library's message may quote a header
                cause = error if isinstance(error, MonaictError) else getattr(error, "strerror", None)
                message = f"{series.path} was not forwarded to {self._destination}: {cause or type(error).__name__}."
                self._scheduler.schedule_retry(series, message)
            finally:
                with self._spool.lock:
                    series.is_being_sent = False

    def _forward_series(self, series: SpooledSeries) -> None:
        directory = self._spool.output_directory / series.output_path
        if not (instances := read_outputs([directory])):
            logger.warning("%s was removed before it was forwarded, and will be denoised again.", directory)
            self._spool.set_stage(series, Stage.PENDING)
            return
        ledger_path = self._spool.get_ledger_path(series.output_path)
        sent_entries = set(ledger_path.read_text(errors="replace").split()) if ledger_path.exists() else set()
        unsent = [instance for instance in instances.values() if self._compute_entry(instance) not in sent_entries]
        if unsent:
            association = self._open_association({instance.sop_class for instance in unsent})
            try:
                self._spool.set_stage(series, Stage.FORWARDING)
                for instance in unsent:
                    if self._stop_event.is_set():
                        return
                    _send_instance(association, instance.path)
                    # A lost entry only causes a repeated C-STORE, whereas forwarding is what frees a full disk.
                    with suppress(OSError):
                        ledger_path.parent.mkdir(exist_ok=True)
                        with ledger_path.open("a") as ledger:
                            ledger.write(f"{self._compute_entry(instance)}\n")
            finally:
                association.release()
            logger.info("Forwarded %d instances of %s to %s", len(unsent), directory, self._destination)
        self._spool.set_stage(series, Stage.FORWARDED)

    def _compute_entry(self, instance: OutputInstance) -> str:
        return compute_digest(str(self._destination), instance.sop_uid)[:16]

    def _open_association(self, sop_classes: set[str]) -> Association:
        """Return an association that accepts all of `sop_classes`."""
        ae_title, host, port = self._destination
        association = self._entity.associate(
            host,
            port,
            contexts=[build_context(name, syntax) for name in sorted(sop_classes) for syntax in _PROPOSED_SYNTAXES],
            ae_title=ae_title,
            tls_args=(self._tls_context, host) if self._tls_context else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, _open_connection)],
        )
        if association.is_rejected:
            raise MonaictError("it rejected the association; check its AE title and its list of callers")
        if not association.is_established and not association.rejected_contexts:
            raise MonaictError("it cannot be reached" + ", or the TLS handshake failed" * bool(self._tls_context))
        if refused_classes := sop_classes - {context.abstract_syntax for context in association.accepted_contexts}:
            association.release()
            raise MonaictError(f"it does not accept {uid.UID(min(refused_classes)).name} in a little-endian syntax")
        return association


def _open_connection(event: evt.Event) -> None:
    event.assoc.dimse = RequestorProvider(event.assoc)
    configure_connection(event)


def _send_instance(association: Association, path: Path) -> None:
    """pynetdicom converts the file to an accepted syntax."""
    status = association.send_c_store(path).get("Status") if association.is_established else None
    if status is None:
        raise MonaictError("the connection was lost")
    if status != _DUPLICATE_INSTANCE and code_to_category(status) not in ("Success", "Warning"):
        raise MonaictError(f"it responded with status 0x{status:04X}")
