"""Estimates with standard errors, and checks of them against limits."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

Z_95 = 1.96


@dataclass(frozen=True)
class Estimate:
    """A measured value and its standard error. `format(estimate, ".1f")` gives "value ± error"."""

    value: float
    standard_error: float = 0.0

    @classmethod
    def from_samples(cls, samples: ArrayLike) -> Self:
        """Return the mean of two or more independent `samples`."""
        samples = np.asarray(samples, dtype=np.float64).ravel()
        return cls(float(samples.mean()), float(samples.std(ddof=1) / math.sqrt(samples.size)))

    @classmethod
    def from_jackknife(cls, value: float, leave_one_out_values: ArrayLike) -> Self:
        """Return `value` with the standard error that its leave-one-out replicates imply."""
        replicates = np.asarray(leave_one_out_values, dtype=np.float64)
        return cls(float(value), float(replicates.std() * math.sqrt(replicates.size - 1)))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval."""
        return self.value - Z_95 * self.standard_error, self.value + Z_95 * self.standard_error

    def to_percent(self) -> "Estimate":
        return Estimate(100 * self.value, 100 * self.standard_error)

    def __format__(self, spec: str) -> str:
        error = f" ± {self.standard_error:{spec.lstrip('+')}}" if self.standard_error else ""
        return f"{self.value:{spec}}{error}"


@dataclass(frozen=True)
class Check:
    """One estimate against the closed interval [`low`, `high`]. A NaN estimate fails.

    Attributes:
        topic: the property under test, which groups checks in a report.
        subject: what was measured, and on which scan.
        finding, limit: the estimate and its limit as display text, with units.
    """

    topic: str
    subject: str
    finding: str
    limit: str
    estimate: Estimate
    low: float = -math.inf
    high: float = math.inf
    passed: bool = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "passed", bool(self.low <= self.estimate.value <= self.high))

    @property
    def margin(self) -> float:
        """The distance from the estimate to the nearer limit, in the estimate's unit. Negative if the check fails."""
        margin = min(self.estimate.value - self.low, self.high - self.estimate.value)
        return -math.inf if math.isnan(margin) else margin

    def __str__(self) -> str:
        return f"{self.topic}: {self.subject}: {self.finding} (limit: {self.limit})"


def check_tolerance(topic: str, subject: str, change: Estimate, tolerance: float, unit: str) -> Check:
    """Check that `change` lies in [-`tolerance`, `tolerance`]."""
    limit = f"within {round(tolerance, 1):g}{unit}"
    return Check(topic, subject, f"{change:+z.2f}{unit}", limit, change, -tolerance, tolerance)
