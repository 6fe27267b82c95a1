"""The content of a report. All text is plain text, which the page template escapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from monaict.evaluation.checks import Check

MAX_EXPANDED_ROWS = 14


class Overlay(NamedTuple):
    """An outline drawn on a view, centred at (`row`, `column`) in pixels. A `square` has the side 2 * `radius_px`."""

    category: Literal["square", "roi", "spot"]
    row: float
    column: float
    radius_px: float
    label: str = ""


@dataclass(frozen=True)
class View:
    """One image for the viewer, in HU. `pixel_spacing_mm` is between rows, then between columns.

    Without `after`, the viewer shows `before` alone.
    """

    label: str
    before: np.ndarray
    after: np.ndarray | None
    reference: np.ndarray | None
    pixel_spacing_mm: tuple[float, float]
    overlays: Sequence[Overlay] = ()


@dataclass(frozen=True)
class Line:
    """One data series of a plot. By convention, `dashed` marks the input of the denoiser.

    Attributes:
        label: the legend entry, or "" for none.
        error: the half-length of each error bar, or (2, points) for the distances below and above.
    """

    label: str
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    color_index: int = 0
    style: Literal["solid", "dashed", "points"] = "solid"
    error: Sequence[float] | np.ndarray | None = None


@dataclass(frozen=True)
class Plot:
    """`baseline` is a y value that is marked with a horizontal line and kept in range."""

    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    baseline: float | None = 0.0


@dataclass(frozen=True)
class Table:
    """The first `label_column_count` columns are aligned left as names, and the others right as numbers."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    label_column_count: int = 1
    expanded: bool = False
    """Whether the table starts open even if it is long."""


@dataclass(frozen=True)
class Section:
    title: str
    method: str
    plots: Sequence[Plot] = ()
    tables: Sequence[Table] = ()


class Highlight(NamedTuple):
    """A headline figure that is not checked against a limit."""

    value: str
    label: str


@dataclass(frozen=True, kw_only=True)
class Report:
    """A page: the verdict, the highlights, the viewer (if there are `views`), the sections, and every check.

    Attributes:
        subtitle: names the model and the input.
        summary: the main findings in a sentence or two. With no `checks`, it is the whole verdict.
        scope: what the verdict does and does not cover.
        unmeasured: properties that could not be measured, such as "noise". They make the verdict "Incomplete".
    """

    title: str
    subtitle: str
    summary: str
    scope: str
    checks: Sequence[Check] = ()
    highlights: Sequence[Highlight] = ()
    views: Sequence[View] = ()
    sections: Sequence[Section] = ()
    warnings: Sequence[str] = ()
    unmeasured: Sequence[str] = ()

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def checks_by_topic(self) -> dict[str, list[Check]]:
        """Failed topics come first, and each topic's checks are sorted by margin, the worst first."""
        topics: dict[str, list[Check]] = {}
        for check in sorted(self.checks, key=lambda check: check.margin):
            topics.setdefault(check.topic, []).append(check)
        names = dict.fromkeys(check.topic for check in self.checks)
        return {name: topics[name] for name in sorted(names, key=lambda name: topics[name][0].passed)}

    @property
    def status(self) -> Literal["fail", "incomplete", "pass", "neutral"]:
        if not self.passed:
            return "fail"
        return "incomplete" if self.unmeasured else "pass" if self.checks else "neutral"

    @property
    def verdict(self) -> str:
        flagged_topics = [topic for topic, checks in self.checks_by_topic.items() if not checks[0].passed]
        return {
            "fail": f"Flagged: {', '.join(flagged_topics)}",
            "incomplete": f"Incomplete: could not measure {', '.join(self.unmeasured)}",
            "pass": f"All {len(self.checks)} checks pass",
            "neutral": self.summary,
        }[self.status]
