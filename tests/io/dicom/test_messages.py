"""pydicom's messages are suppressed inside monaict's calls, and nowhere else."""

import logging
import traceback
import warnings

import pydicom
import pytest

from monaict.io import find_series
from monaict.io.dicom import writer
from monaict.io.dicom.messages import suppress_pydicom_messages
from monaict.utils.errors import MonaictError
from tests.io.builders import find_only_series, rewrite_series, write_dicom

SECRET = "Quillfeath"


def write_invalid_headers(directory):
    """pydicom quotes both the unknown character set and the invalid UIDs."""
    for path in write_dicom(directory / "ct").iterdir():
        content = path.read_bytes().replace(b"ISO_IR 192", SECRET.encode())
        path.write_bytes(content.replace(b"1.2.826.0.", SECRET.encode()))
    return directory


def test_no_header_value_is_reported_but_the_callers_own_pydicom_use_still_warns(tmp_path, caplog, capfd):
    write_invalid_headers(tmp_path / "in")
    with caplog.at_level(logging.DEBUG), warnings.catch_warnings(record=True, action="always") as records:
        filters = list(warnings.filters)
        series = find_only_series(tmp_path / "in")
        rewrite_series(series, tmp_path / "out")
        assert not [record for record in records if SECRET in str(record.message)]
        assert SECRET not in caplog.text + capfd.readouterr().err
        assert warnings.filters == filters
        assert SECRET in pydicom.dcmread(series.files[0]).SeriesInstanceUID
        assert SECRET in caplog.text and any(SECRET in str(record.message) for record in records)


def test_overlapping_blocks_suppress_until_the_last_one_ends(caplog):
    logger = logging.getLogger("pydicom.pixels.utils")
    first, second = suppress_pydicom_messages(), suppress_pydicom_messages()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    logger.warning("suppressed")
    second.__exit__(None, None, None)
    logger.warning("reported")
    assert caplog.messages == ["reported"]


def test_a_traceback_quotes_no_header_value(tmp_path, monkeypatch):
    def raise_encoding_error(*arguments):
        raise OSError(f"cannot encode {SECRET}")  # pydicom reports a struct.error as an OSError without errno

    monkeypatch.setattr(writer, "save_dataset", raise_encoding_error)
    with pytest.raises(MonaictError, match="damaged") as exception_info:
        rewrite_series(find_series(write_dicom(tmp_path / "in")).series[0], tmp_path / "out")
    assert SECRET not in "".join(traceback.format_exception(exception_info.value))
