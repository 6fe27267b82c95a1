"""Constructors for header values."""

from pydicom import Dataset
from pydicom.valuerep import format_number_as_ds

from monaict.utils.hashing import compute_digest


def create_dataset(**attributes: object) -> Dataset:
    dataset = Dataset()
    dataset.update(attributes)  # type: ignore[arg-type]
    return dataset


def create_code(value: str, scheme: str, meaning: str) -> Dataset:
    return create_dataset(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)


def derive_uid(*parts: object) -> str:
    """A deterministic UID under 2.25, the root that DICOM reserves for 128-bit numbers."""
    return f"2.25.{int(compute_digest(*parts)[:32], 16)}"


def format_decimal(number: float) -> str:
    """A Decimal String (DS) value, which has at most 16 characters."""
    return str(int(number)) if float(number).is_integer() else format_number_as_ds(float(number))
