"""Padding: pixels outside the scanned field, which hold a fill value and not a measurement."""

import numpy as np

from monaict.utils.constants import AIR_HU

# Most scanners clip real air at -1024 HU, so only lower values count as below air.
_AIR_FLOOR_HU = -1024.5


def find_padding(
    hu: np.ndarray, *, tagged_hu: tuple[float, float] | None = None, tolerance_hu: float = 0.0
) -> np.ndarray:
    """Return the mask of padding in (..., rows, columns) HU: constant regions below air that touch the border.

    `tagged_hu` is the lowest and highest value that the header tags as padding. `tolerance_hu` allows for the ripple
    that lossy compression leaves in a constant region. A threshold alone would also select very noisy lung.
    """
    padding = np.zeros(hu.shape, bool)
    for index in np.ndindex(hu.shape[:-2]):
        image, mask = hu[index], padding[index]
        if tagged_hu is not None:
            mask |= (image >= tagged_hu[0]) & (image <= tagged_hu[1])
            if overlaps_tissue_range(tagged_hu):
                mask &= _select_border_components(mask)
        fill_values = _find_fill_values(np.where(_get_border(mask), 0, _get_border(image)), tolerance_hu)
        while len(fill_values):
            value = np.sort(fill_values)[len(fill_values) // 2]
            mask |= _select_border_components((image >= value - tolerance_hu) & (image <= value + tolerance_hu))
            fill_values = fill_values[np.abs(fill_values - value) > tolerance_hu]
    return padding


def overlaps_tissue_range(tagged_hu: tuple[float, float]) -> bool:
    """Return whether a header's range of padding values overlaps the CT numbers of a body."""
    return tagged_hu[1] > AIR_HU and tagged_hu[0] < 3071


def _find_fill_values(border: np.ndarray, tolerance_hu: float) -> np.ndarray:
    """Return values below air that are constant for 3 border pixels, or for 6 within the range of noisy air."""
    if border.min() >= _AIR_FLOOR_HU - 2 * tolerance_hu:
        return border[:0]
    starts = np.flatnonzero(np.append(True, ~(np.abs(np.diff(border)) <= tolerance_hu)))
    lengths = np.diff(starts, append=len(border))
    values = border[starts + lengths // 2]
    return values[(values < _AIR_FLOOR_HU - 2 * tolerance_hu) & (lengths >= np.where(values < -1200, 3, 6))]


def _get_border(image: np.ndarray) -> np.ndarray:
    return np.concatenate([image[0], image[-1], image[1:-1, 0], image[1:-1, -1]])


def _select_border_components(mask: np.ndarray) -> np.ndarray:
    """Return the connected components of `mask` that touch the border."""
    # Outside a round field of view, each row's padding is a prefix and a suffix. Labelling is ten times slower.
    end_counts = np.where(mask.all(axis=1), mask.shape[1], mask.argmin(axis=1) + mask[:, ::-1].argmin(axis=1))
    if end_counts.sum() == np.count_nonzero(mask):
        return mask
    from scipy import ndimage

    labels, label_count = ndimage.label(mask)
    touching = np.zeros(label_count + 1, bool)
    touching[_get_border(labels)] = True
    touching[0] = False
    return touching[labels]
