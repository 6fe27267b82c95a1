"""Keep the patient details of a header out of keys and output names."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from monaict.io.dicom.pixels import open_dicom

_PLACEHOLDER = re.compile(
    r"(anon(ym(ous|i[sz]ed|e)?)?|deid(entified)?|unknown|none|null|na|no(ne|t)?(id|name|available|given)|removed|"
    r"redacted|hidden|default|dummy|test|blank|empty)?(patient|pat|subject)?(id|name)?0*|x+|123(45?6?7?8?9?)?|9{3,}"
)
_IDENTIFIER_KEYWORDS = ("PatientID", "OtherPatientIDs", "AccessionNumber", "PatientBirthDate")


def _tokenize_text(text: str) -> list[str]:
    """The letter runs and digit runs of `text`, case-folded and without accents."""
    characters = unicodedata.normalize("NFKD", text.casefold())
    return re.findall(r"[^\W\d_]+|\d+", "".join(c for c in characters if not unicodedata.combining(c)))


def is_placeholder(value: str) -> bool:
    """Whether an ID or a name is one that anonymizers assign to every patient."""
    return bool(_PLACEHOLDER.fullmatch("".join(_tokenize_text(value))))


def redact_directory_names(names: Sequence[str], image_path: Path, replacement: str) -> list[str]:
    """`names`, with `replacement` for each that contains a patient identifier from the header of `image_path`."""
    if not names:
        return []
    try:
        with open_dicom(image_path) as (_, header):
            values = [str(header.get(keyword) or "") for keyword in _IDENTIFIER_KEYWORDS]
            values += re.split(r"[\^=, ]", str(header.get("PatientName") or ""))
    except Exception:  # pydicom's message could quote an identifier, and no name can be shown to be free of one
        return [replacement] * len(names)
    identifiers = ["".join(_tokenize_text(value)) for value in values if not is_placeholder(value)]
    return [replacement if _contains_identifier(name, identifiers) else name for name in names]


def _contains_identifier(name: str, identifiers: list[str]) -> bool:
    tokens = _tokenize_text(name)
    token_runs = {"".join(tokens[start:stop]) for stop in range(len(tokens) + 1) for start in range(stop)}
    # A short identifier occurs inside unrelated words by chance, so it must match whole tokens.
    return any(
        identifier in "".join(tokens)
        if len(identifier) > 4 or not identifier.isascii()
        else len(identifier) > 2 and identifier in token_runs
        for identifier in identifiers
    )
