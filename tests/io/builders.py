"""Small CT files for tests, written with pydicom, nibabel and ITK alone, and helpers to pass them through monaict."""

import subprocess

import numpy as np
import pydicom
from pydicom import Dataset, FileMetaDataset, uid

from monaict.io import Derivation, find_series, open_writer

DERIVATION = Derivation("test", {"strength": 1.0})
AXIAL = (1, 0, 0, 0, 1, 0)


def create_scan(slices=3, rows=24, columns=32, seed=0, noise_sd_hu=10):
    """Integer HU: a water ellipse in air, with an off-center bone insert that exposes any flip or transpose."""
    row, column = np.meshgrid(np.linspace(-1, 1, rows), np.linspace(-1, 1, columns), indexing="ij")
    image = np.where(row**2 + column**2 < 0.6, 0, -1000) + 800 * ((row + 0.3) ** 2 + (column - 0.2) ** 2 < 0.03)
    noise = np.random.default_rng(seed).normal(0, noise_sd_hu, (slices, rows, columns))
    return np.maximum(np.rint(image + noise), -1024).astype(np.float32)


def create_item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def create_ct_image(stored, z=0.0, *, series="a", study="study", index=0, bits=16, **attributes):
    """A valid CT image of the `stored` values. An attribute passed as ... is omitted."""
    image = create_item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.CTImageStorage,
        SOPInstanceUID=uid.generate_uid(entropy_srcs=[study, series, str(index)]),
        SeriesInstanceUID=uid.generate_uid(entropy_srcs=[study, series]),
        StudyInstanceUID=uid.generate_uid(entropy_srcs=[study]),
        FrameOfReferenceUID=uid.generate_uid(entropy_srcs=[study, "frame"]),
        ImageType=["ORIGINAL", "PRIMARY", "AXIAL"],
        Modality="CT",
        Manufacturer="Test",
        PatientName="Doe^Jane",
        PatientID="P4711",
        PatientBirthDate="19551105",
        PatientSex="F",
        PatientPosition="HFS",
        BodyPartExamined="ABDOMEN",
        AccessionNumber="ACC90210",
        ReferringPhysicianName="",
        PositionReferenceIndicator="",
        StudyID="1",
        StudyDate="20240102",
        StudyTime="101500",
        SeriesNumber=2,
        AcquisitionNumber=1,
        InstanceNumber=index + 1,
        KVP=120,
        SliceThickness=2,
        PixelSpacing=[0.7, 0.7],
        ImageOrientationPatient=list(AXIAL),
        ImagePositionPatient=[-10, -20, round(z, 4)],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        Rows=stored.shape[-2],
        Columns=stored.shape[-1],
        BitsAllocated=stored.itemsize * 8,
        BitsStored=bits,
        HighBit=bits - 1,
        PixelRepresentation=int(stored.dtype.kind == "i"),
        RescaleSlope=1,
        RescaleIntercept=-1024,
    )
    image.add_new("PixelData", "OW", stored.tobytes())
    for keyword, value in attributes.items():
        if value is ...:
            image.pop(keyword, None)
        elif keyword.startswith("PixelPadding") or keyword.endswith("PixelValue"):
            image.add_new(keyword, "SS" if value < 0 else "US", value)
        else:
            setattr(image, keyword, value)
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return image


def save_dicom(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save_as(path, enforce_file_format=True)
    return path


def write_dicom(directory, hu=None, *, z=None, prefix="", first_index=0, edit=None, **attributes):
    """A series of `hu` as signed pixels with intercept -1024, 2 mm apart unless `z` says otherwise."""
    hu = create_scan(len(z) if z is not None else 3) if hu is None else hu
    for offset, image in enumerate(hu):
        index = first_index + offset
        dataset = create_ct_image(
            (image + 1024).astype("<i2"), 2.0 * offset if z is None else z[offset], index=index, **attributes
        )
        if edit:
            edit(dataset)
        save_dicom(dataset, directory / f"{prefix}{index:03d}.dcm")
    return directory


def write_enhanced(path, hu, z=None):
    """One Enhanced CT file, with a different intercept for each frame."""
    z = 2.0 * np.arange(len(hu)) if z is None else z
    omitted_attributes = dict.fromkeys(
        ["ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness"], ...
    )
    image = create_ct_image(
        (hu + 1024 + np.arange(len(hu))[:, None, None]).astype("<u2"),
        SOPClassUID=uid.EnhancedCTImageStorage,
        ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
        NumberOfFrames=len(hu),
        RescaleSlope=...,
        RescaleIntercept=...,
        **omitted_attributes,
    )
    image.SharedFunctionalGroupsSequence = [
        create_item(
            PixelMeasuresSequence=[create_item(PixelSpacing=[0.7, 0.7], SliceThickness=2)],
            PlaneOrientationSequence=[create_item(ImageOrientationPatient=list(AXIAL))],
            CTImageFrameTypeSequence=[create_item(FrameType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"])],
        )
    ]
    image.PerFrameFunctionalGroupsSequence = [
        create_item(
            PlanePositionSequence=[create_item(ImagePositionPatient=[-10, -20, float(position_mm)])],
            PixelValueTransformationSequence=[
                create_item(RescaleSlope=1, RescaleIntercept=-1024 - frame, RescaleType="HU")
            ],
        )
        for frame, position_mm in enumerate(z)
    ]
    return save_dicom(image, path)


def create_lps_affine(spacing_mm=(0.7, 0.7, 2.0)):
    """The geometry of `write_dicom`, for voxels indexed (column, row, slice)."""
    affine = np.diag([*spacing_mm, 1.0])
    affine[:3, 3] = -10, -20, 0
    return affine


def write_volume(path, voxels, affine=None):
    """Voxels indexed (i, j, k...), placed by an LPS affine, in the format of the path's suffix."""
    affine = create_lps_affine() if affine is None else affine
    path.parent.mkdir(parents=True, exist_ok=True)
    lower = path.with_name(path.name.lower())
    if ".nii" in lower.name:
        import nibabel

        nibabel.Nifti1Image(voxels, np.diag([-1, -1, 1, 1]) @ affine, dtype=voxels.dtype).to_filename(lower)
    else:
        import itk

        image, axes = itk.image_from_array(np.ascontiguousarray(voxels.T)), min(voxels.ndim, 3)
        matrix, origin = np.eye(voxels.ndim), np.zeros(voxels.ndim)
        matrix[:axes, :axes], origin[:axes] = affine[:axes, :axes], affine[:axes, 3]
        spacing = np.linalg.norm(matrix, axis=0)
        image.SetSpacing(spacing.tolist())
        image.SetOrigin(origin.tolist())
        image.SetDirection(itk.matrix_from_array(matrix / spacing))
        itk.imwrite(image, str(lower))
    return lower.rename(path)


def find_only_series(path):
    result = find_series(path)
    assert not result.failed, result.failed
    (series,) = result.series
    return series


def rewrite_series(series, output_dir, transform=lambda hu: hu, derivation=DERIVATION, **options):
    """Write `transform` of a series in slabs of two, and return the output as a series."""
    with open_writer(series, output_dir, derivation, **options) as writer:
        for start in range(0, series.shape[0], 2):
            writer.write(transform(series.read(start, start + 2).hu))
    return find_only_series(writer.path)


def read_hu_with_pydicom(path):
    """A single-frame file's HU as stored, by pydicom alone."""
    image = pydicom.dcmread(path, force=True)
    return image.pixel_array * float(image.RescaleSlope) + float(image.RescaleIntercept)


def get_dciodvfy_errors(path):
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace", check=False).stderr
    return {line for line in report.splitlines() if line.startswith("Error")}


def create_stored_values(hu=None):
    """The unsigned stored values of `hu` under the default intercept of -1024."""
    return ((create_scan() if hu is None else hu) + 1024).astype("<u2")
