"""The processing applied to a series. It is recorded in the output, and decides whether that output is up to date."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from monaict.utils.hashing import compute_digest


@dataclass(frozen=True)
class Derivation:
    """`description` is a short label. `settings` is JSON data, and holds every parameter that changes the pixels."""

    description: str
    settings: Mapping[str, object] = field(default_factory=dict)
    kind: str = "denoised"  # one lower-case word, such as "simulated"; read back as `Series.derivation_type`
    suffix: str = ""  # appended to the output name, to distinguish several outputs of one source
    energy_kev: float | None = None  # marks the output as a VMI; None keeps the source's attributes
    iterative: bool | None = None
    # Multiplies CTDIvol, exposure and tube current in DICOM output. It must follow from `settings`.
    dose_fraction: float | None = None

    @property
    def record(self) -> str:
        """The text that is stored in the output, and that `parse_derivation_record` reads."""
        settings = json.dumps(dict(self.settings), sort_keys=True, default=str)
        return f"monaict {self.kind}: {self.description} {settings}"

    def compute_output_id(self, fingerprint: str) -> str:
        """A digest that identifies the output of this derivation from the source with this `fingerprint`."""
        return compute_digest(fingerprint, self.record, self.suffix, self.energy_kev, self.iterative)


class DerivationRecord(NamedTuple):
    """What a series written by monaict records about its derivation. The last three fields are for denoised output."""

    derivation_type: str  # the `Derivation.kind`: "denoised", "simulated", "truth"
    model_name: str = ""  # such as "redcnn" or "custom pkaid_net"; never a path
    strength: float | None = None
    weights_hash: str = ""  # `compute_model_hash`, or a prefix of it where the stored text was truncated


def parse_derivation_record(text: str) -> DerivationRecord | None:
    """Parse a `Derivation.record`, which may be truncated. Return None for text that monaict did not write."""
    if not (match := re.match(r"monaict ([a-z-]+):", text)):
        return None
    if match[1] != "denoised":
        return DerivationRecord(match[1])
    number = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
    label = re.match(
        rf"monaict denoised: ([\w .-]+?)(?:, strength ({number}))?(?:, (?!strength)[a-z ]{{9}}| \{{)", text
    )
    setting = re.search(rf'"strength": ({number})[,}}]', text)
    weights = re.search(r'"weights": "([0-9a-f]+)', text)
    # The description omits a strength of 1, and survives where truncation removed the settings.
    strength = float(setting[1]) if setting else float(label[2] or 1) if label and not text.endswith("}") else None
    return DerivationRecord("denoised", label[1] if label else "", strength, weights[1] if weights else "")
