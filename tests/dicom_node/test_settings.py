"""These tests construct settings only, and open no socket."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monaict.dicom_node.settings import Caller, Destination, NodeSettings
from monaict.utils.errors import MonaictError


def test_the_default_address_is_loopback():
    assert (NodeSettings().host, NodeSettings().port) == ("127.0.0.1", 11112)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.10"])
def test_a_host_other_than_loopback_needs_allowed_callers(host):
    with pytest.raises(MonaictError, match="not a loopback address"):
        NodeSettings(host=host)
    assert NodeSettings(host=host, allowed_callers=(Caller.parse("CT1@192.0.2.5"),)).host == host


@pytest.mark.parametrize(
    "settings",
    [
        {"host": ""},
        {"host": "0"},
        {"port": 65536},
        {"ae_title": "A" * 17},
        {"ae_title": "A\\B"},
        {"ae_title": " "},
        {"idle_timeout_s": 0},
        {"settle_timeout_s": math.nan},
        {"forward_tls": True},
        {"tls_ca": "ca.pem"},
    ],
)
def test_an_invalid_setting_is_refused(settings):
    with pytest.raises(MonaictError):
        NodeSettings(**settings)


def test_a_caller_must_match_in_title_and_address():
    settings = NodeSettings(allowed_callers=tuple(map(Caller.parse, ["CT1@192.0.2.0/28", "CT2@2001:db8::2"])))
    assert settings.is_allowed("CT1", "192.0.2.15") and settings.is_allowed("CT1", "::ffff:192.0.2.1")
    assert settings.is_allowed("CT2", "2001:db8::2")
    assert not settings.is_allowed("CT1", "192.0.2.16") and not settings.is_allowed("CT2", "192.0.2.1")
    with pytest.raises(MonaictError, match="AE@ADDRESS"):
        Caller.parse("CT1")


@given(
    st.text("AZ09@:_-", min_size=1, max_size=16),
    st.ip_addresses().map(str) | st.just("pacs.example"),
    st.integers(1, 65535),
)
def test_a_destination_survives_formatting_and_parsing(ae_title, host, port):
    assert Destination.parse(str(Destination(ae_title, host, port))) == (ae_title, host, port)


@pytest.mark.parametrize("text", ["", "PACS", "PACS@host", "host:104", "PACS@host:0", "PACS@host:70000"])
def test_a_malformed_destination_is_refused(text):
    with pytest.raises(MonaictError, match="AE@HOST:PORT"):
        Destination.parse(text)
