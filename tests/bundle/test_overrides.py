import pytest
from hypothesis import given
from hypothesis import strategies as st
from monai.bundle import ConfigParser

from monaict.bundle.overrides import escape_config_value, parse_cli_flags, parse_override
from monaict.utils.errors import MonaictError

DEFAULTS = {
    "output_dir": "output",
    "device": {"_target_": "monaict.bundle.get_device"},
    "resume": False,
    "steps": 100,
    "rate": 0.1,
    "minutes": 4.0,
    "loss": "mse",
    "widths": [1, 2],
    "series": None,
    "net": {"_target_": "monaict.networks.RedCNN", "channels": "@steps"},
    "inferer": {"_target_": "SlidingWindowInferer"},
}
TYPES = {"minutes": "number", "series": "integers"}


def resolve_value(value):
    return ConfigParser({"a": value, "b": ["@a"], "steps": 5}).get_parsed_content("b")[0]


def parse_value(key, value):
    return resolve_value(parse_override(ConfigParser(DEFAULTS), key, value, TYPES))


@pytest.mark.parametrize(
    ("key", "raw_value", "expected"),
    [
        ("resume", "false", False),
        ("device", "cpu", "cpu"),
        ("resume", "No", False),
        ("resume", "TRUE", True),
        ("steps", "1e3", 1000),
        ("steps", "007", 7),
        ("rate", "1e-4", 1e-4),
        ("rate", "1", 1.0),
        ("minutes", "None", None),
        ("minutes", "null", None),
        ("output_dir", "2024_01", "2024_01"),
        ("output_dir", "1.10", "1.10"),
        ("output_dir", "scan #2, a@b (50%)", "scan #2, a@b (50%)"),
        ("output_dir", "@home", "@home"),
        ("loss", "none", "none"),
        ("widths", "3,4", [3, 4]),
        ("series", "3", [3]),
        ("series", "[3, 4]", [3, 4]),
        ("net#channels", "32", 32),
        ("net::last_relu", "false", False),
        ("inferer#overlap", "0.5", 0.5),
        ("rate", "$@steps * 2", 10),
    ],
)
def test_a_value_takes_the_type_of_its_setting(key, raw_value, expected):
    value = parse_value(key, raw_value)
    assert value == expected
    assert type(value) is type(expected)


def test_a_tilde_is_the_home_directory(monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    assert parse_value("output_dir", "~/a#b") == "/home/someone/a#b"


@pytest.mark.parametrize(
    ("key", "raw_value", "message"),
    [
        ("ouput_dir", "x", "did you mean 'output_dir'"),
        ("net#chanels", "3", "did you mean 'channels'"),
        ("device", "gpu", "cpu or a GPU"),
        ("resume", "flase", "true or false"),
        ("steps", "2.5", "an integer"),
        ("steps", True, "an integer"),
        ("steps", "None", "cannot be null"),
        ("rate", "0,5", "a number"),
        ("rate", "nan", "a number"),
        ("output_dir", True, "a path"),
        ("output_dir", "", "a path"),
        ("widths", "3", "a list"),
    ],
)
def test_a_wrong_override_is_refused_with_the_cause(key, raw_value, message):
    with pytest.raises(MonaictError, match=message):
        parse_value(key, raw_value)


@given(st.text("ab#@$%:'\"\\ é\n{}", max_size=12) | st.just("$import os"))
def test_any_text_survives_a_config(text):
    assert resolve_value(escape_config_value(text)) == text


def test_flags_are_read_as_fire_reads_them():
    arguments = ["run", "--output-dir", "1_0", "--a=b=c", "--resume", "--rate", "-1", "--last"]
    assert parse_cli_flags(arguments) == {"output_dir": "1_0", "a": "b=c", "resume": None, "rate": "-1", "last": None}


def test_a_repeated_flag_is_refused():
    with pytest.raises(MonaictError, match="'output_dir' is given more than once"):
        parse_cli_flags(["--output_dir", "a", "--output-dir=b"])
