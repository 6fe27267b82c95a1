"""Iterative reconstruction by TV-POCS (after Sidky and Pan, Physics in Medicine and Biology 53(17), 2008).

Each iteration reduces the image's total variation, makes it non-negative, and moves it back toward the data. A sweep
of ordered-subset SART corrects frequency f by about `1 - exp(-f0 / f)`: coarse errors wholly, fine ones slowly. The
data step here applies that response to the FBP of the residual, which takes one pass over all the views.

The data step comes last. It restores the contrast that the total-variation step removes, so means are preserved.
"""

from collections.abc import Callable

import numpy as np
import scipy.fft

from monaict.simulation.geometry import FanBeam
from monaict.simulation.projector import project
from monaict.simulation.reconstruction import fbp
from monaict.utils.constants import AIR_HU
from monaict.utils.jit import compile_kernel
from monaict.utils.parallel import map_parallel

_TV_STEPS = 8
_DUAL_STEP = 0.24


def tv_pocs(
    sinograms: np.ndarray, geometry: FanBeam, *, weight_hu: float, sweep_per_pixel: float = 0.04, iterations: int = 8
) -> np.ndarray:
    """Reconstruct water-equivalent paths in mm (..., views, detectors) as float32 HU. Outside the fan is air.

    `weight_hu` is the strength of each total-variation step: a good start is a fifth of the FBP's noise SD.
    `sweep_per_pixel` is f0 in cycles per pixel. Raising it keeps more noise and more faint detail.
    """
    field_of_view = geometry.get_field_of_view()

    def compute_residual(hu: np.ndarray) -> np.ndarray:
        return (
            -AIR_HU
            * field_of_view
            * fbp(sinograms - project(field_of_view * (1 - hu / AIR_HU), geometry), geometry).astype(np.float32)
        )

    start = AIR_HU * (1 - field_of_view * fbp(sinograms, geometry))
    return np.where(
        field_of_view, _run_iterations(start, compute_residual, weight_hu, sweep_per_pixel, iterations), AIR_HU
    )


def tv_pocs_from_fbp(
    hu: np.ndarray, *, weight_hu: float | np.ndarray, sweep_per_pixel: float = 0.04, iterations: int = 8
) -> np.ndarray:
    """`tv_pocs` for data that is given as its FBP (..., rows, columns), with a weight for all pixels or for each.

    FBP inverts the projector, so the FBP of the residual is `hu` minus the estimate, and no ray need be traced. The
    result tends to the resolution of `hu`'s own kernel.
    """
    hu = np.asarray(hu, np.float32)
    return _run_iterations(hu, lambda estimate: hu - estimate, weight_hu, sweep_per_pixel, iterations)


def _run_iterations(
    start: np.ndarray,
    compute_residual: Callable[[np.ndarray], np.ndarray],
    weight_hu: float | np.ndarray,
    sweep_per_pixel: float,
    iterations: int,
) -> np.ndarray:
    rows, columns = start.shape[-2:]
    images = np.array(start, np.float32, order="C").reshape(-1, rows, columns)
    weights = np.array(np.broadcast_to(weight_hu, start.shape), np.float32, order="C").reshape(images.shape)
    duals = np.zeros((len(images), 2, rows + 1, columns + 1), np.float32)
    # The cosine transform mirrors the image at its edges, so that one side does not leak into the other.
    padded = [scipy.fft.next_fast_len(count, real=True) for count in (rows, columns)]
    frequency = np.hypot(*np.ix_(*(np.arange(count) / (2 * count) for count in padded)))
    sweep = -np.expm1(-sweep_per_pixel / np.maximum(frequency, 1e-9)).astype(np.float32)
    errors = np.empty_like(images)

    def apply_tv_step(index: int) -> None:
        _reduce_variation(images[index], weights[index], duals[index])
        np.maximum(images[index], AIR_HU, out=images[index])

    def apply_data_step(index: int) -> None:
        spectrum = scipy.fft.dctn(errors[index], s=padded) * sweep
        images[index] += scipy.fft.idctn(spectrum, overwrite_x=True)[:rows, :columns]

    for _ in range(iterations):
        map_parallel(apply_tv_step, range(len(images)))
        errors[:] = compute_residual(images.reshape(start.shape)).reshape(images.shape)
        map_parallel(apply_data_step, range(len(images)))
    return images.reshape(start.shape)


@compile_kernel
def _reduce_variation(image: np.ndarray, weight: np.ndarray, dual: np.ndarray) -> None:
    """Move `image` toward the minimiser of `|u - image|^2 / 2 + weight * TV(u)`, by Chambolle's projected gradient.

    `dual` carries over between calls. Its first row and column stay zero, and pixel (r, c) is at (r + 1, c + 1).
    """
    rows, columns = image.shape
    estimate, step = np.empty((rows + 1, columns + 1), np.float32), np.float32(_DUAL_STEP)
    for iteration in range(_TV_STEPS + 1):
        for r in range(rows):
            source, target, above, down, right = image[r], estimate[r], dual[0, r], dual[0, r + 1], dual[1, r + 1]
            for c in range(columns):
                target[c] = source[c] + (down[c + 1] - above[c + 1]) + (right[c + 1] - right[c])
            target[columns] = target[columns - 1]
        estimate[rows] = estimate[rows - 1]
        for r in range(rows if iteration < _TV_STEPS else 0):
            current_row, next_row, limit, down, right = (
                estimate[r],
                estimate[r + 1],
                weight[r],
                dual[0, r + 1, 1:],
                dual[1, r + 1, 1:],
            )
            for c in range(columns):
                y, x = (
                    down[c] + step * (next_row[c] - current_row[c]),
                    right[c] + step * (current_row[c + 1] - current_row[c]),
                )
                scale = limit[c] / max(np.sqrt(x * x + y * y), limit[c], np.float32(1e-12))
                down[c], right[c] = y * scale, x * scale
    for r in range(rows):
        for c in range(columns):
            image[r, c] = estimate[r, c]
