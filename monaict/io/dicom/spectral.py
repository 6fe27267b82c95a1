"""The attributes with which scanners mark a virtual monoenergetic image (VMI) and an iterative reconstruction."""

import re

from pydicom import Dataset

from monaict.io.dicom.attributes import Attributes, PrivateAttribute
from monaict.io.dicom.codes import create_code, create_dataset

_PHILIPS_ENERGY = PrivateAttribute(0x01F7, "ELSCINT1", 0xCB)
_PHILIPS_IDOSE_LEVEL = PrivateAttribute(0x01F7, "ELSCINT1", 0x9B)
_PHILIPS_LABEL = PrivateAttribute(0x00E1, "ELSCINT1", 0x40)
_GE_ENERGY = PrivateAttribute(0x0053, "GEHC_CT_ADVAPP_001", 0x75)
_GE_ITERATIVE = [PrivateAttribute(0x0053, "GEHC_CT_ADVAPP_001", offset) for offset in range(0x40, 0x44)]
_CANON_FILTER = [PrivateAttribute(0x7005, creator, 0x0B) for creator in ("TOSHIBA_MEC_CT3", "CANON_MEC_CT3")]
_CANON_ITERATIVE = re.compile(r"AIDR|FIRST|AICE", re.IGNORECASE)
_ENERGY_KEV = re.compile(r"(?<![\d.])(\d{2,3}(?:\.\d+)?)[ _]?KEV", re.IGNORECASE)
_ITERATIVE_NAMES = re.compile(r"\b(IDOSE\d?|IMR\d?|ASIR|ADMIRE|SAFIRE|QIR|AIDR)(?![A-Z])", re.IGNORECASE)
_DISABLED = re.compile(r"(?<![A-Z])OFF\b|\(0\)", re.IGNORECASE)


def get_energy_kev(image: Attributes) -> float | None:
    """A VMI's energy, from the standard attribute or else from those of Siemens, Philips or GE."""
    image_type, description = image.get_text("ImageType").upper(), image.get_text("SeriesDescription").upper()
    if re.search(r"MAT_REMOVED|MAT_MODIFIED|\b(VNC|VUE)\b", f"{image_type} {description}"):  # virtual non-contrast
        return None
    containers = [image, *map(Attributes, image.get_items("MultienergyCTAcquisitionSequence"))]
    items = [item for container in containers for item in container.get_items("MultienergyCTCharacteristicsSequence")]
    for attributes in (*map(Attributes, items), image):
        if energy_kev := attributes.get_number("MonoenergeticEnergyEquivalent"):
            return energy_kev
    if "GSI MONO" in image_type and (gsi_energy_kev := _get_private_energy_kev(image, _GE_ENERGY)):
        return gsi_energy_kev
    texts = [image_type]
    if re.search(r"\bME[_ ]?\d|MONO", comments := image.get_text("ImageComments").upper()):
        texts.append(comments)
    if re.search("MONO|VMI", description + image_type):
        texts.append(description)
    for text in texts:
        if match := _ENERGY_KEV.search(text):
            return float(match[1])
    return None if "CONVENTIONAL" in description else _get_private_energy_kev(image, _PHILIPS_ENERGY)


def _get_private_energy_kev(image: Attributes, attribute: PrivateAttribute) -> float | None:
    energy_kev = image.get_number(image.find_private_tag(attribute))
    return energy_kev if 20 <= energy_kev <= 300 else None


def _get_private_text(image: Attributes, attribute: PrivateAttribute) -> str:
    return image.get_text(image.find_private_tag(attribute))


def is_iterative(image: Attributes) -> bool:
    if algorithm := image.get_text("ReconstructionAlgorithm"):
        return algorithm == "ITERATIVE"
    canon_filter = " ".join(_get_private_text(image, attribute) for attribute in _CANON_FILTER)
    if _CANON_ITERATIVE.search(canon_filter):
        return not _DISABLED.search(canon_filter)
    kernel = image.get_text("ConvolutionKernel").split("\\")
    if len(kernel) > 1 and kernel[1].strip().isdigit():  # Siemens: the second value is the strength
        return int(kernel[1]) > 0
    if image.get_number(image.find_private_tag(_PHILIPS_IDOSE_LEVEL)) > 0:
        return True
    ge_values = [_get_private_text(image, attribute).upper() for attribute in _GE_ITERATIVE]
    if any(ge_values):
        return ge_values[3] != "0" and not re.search(r"^(NONE|OFF|FBP|[A-Z]*0+)$", ge_values[0])
    labels = f"{_get_private_text(image, _PHILIPS_LABEL)} {image.get_text('SeriesDescription')} {kernel[0]}"
    return bool(_ITERATIVE_NAMES.search(labels)) and not _DISABLED.search(labels)


def mark_iterative(dataset: Dataset, iterative: bool) -> None:
    groups = [*dataset.get("SharedFunctionalGroupsSequence", []), *dataset.get("PerFrameFunctionalGroupsSequence", [])]
    items = [item for group in groups for item in Attributes(group).get_items("CTReconstructionSequence")]
    for container in items or [dataset]:
        container.ReconstructionAlgorithm = "ITERATIVE" if iterative else "FILTER_BACK_PROJ"


def mark_energy(dataset: Dataset, energy_kev: float) -> None:
    """Mark an image as a VMI with the standard Multi-energy CT attributes, and remove vendors' energy attributes."""
    for attribute in (_PHILIPS_ENERGY, _GE_ENERGY):
        dataset.pop(Attributes(dataset).find_private_tag(attribute), None)
    if _ENERGY_KEV.search(Attributes(dataset).get_text("ImageComments")):
        del dataset.ImageComments
    characteristics = [create_dataset(MonoenergeticEnergyEquivalent=float(energy_kev))]
    if "SharedFunctionalGroupsSequence" in dataset:
        for groups in dataset.get("PerFrameFunctionalGroupsSequence", []):
            groups.pop("MultienergyCTCharacteristicsSequence", None)
        dataset.SharedFunctionalGroupsSequence[0].MultienergyCTCharacteristicsSequence = characteristics
        return
    dataset.ImageType = [*dataset.ImageType[:3], "VMI"]
    dataset.MultienergyCTCharacteristicsSequence = characteristics
    dataset.RescaleType = "HU"
    if "MultienergyCTAcquisitionSequence" not in dataset:
        dataset.MultienergyCTAcquisition = "YES"
        dataset.MultienergyCTAcquisitionSequence = [_create_photon_counting_acquisition()]
        dataset.KVP = None
    if "RealWorldValueMappingSequence" not in dataset:
        units = create_code("[hnsf'U]", "UCUM", "Hounsfield unit")
        mapping = create_dataset(LUTExplanation="VMI", LUTLabel="HU", MeasurementUnitsCodeSequence=[units])
        dataset.RealWorldValueMappingSequence = [mapping]  # `update_pixel_attributes` adds the slope and the range


def _create_photon_counting_acquisition() -> Dataset:
    """The nominal scanner of a simulated VMI: one source, and a detector with two energy bins."""
    bins = list(enumerate([(20, 65), (65, 140)], start=1))
    source = create_dataset(XRaySourceIndex=1, XRaySourceID="1", MultienergySourceTechnique="CONSTANT_SOURCE")
    source.SourceStartDateTime = source.SourceEndDateTime = "20000101000000"
    return create_dataset(
        MultienergyAcquisitionDescription="Simulated photon counting; nominal values",
        MultienergyCTXRaySourceSequence=[source],
        MultienergyCTXRayDetectorSequence=[
            create_dataset(
                XRayDetectorIndex=index,
                XRayDetectorID="1",
                MultienergyDetectorType="PHOTON_COUNTING",
                NominalMinEnergy=low,
                NominalMaxEnergy=high,
            )
            for index, (low, high) in bins
        ],
        MultienergyCTPathSequence=[
            create_dataset(MultienergyCTPathIndex=index, ReferencedXRaySourceIndex=1, ReferencedXRayDetectorIndex=index)
            for index, _ in bins
        ],
        CTAcquisitionDetailsSequence=[
            create_dataset(
                ReferencedPathIndex=[1, 2],
                DataCollectionDiameter=500,
                GantryDetectorTilt=0,
                TableHeight=0,
                SingleCollimationWidth=0.4,
                TotalCollimationWidth=57.6,
            )
        ],
        CTGeometrySequence=[
            create_dataset(
                ReferencedPathIndex=[1, 2], DistanceSourceToDetector=1085, DistanceSourceToDataCollectionCenter=595
            )
        ],
        CTExposureSequence=[
            create_dataset(
                ReferencedXRaySourceIndex=1,
                ExposureTimeInms=500,
                XRayTubeCurrentInmA=200,
                ExposureInmAs=100,
                ExposureModulationType="NONE",
            )
        ],
        CTXRayDetailsSequence=[
            create_dataset(
                ReferencedPathIndex=[1, 2], KVP=140, FocalSpots=0.8, FilterType="NONE", FilterMaterial="ALUMINUM"
            )
        ],
    )
