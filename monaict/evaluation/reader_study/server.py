"""The scoring page's HTTP server. Responses identify an image by its index in a reader's order, and by nothing else."""

import json
import logging
import re
import socketserver
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from monaict.evaluation.reader_study.images import open_volume
from monaict.evaluation.reader_study.scores import ScoreStore
from monaict.evaluation.reader_study.study import StudyCase, load_study
from monaict.utils.errors import MonaictError

logger = logging.getLogger(__name__)

LOOPBACK_ADDRESS = "127.0.0.1"
# Any port is accepted, for SSH tunnels. DNS rebinding needs another host name.
_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]{1,5})?")
# The study's ID is in the path, so that a page left open cannot score another study that is later served on its port.
_API_PATTERN = re.compile(r"/api/(?P<study_id>\w+)/readers/(?P<reader_index>[0-9]{1,9})(?P<resource>/.*)?")
_SLICE_PATTERN = re.compile(r"/trials/([0-9]{1,9})/(blinded|reference)/([0-9]{1,9})")
_MAX_BODY_BYTES = 1024
_STATIC_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/viewer.js": ("viewer.js", "text/javascript"),
}
_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

type Response = tuple[bytes, str]  # the body and its media type


class RequestError(Exception):
    def __init__(self, status: HTTPStatus, message: str = "") -> None:
        super().__init__(message or status.phrase)
        self.status = status


class StudyServer(socketserver.ThreadingTCPServer):
    """Listens on loopback once constructed; `port=0` selects a free port. `HTTPServer` would query DNS."""

    allow_reuse_address = sys.platform != "win32"  # on Windows, it would let two servers share the port
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, study_directory: Path, port: int) -> None:
        self.study_directory, self.study = study_directory, load_study(study_directory)
        self.store = ScoreStore(study_directory, self.study)
        self.store.read_scores()
        source_count = len(self.study.methods) + self.study.has_reference
        for case_index, source_index in np.ndindex(len(self.study.cases), source_count):
            open_volume(study_directory, self.study, case_index, source_index)
        try:
            super().__init__((LOOPBACK_ADDRESS, port), _RequestHandler)
        except (OSError, OverflowError) as error:
            raise MonaictError(f"Cannot listen on port {port} ({error}); choose another port.") from error

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK_ADDRESS}:{self.server_address[1]}/"

    def describe_study(self) -> dict[str, Any]:
        study = self.study
        return {
            "id": study.study_id,
            "readers": study.readers,
            "scales": study.scales,
            "grades": study.grades,
            "hasReference": study.has_reference,
        }

    def describe_trials(self, reader_index: int) -> list[dict[str, Any]]:
        """Return the geometry and the current scores of each of a reader's trials."""
        study = self.study
        geometries = [_describe_geometry(case) for case in study.cases]
        trials = [
            {**geometries[trial.case_index], "scores": [None] * len(study.scales)}
            for trial in study.orders[reader_index]
        ]
        for record in self.store.read_scores():
            if record.reader_index == reader_index:
                trials[record.trial_index]["scores"][record.scale_index] = record.score
        return trials

    def read_slice(self, reader_index: int, trial_index: int, role: str, slice_index: int) -> bytes:
        """Return little-endian int16 HU. They are not compressed, since the size would rank the methods by noise."""
        study = self.study
        if trial_index >= study.trial_count or (role == "reference" and not study.has_reference):
            raise RequestError(HTTPStatus.NOT_FOUND)
        case_index, method_index = study.orders[reader_index][trial_index]
        if slice_index >= study.cases[case_index].shape[0]:
            raise RequestError(HTTPStatus.NOT_FOUND)
        source_index = study.reference_index if role == "reference" else method_index
        return open_volume(self.study_directory, study, case_index, source_index)[slice_index].tobytes()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # browsers cancel requests routinely
            logger.error("A request failed: %r", sys.exception())


class _RequestHandler(BaseHTTPRequestHandler):
    server: StudyServer
    timeout = 60

    def do_GET(self) -> None:
        try:
            status, (body, media_type) = HTTPStatus.OK, self._route_request()
        except RequestError as error:
            status, body, media_type = error.status, str(error).encode(), "text/plain"
        except MonaictError as error:
            logger.error("%s", error)  # the message can contain a source index, so it stays out of the response
            status, body, media_type = HTTPStatus.INTERNAL_SERVER_ERROR, b"See the server's log.", "text/plain"
        self.send_response(status)
        for name, value in {**_RESPONSE_HEADERS, "Content-Type": media_type, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        logger.debug(format, *args)

    def _route_request(self) -> Response:
        request_body = self._read_body()
        self._validate_origin()
        server, path = self.server, self.path.partition("?")[0]
        if self.command == "GET" and path in _STATIC_FILES:
            file_name, media_type = _STATIC_FILES[path]
            return resources.files(__package__).joinpath(file_name).read_bytes(), f"{media_type}; charset=utf-8"
        if self.command == "GET" and path == "/api/study":
            return _encode_json(server.describe_study())
        if not (match := _API_PATTERN.fullmatch(path)):
            raise RequestError(HTTPStatus.NOT_FOUND)
        if match["study_id"] != server.study.study_id:
            raise RequestError(HTTPStatus.CONFLICT, "The server now runs another study.")
        if (reader_index := int(match["reader_index"])) >= len(server.study.readers):
            raise RequestError(HTTPStatus.NOT_FOUND)
        if (self.command, match["resource"]) == ("POST", "/scores"):
            return self._store_score(reader_index, request_body)
        if (self.command, match["resource"]) == ("GET", "/trials"):
            return _encode_json(server.describe_trials(reader_index))
        if self.command == "GET" and (match := _SLICE_PATTERN.fullmatch(match["resource"] or "")):
            return server.read_slice(reader_index, int(match[1]), match[2], int(match[3])), "application/octet-stream"
        raise RequestError(HTTPStatus.NOT_FOUND)

    def _read_body(self) -> bytes:
        length = self.headers.get("Content-Length", "0")
        if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > _MAX_BODY_BYTES:
            raise RequestError(HTTPStatus.BAD_REQUEST, f"Content-Length must be at most {_MAX_BODY_BYTES}.")
        return self.rfile.read(int(length))

    def _validate_origin(self) -> None:
        """Browsers send Origin with every POST. A GET for an image or a script has only Sec-Fetch-Site."""
        host = self.headers.get("Host", "")
        valid_origins = [f"http://{host}"] if self.command == "POST" else [f"http://{host}", None]
        if (
            not _HOST_PATTERN.fullmatch(host)
            or self.headers.get("Origin") not in valid_origins
            or self.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        ):
            raise RequestError(HTTPStatus.FORBIDDEN, f"Other origins are rejected. Enter {self.server.url} directly.")

    def _store_score(self, reader_index: int, request_body: bytes) -> Response:
        try:
            fields = json.loads(request_body)
            self.server.store.add_score(reader_index, fields["trialIndex"], fields["scaleIndex"], fields["score"])
        except (ValueError, KeyError, TypeError) as error:
            raise RequestError(HTTPStatus.BAD_REQUEST, f"Invalid score: {error}") from error
        return _encode_json({"stored": True})


def _encode_json(value: Any) -> Response:
    return json.dumps(value).encode(), "application/json"


def _describe_geometry(case: StudyCase) -> dict[str, Any]:
    down, right = np.array(case.directions)
    return {
        "shape": case.shape,
        "pixelSpacingMm": case.pixel_spacing_mm,
        "sliceThicknessMm": case.slice_thickness_mm,
        "topLabel": _get_direction_label(-down),
        "leftLabel": _get_direction_label(-right),
    }


def _get_direction_label(direction: np.ndarray) -> str:
    """Return the anatomical letter for an LPS vector."""
    axis = int(np.abs(direction).argmax())
    return ("LPH" if direction[axis] > 0 else "RAF")[axis]
