"""The transforms that turn noisy scans into PKAID-Net's training pairs.

Arrays are in HU, and either (channels, rows, columns) or (channels, slices, rows, columns). Channel 0 is the image,
and channel 1, if there is one, its prior. A context stack has an odd slice count, centred on the slice to denoise.
"""
