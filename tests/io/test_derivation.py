"""The derivation record that output carries."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monaict.io import Derivation, DerivationRecord
from monaict.io.derivation import parse_derivation_record
from tests.io.builders import find_only_series, rewrite_series, write_dicom

WEIGHTS_HASH = "0123456789abcdef"
HALF_STRENGTH = Derivation("redcnn, strength 0.5", {"strength": 0.5, "weights": WEIGHTS_HASH})


def test_the_output_id_has_the_value_that_earlier_output_stores():
    expected = "e1232e4bcae6b4ba125b869bb3154913bee978b4727081c05425503419107077"  # from release 0.2.0
    assert HALF_STRENGTH.compute_output_id("abc") == expected


def test_dicom_output_reports_its_model_strength_and_weights(tmp_path):
    output = rewrite_series(find_only_series(write_dicom(tmp_path / "in")), tmp_path / "out", derivation=HALF_STRENGTH)
    assert output.derivation == DerivationRecord("denoised", "redcnn", 0.5, WEIGHTS_HASH)


@given(
    model_name=st.sampled_from(["redcnn-lite", "custom pkaid_net"]),
    strength=st.sampled_from([1.0, 0.0, 0.25, 1e-05]),
    label=st.sampled_from(["", ", texture preserved", ", single slice"]),
)
def test_a_truncated_record_gives_no_wrong_value(model_name, strength, label):
    description = model_name + (f", strength {strength:g}" if strength != 1 else "") + label
    record = Derivation(description, {"strength": strength, "weights": WEIGHTS_HASH}).record
    assert parse_derivation_record(record) == ("denoised", model_name, strength, WEIGHTS_HASH)
    for length in range(len("monaict denoised:"), len(record)):
        parsed = parse_derivation_record(record[:length])
        assert parsed.model_name in ("", model_name) and parsed.strength in (None, strength)
        assert WEIGHTS_HASH.startswith(parsed.weights_hash)


@pytest.mark.parametrize(("text", "expected"), [("MPR", None), ("monaict truth: 50 keV {}", DerivationRecord("truth"))])
def test_other_descriptions_name_no_model(text, expected):
    assert parse_derivation_record(text) == expected
