"""Digests and seeds of plain values.

Digests are stored in checkpoints, output names and derived UIDs, so the encoding (Python literal syntax) must not
change. Other objects are rejected, since their `repr` changes when a class or field is renamed.
"""

import hashlib
import numbers
from pathlib import PurePath


class Record:
    """A named group of fields. The caller spells out the names that are hashed, independently of any class."""

    def __init__(self, name: str, /, **fields: object) -> None:
        self.name, self.fields = name, fields


def compute_digest(*values: object) -> str:
    """Return the SHA-256 of None, booleans, numbers, strings, paths, ranges, and lists, tuples, dicts or records.

    Raises:
        TypeError: if a value has another type, such as a dataclass, a named tuple, a set or an array.
    """
    return hashlib.sha256(_encode_value(values).encode(errors="backslashreplace")).hexdigest()


def derive_seed(*values: object) -> int:
    """Return a 32-bit seed that is a function of `values`."""
    return int(compute_digest(*values)[:8], 16)


def _encode_value(value: object) -> str:
    if value is None or isinstance(value, bool | range | PurePath):
        return repr(value)
    if isinstance(value, str):
        return str.__repr__(value)
    if isinstance(value, numbers.Real):  # Includes NumPy's and pydicom's numbers, which hash as Python's do.
        return repr(int(value) if isinstance(value, numbers.Integral) else float(value))
    if type(value) is list:
        return f"[{', '.join(map(_encode_value, value))}]"
    if type(value) is tuple:
        return f"({', '.join(map(_encode_value, value))}{',' * (len(value) == 1)})"
    if type(value) is dict:
        return "{" + ", ".join(f"{_encode_value(key)}: {_encode_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Record):
        return f"{value.name}({', '.join(f'{name}={_encode_value(item)}' for name, item in value.fields.items())})"
    raise TypeError(f"Cannot hash a {type(value).__name__}; convert it to plain values.")
