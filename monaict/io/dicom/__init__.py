"""DICOM reading and writing, on pydicom."""
