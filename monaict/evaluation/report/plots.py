"""Plots as inline SVG."""

import io
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from monaict.evaluation.report.content import Plot

_COLORS = ("#1f63b5", "#c4560c", "#1c7c54", "#8a4bb0", "#9a7b00", "#b52f5c", "#0b8a9a", "#55616e")
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "monaict",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e9ecef",
    "legend.framealpha": 0.9,
    "legend.edgecolor": "#dfe3e8",
}
_MAX_MARKERS_PER_LINE = 16


def render_svg(plot: Plot) -> str:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(5.2, 3.1))
        # Fixed margins, because a layout engine draws the figure twice.
        axes = figure.add_axes((0.125, 0.15, 0.86, 0.83))
        if plot.baseline is not None:
            axes.axhline(plot.baseline, color="#9aa3ad", linewidth=0.8)
        handles, labels = [], []
        for line in plot.lines:
            is_short = len(line.x) <= _MAX_MARKERS_PER_LINE
            handle = axes.errorbar(
                line.x,
                line.y,
                line.error,
                color=_COLORS[line.color_index % len(_COLORS)],
                linestyle="none" if line.style == "points" else line.style,
                linewidth=1.7 if line.style == "solid" else 1.1,
                marker="o" if is_short or line.style == "points" else "",
                markersize=3.5 if is_short else 2.5,
            )
            if line.label:
                handles.append(handle)
                labels.append(line.label)
        axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
        if all(isinstance(x, int) for line in plot.lines for x in line.x):
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        if handles:
            axes.legend(handles, labels, fontsize=8)
        buffer = io.StringIO()
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    document = buffer.getvalue()
    return document[document.index("<svg") :]
