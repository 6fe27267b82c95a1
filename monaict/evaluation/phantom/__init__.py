"""Analysis of scans of physical phantoms, with automatic ROIs, after AAPM Report 233."""
