"""A MONAI Deploy application: a DICOM study in, denoised CT series out."""
