"""Fast, lenient access to header values. Parsing only the requested elements halves the time of a header scan."""

import math
import struct
from collections import ChainMap
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from typing import Any, NamedTuple

from pydicom import Dataset
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue

_STRUCT_CODES = {"US": "H", "SS": "h", "US or SS": "H", "UL": "I", "SL": "i", "FL": "f", "FD": "d"}
_FUNCTIONAL_GROUPS = (
    "UnassignedSharedConvertedAttributesSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
    "CTExposureSequence",
    "CTImageFrameTypeSequence",
    "CTReconstructionSequence",
    "CTXRayDetailsSequence",
    "CardiacSynchronizationSequence",
    "FrameContentSequence",
    "MultienergyCTCharacteristicsSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "PlaneOrientationSequence",
    "PlanePositionSequence",
)
_PRIVATE_GROUP_BIT = 0x10000
_ABSENT_TAG = 0xFFFFFFFF


class PrivateAttribute(NamedTuple):
    group: int
    creator: str
    offset: int  # within the creator's block


@cache
def _get_tag(key: str | int) -> int:
    return key if isinstance(key, int) else int(tag_for_keyword(key) or 0)


@cache
def _get_dictionary_vr(tag: int) -> str:
    return "UN" if tag & _PRIVATE_GROUP_BIT else dictionary_VR(tag)


class Attributes:
    """The attributes of one image, by keyword or tag. Later datasets override earlier ones, and all override `base`."""

    def __init__(self, *datasets: Dataset, base: "Attributes | None" = None) -> None:
        elements = {int(tag): (element, dataset) for dataset in datasets for tag, element in dataset.items()}
        self._elements: Mapping[int, tuple[Any, Dataset]] = ChainMap(elements, base._elements) if base else elements  # type: ignore[arg-type]

    def __contains__(self, key: str | int) -> bool:
        return _get_tag(key) in self._elements

    def get_text(self, key: str | int) -> str:
        """The value as stored, with backslashes between multiple values. Empty if absent."""
        tag = _get_tag(key)
        if tag not in self._elements:
            return ""
        element = self._elements[tag][0]
        value = element.value
        if not isinstance(value, bytes):
            values = value if isinstance(value, MultiValue | list) else [] if value is None else [value]
            return "\\".join(map(str, values))
        code = _STRUCT_CODES.get(_get_dictionary_vr(tag) if element.VR in (None, "UN") else element.VR)
        if code is None:
            return value.decode("latin-1").strip(" \0")
        byte_order = ">" if isinstance(element, RawDataElement) and not element.is_little_endian else "<"
        value_count = len(value) // struct.calcsize(code)
        return "\\".join(map(str, struct.unpack_from(f"{byte_order}{value_count}{code}", value)))

    def get_numbers(self, key: str | int) -> tuple[float, ...]:
        """Empty if the attribute is absent, or any of its values is not a finite number."""
        try:
            numbers = tuple(map(float, self.get_text(key).replace(",", ".").split("\\")))
        except ValueError:
            return ()
        return numbers if all(map(math.isfinite, numbers)) else ()

    def get_number(self, key: str | int, default: float = 0.0) -> float:
        return (self.get_numbers(key) or (default,))[0]

    def get_items(self, keyword: str) -> list[Dataset]:
        """The items of a sequence. Empty if it is absent."""
        return list(self._elements[_get_tag(keyword)][1][keyword].value or []) if keyword in self else []

    def has_content(self, keyword: str) -> bool:
        """Whether a sequence has a non-empty item. Exporters write empty sequences for absent optional ones."""
        return any(len(item) for item in self.get_items(keyword))

    @property
    def has_functional_groups(self) -> bool:
        return self.has_content("SharedFunctionalGroupsSequence") or self.has_content(
            "PerFrameFunctionalGroupsSequence"
        )

    def get_per_frame_groups(self) -> list[Dataset]:
        """The items of PerFrameFunctionalGroupsSequence. Empty if they describe nothing."""
        keyword = "PerFrameFunctionalGroupsSequence"
        return self.get_items(keyword) if self.has_content(keyword) else []

    @cached_property
    def _private_blocks(self) -> dict[tuple[int, str], int]:
        creator_tags = [tag for tag in self._elements if tag & _PRIVATE_GROUP_BIT and 0x10 <= tag & 0xFFFF <= 0xFF]
        return {(tag >> 16, self.get_text(tag)): tag & 0xFF for tag in sorted(creator_tags, reverse=True)}

    def find_private_tag(self, attribute: PrivateAttribute) -> int:
        """The tag of `attribute` in the block that its creator reserves, or a tag that no dataset contains."""
        group, creator, offset = attribute
        if block := self._private_blocks.get((group, creator)):
            return group << 16 | block << 8 | offset
        # Anonymizers remove the creator element and keep its attributes, which are then in the first block.
        return _ABSENT_TAG if self.get_text(group << 16 | 0x10) else group << 16 | 0x1000 | offset

    def iterate_frames(self) -> Iterator["Attributes"]:
        """Each frame's attributes, in which the functional groups override the top-level ones."""
        shared = self._overlay_groups(*self.get_items("SharedFunctionalGroupsSequence")[:1])
        per_frame_groups = self.get_per_frame_groups()
        for index in range(max(int(self.get_number("NumberOfFrames")), 1)):
            yield shared._overlay_groups(*per_frame_groups[index : index + 1])

    def _overlay_groups(self, groups: Dataset | None = None) -> "Attributes":
        if groups is None:
            return self
        attributes = Attributes(groups)
        items = [item for keyword in _FUNCTIONAL_GROUPS for item in attributes.get_items(keyword)[:1]]
        return Attributes(groups, *items, base=self)
