"""Random draws that numpy lacks."""

import numpy as np


def sample_log_uniform(random: np.random.Generator | np.random.RandomState, low: float, high: float) -> float:
    return low * (high / low) ** random.random()
