import http.client
import json
from contextlib import closing

import pytest

from monaict.evaluation.reader_study.images import get_image_path, open_volume
from monaict.evaluation.reader_study.server import StudyServer
from monaict.utils.errors import MonaictError
from tests.evaluation.reader_study.builders import run_server

SCORE = {"trialIndex": 5, "scaleIndex": 4, "score": 3}


@pytest.fixture
def server(study_directory):
    with run_server(study_directory) as server:
        yield server


def send_request(server, path, body=None, **headers):
    """A relative `path` is below the study's readers. A header passed as None is omitted."""
    path = path if path.startswith("/") else f"/api/{server.study.study_id}/readers/{path}"
    headers = {"Origin": None if body is None else server.url.rstrip("/")} | headers
    with closing(http.client.HTTPConnection(*server.server_address, timeout=60)) as connection:
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, path, content, {name: value for name, value in headers.items() if value})
        response = connection.getresponse()
        return response.status, response.read(), dict(response.getheaders())


def test_the_server_listens_on_loopback_and_reports_a_port_in_use(server):
    address, port = server.socket.getsockname()
    assert address == "127.0.0.1"
    with pytest.raises(MonaictError, match=f"Cannot listen on port {port}"):
        StudyServer(server.study_directory, port)


def test_only_the_pixels_of_a_response_depend_on_the_method(server):
    response_headers = []
    for index, trial in enumerate(server.study.orders[1]):
        _, body, headers = send_request(server, f"1/trials/{index}/blinded/3")
        assert body == open_volume(server.study_directory, server.study, *trial)[3].tobytes()
        response_headers.append(headers | {"Date": None})
    trials = json.loads(send_request(server, "1/trials")[1])
    assert response_headers == [response_headers[0]] * 6 and trials == [trials[0]] * 6
    assert (trials[0]["topLabel"], trials[0]["leftLabel"]) == ("A", "R")


def test_an_acknowledged_score_is_stored_for_its_reader_only(server):
    assert send_request(server, "1/scores", SCORE)[0] == 200
    assert [record[:4] for record in server.store.read_scores()] == [(1, 5, 4, 3)]
    assert [json.loads(send_request(server, f"{index}/trials")[1])[5]["scores"][4] for index in (0, 1)] == [None, 3]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.invalid", "Origin": "http://other.invalid"},
        {"Host": "localhost.other.invalid", "Origin": None},
        {"Origin": "http://other.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_hosts_and_origins_can_neither_read_nor_score(server, headers):
    assert send_request(server, "0/trials/0/blinded/0", **headers)[0] == 403
    assert send_request(server, "0/scores", SCORE, **headers)[0] == 403
    assert not server.store.read_scores()


def test_a_score_needs_an_origin_and_a_tunnel_may_change_the_port(server):
    assert send_request(server, "0/scores", SCORE, Origin=None)[0] == 403
    assert send_request(server, "0/scores", SCORE, Host="localhost:9000", Origin="http://localhost:9000")[0] == 200


def test_invalid_requests_change_nothing_and_the_key_is_not_served(server):
    changes = [{"score": 0}, {"score": 6}, {"score": True}, {"score": 2.5}, {"trialIndex": -1}, {"scaleIndex": 5}]
    for body in [*(SCORE | change for change in changes), {}, [], "3"]:
        assert send_request(server, "0/scores", body)[0] == 400
    assert send_request(server, "/api/otherstudy/readers/0/scores", SCORE)[0] == 409
    assert not server.store.read_scores()
    for path in ("/study.json", "/../study.json", "2/trials", "0/trials/6/blinded/0", "0/trials/0/blinded/4", "0"):
        assert send_request(server, path)[0] == 404


def test_a_missing_image_names_no_source_to_the_reader_and_prevents_a_restart(server):
    get_image_path(server.study_directory, *server.study.orders[0][0]).unlink()
    assert send_request(server, "0/trials/0/blinded/0")[:2] == (500, b"See the server's log.")
    with pytest.raises(MonaictError, match="missing or damaged"):
        StudyServer(server.study_directory, 0)
