"""K-SVD denoising (Elad and Aharon, IEEE Trans. Image Process. 15(12), 2006), with a dictionary learnt on the slice."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

PATCH_PX = 8
_FREQUENCY_COUNT = 12
_ERROR_GAIN = 1.15
_BATCH_SIZE = 2048
_RIDGE = 1e-10


def denoise_ksvd(
    hu: np.ndarray, sigma_hu: float, *, stride: int = 2, iteration_count: int = 3, sample_count: int = 2000
) -> np.ndarray:
    """Code every `stride`-th patch with the fewest atoms that reach the noise level, and average the patches."""
    rows, columns = (np.unique([*range(0, n - PATCH_PX, stride), n - PATCH_PX]) for n in hu.shape)
    indices = sliding_window_view(np.arange(hu.size).reshape(hu.shape), (PATCH_PX, PATCH_PX))[np.ix_(rows, columns)]
    indices = indices.reshape(-1, PATCH_PX**2)
    patches = hu.ravel().astype(np.float64)[indices]
    means = patches.mean(axis=1, keepdims=True)
    patches -= means
    tolerance = (_ERROR_GAIN * sigma_hu * PATCH_PX) ** 2
    has_structure = np.square(patches).sum(axis=1) > tolerance
    estimates = np.zeros_like(patches)
    if has_structure.any():
        samples = np.random.default_rng(0).permutation(patches[has_structure])[:sample_count]
        atoms = learn_dictionary(samples, tolerance, iteration_count)
        estimates[has_structure] = compute_sparse_codes(patches[has_structure], atoms, tolerance) @ atoms
    total, count = (np.bincount(indices.ravel(), weights) for weights in ((estimates + means).ravel(), None))
    return (total / count).reshape(hu.shape).astype(np.float32)


def compute_sparse_codes(patches: np.ndarray, atoms: np.ndarray, tolerance: float) -> np.ndarray:
    """Return coefficients (patches, atoms) by orthogonal matching pursuit, down to a squared error of `tolerance`."""
    gram, codes = atoms @ atoms.T, np.zeros((len(patches), len(atoms)))
    for start in range(0, len(patches), _BATCH_SIZE):
        active = np.arange(start, min(start + _BATCH_SIZE, len(patches)))
        residuals, support = patches[active], np.empty((len(active), 0), int)
        for atom_count in range(1, min(atoms.shape) + 1):
            is_active = np.square(residuals).sum(axis=1) > tolerance
            if not is_active.any():
                break
            active = active[is_active]
            support = np.column_stack([support[is_active], np.abs(residuals[is_active] @ atoms.T).argmax(axis=1)])
            system = gram[support[:, :, None], support[:, None]] + _RIDGE * np.eye(atom_count)
            projections = np.take_along_axis(patches[active] @ atoms.T, support, axis=1)
            codes[active[:, None], support] = np.linalg.solve(system, projections[..., None])[..., 0]
            residuals = patches[active] - codes[active] @ atoms
    return codes


def learn_dictionary(patches: np.ndarray, tolerance: float, iteration_count: int) -> np.ndarray:
    """Return unit atoms (count, pixels), starting from an overcomplete cosine basis."""
    cosines = np.cos(np.pi * np.outer(np.arange(_FREQUENCY_COUNT), np.arange(PATCH_PX)) / _FREQUENCY_COUNT)
    cosines[1:] -= cosines[1:].mean(axis=1, keepdims=True)
    atoms = np.kron(cosines, cosines)[1:].astype(np.float64)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    for _ in range(iteration_count):
        codes = compute_sparse_codes(patches, atoms, tolerance)
        residuals = patches - codes @ atoms
        for atom, coefficients in zip(atoms, codes.T, strict=True):
            if (indices := np.flatnonzero(coefficients)).size:
                # The atom becomes the best rank-one fit to the residual without it, over the patches that use it.
                partial_residuals = residuals[indices] + np.outer(coefficients[indices], atom)
                atom[:] = np.linalg.svd(partial_residuals, full_matrices=False)[2][0]
                residuals[indices] = partial_residuals - np.outer(partial_residuals @ atom, atom)
    return atoms
