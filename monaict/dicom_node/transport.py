"""Extensions of pynetdicom's transport, which by default has no bound on a peer's memory use or on a stalled socket."""

import errno
import logging
import os
import socket
import socketserver
import ssl
import tempfile
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import IO, Any

from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.dsutils import create_file_meta, encode_file_meta
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.transport import ThreadedAssociationServer

from monaict import __version__
from monaict.io.dicom.codes import derive_uid

logger = logging.getLogger(__name__)

_MAX_PDU_BYTES = 2**20
_PDU_TOLERANCE_FACTOR = 16  # some senders ignore the negotiated maximum
_CONNECTION_TIMEOUT_S = 30
_NETWORK_TIMEOUT_S = 120
_RESPONSE_TIMEOUT_S = 600  # includes the transmission of the request


def create_application_entity(ae_title: str) -> AE:
    entity = AE(ae_title)
    entity.implementation_class_uid = derive_uid("monaict", "dicom_node")
    entity.implementation_version_name = f"MONAICT_{__version__}"[:16]
    entity.maximum_pdu_size = _MAX_PDU_BYTES
    entity.connection_timeout = entity.acse_timeout = _CONNECTION_TIMEOUT_S
    entity.network_timeout, entity.dimse_timeout = _NETWORK_TIMEOUT_S, _RESPONSE_TIMEOUT_S
    return entity


def configure_connection(event: evt.Event) -> None:
    """Handle EVT_CONN_OPEN: set a timeout, disable Nagle's algorithm, and bound the size of a PDU."""
    transport: Any = event.assoc.dul.socket
    connection = transport.socket
    connection.settimeout(_NETWORK_TIMEOUT_S)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def receive_bytes(byte_count: int) -> bytearray:
        if byte_count > _PDU_TOLERANCE_FACTOR * _MAX_PDU_BYTES:
            raise OSError(errno.EMSGSIZE, "The PDU exceeds the maximum length")
        data = bytearray()
        while len(data) < byte_count and (chunk := connection.recv(byte_count - len(data))):
            data += chunk
        return data

    transport.recv = receive_bytes


class NodeServer(ThreadedAssociationServer):
    """Runs the TLS handshake in the connection's thread, so that a silent peer does not block the listener."""

    daemon_threads = True
    request_queue_size = 128

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = socketserver.TCPServer.get_request(self)
        connection.settimeout(_CONNECTION_TIMEOUT_S)
        if self.ssl_context:
            connection = self.ssl_context.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        return connection, address

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            if isinstance(request, ssl.SSLSocket):
                request.do_handshake()
        except OSError as error:
            logger.warning("The TLS handshake with %s failed (%s).", client_address[0], error)
            request.close()
            return
        super().finish_request(request, client_address)

    def service_actions(self) -> None:
        """The base class forces periodic full garbage collections, which stall every thread."""

    def shutdown(self) -> None:
        """The base class also unregisters the server from its AE, which `make_server` did not register it with."""
        socketserver.TCPServer.shutdown(self)


class IncomingFile(BytesIO):
    """Writes a dataset to a file as its fragments arrive. pynetdicom requires the type, but the buffer stays empty.

    After an error the remaining fragments are discarded, so that the sender still gets a response.
    """

    def __init__(self, directory: Path, max_bytes: int, encode_prefix: Callable[[], bytes]) -> None:
        self._directory, self._remaining_bytes, self._encode_prefix = directory, max_bytes, encode_prefix
        self._file: IO[bytes] | None = None
        self._error: Exception | None = None

    def write(self, data: Any) -> int:
        self._remaining_bytes -= len(data)
        if self._error is None:
            try:
                if self._remaining_bytes < 0:
                    raise OSError(errno.EFBIG, "The instance exceeds the size limit")
                if self._file is None:
                    self._file = tempfile.NamedTemporaryFile(dir=self._directory, delete=False)  # noqa: SIM115
                    self._file.write(self._encode_prefix())
                self._file.write(data)
            except Exception as error:
                self._error = error
                self._discard_file()
        return len(data)

    def flush_to_disk(self) -> Path:
        """Return the complete and flushed file, or raise the first error."""
        if self._error or self._file is None:
            raise self._error or ValueError("The request has no dataset.")
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()
        return Path(self._file.name)

    def close(self) -> None:
        """Delete the file, unless it has been moved."""
        self._discard_file()
        super().close()

    def _discard_file(self) -> None:
        if file := self._file:
            self._file = None
            with suppress(OSError):
                file.close()
            with suppress(OSError):
                Path(file.name).unlink()


class RequestorProvider(DIMSEServiceProvider):
    """Delivers messages only to the thread that waits for a response.

    An association's own thread also polls for messages. Under load it can miss pynetdicom's request to pause, and then
    takes and discards a C-STORE response, for which the sender waits until the timeout.
    """

    def get_msg(self, block: bool = False) -> Any:
        return super().get_msg(block) if block else (None, None)


class StreamingProvider(DIMSEServiceProvider):
    """Gives each received message an `IncomingFile` as its dataset."""

    def __init__(self, association: Association, directory: Path, max_bytes: int) -> None:
        super().__init__(association)
        self._directory, self._max_bytes = directory, max_bytes

    def receive_primitive(self, primitive: P_DATA) -> None:
        if self.message is None:
            self.message = DIMSEMessage()
            self.message.data_set = IncomingFile(self._directory, self._max_bytes, self._encode_prefix)
        super().receive_primitive(primitive)

    def _encode_prefix(self) -> bytes:
        """Return the preamble and the file meta group of the current message."""
        assert self.message
        contexts = {context.context_id: context for context in self.assoc.accepted_contexts}
        file_meta = create_file_meta(
            sop_class_uid=self.message.command_set.AffectedSOPClassUID,
            sop_instance_uid=self.message.command_set.AffectedSOPInstanceUID,
            transfer_syntax=contexts[self.message.context_id].transfer_syntax[0],
        )
        return bytes(128) + b"DICM" + encode_file_meta(file_meta)
