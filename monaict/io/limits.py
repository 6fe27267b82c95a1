"""Input size limits. Larger input is refused from its header."""

MAX_SIDE_PIXELS = 4096
MAX_SLICES = 20_000
MAX_FILE_VOXELS = 2**31 - 1  # also the most 16-bit pixels that one DICOM file can hold


def find_size_violation(slice_count: int, row_count: int, column_count: int) -> str | None:
    """Return why one file of this size is refused, or None."""
    voxel_count = slice_count * row_count * column_count
    if min(slice_count, row_count, column_count) < 1:
        return "holds no pixels; export it again"
    if max(row_count, column_count) > MAX_SIDE_PIXELS:
        return f"has {row_count}x{column_count} pixels, past the limit of {MAX_SIDE_PIXELS} a side; crop it"
    if slice_count > MAX_SLICES:
        return f"has {slice_count:,} slices, past the limit of {MAX_SLICES:,} a series; split it"
    if voxel_count > MAX_FILE_VOXELS:
        return f"has {voxel_count:,} voxels, past the limit of {MAX_FILE_VOXELS:,} a file; split it"
    return None
