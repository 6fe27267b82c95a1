import socket

import pytest

from monaict.cli import app
from monaict.utils.errors import MonaictError


def test_a_host_other_than_loopback_is_refused_before_any_socket_or_file_exists(tmp_path, monkeypatch):
    for name in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("The command used the network."))
    with pytest.raises(MonaictError, match="allow option"):
        app(["serve", str(tmp_path / "out"), "--host", "0.0.0.0"], standalone_mode=False)
    assert not list(tmp_path.iterdir())
