"""Charts as plain data, and the one function that draws them."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..names import Look
from ..scoring.scorer import Floats

# In inches. A fixed layout draws several times faster than one that measures its text.
WIDTH, LEFT, RIGHT, PANEL_HEIGHT, COLUMN_GAP, ROW_GAP, LEGEND_LINE = 9.6, 0.95, 0.15, 1.45, 0.55, 0.62, 0.2
LEGEND_COLUMNS = 4
WORSE, BETTER, GUIDE = "#D55E00", "#0072B2", "#666666"
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GUIDE,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "ehrshift",
}


@dataclass(frozen=True)
class Series:
    label: str  # in the legend, unless empty
    look: Look
    x: Floats
    y: Floats
    bounds: tuple[Floats, Floats] | None = None
    joined: bool = False
    band: bool = False  # bounds as an area, not as bars
    hollow: bool = False


@dataclass
class Panel:
    title: str
    series: list[Series] = field(default_factory=list)
    ticks: Sequence[str] = ()  # names of the positions 0, 1, ...; none on a numeric axis
    level: float | None = None  # a horizontal guide
    better: int = 0  # the sign of the better side of `level`, to tint both sides
    shaded: Sequence[tuple[int, bool]] = ()  # (position, whether it is better)
    floor: float | None = None  # the lowest value shown


@dataclass(frozen=True)
class Chart:
    rows: Sequence[tuple[str, Sequence[Panel]]]  # each with its title
    x_label: str = ""
    y_label: str = ""
    same_scale: bool = False  # within each row


def draw(chart: Chart, synthetic: bool) -> bytes:
    """The chart as SVG."""
    named = {each.label: each for _, row in chart.rows for panel in row for each in panel.series if each.label}
    columns = max(len(row) for _, row in chart.rows)
    gap = ROW_GAP + 0.14 * max(tick.count("\n") for _, row in chart.rows for p in row for tick in [*p.ticks, ""])
    top = 0.4 + LEGEND_LINE * (math.ceil(len(named) / LEGEND_COLUMNS) + synthetic)
    height = top + len(chart.rows) * (PANEL_HEIGHT + gap) + 0.15 * bool(chart.x_label) - 0.2
    margins = LEFT + RIGHT + COLUMN_GAP * (columns - 1)
    ticks = max(sum(map(bool, panel.ticks)) for _, row in chart.rows for panel in row)
    width = max((WIDTH - margins) / columns, 1.6, 0.34 * ticks)
    page = margins + columns * width
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the text stays text, and the reader's fonts draw it
        figure = Figure((page, height))
        for index, (title, panels) in enumerate(chart.rows):
            bottom = height - top - PANEL_HEIGHT - index * (PANEL_HEIGHT + gap)
            middle = (bottom + PANEL_HEIGHT / 2) / height
            upright: dict[str, Any] = {"rotation": 90, "ha": "center", "va": "center"}
            figure.text(0.18 / page, middle, _fitted(title, 20, lines=2), weight="bold", **upright)
            figure.text(0.42 / page, middle, chart.y_label, size=8, **upright)
            row = []
            for column, panel in enumerate(panels):
                left = LEFT + column * (width + COLUMN_GAP)
                axes = figure.add_axes((left / page, bottom / height, width / page, PANEL_HEIGHT / height))
                if _panel(axes, panel):
                    row.append(axes)
            for axes in row if chart.same_scale else ():
                axes.set_ylim(min(each.get_ylim()[0] for each in row), max(each.get_ylim()[1] for each in row))
        figure.text((LEFT + page - RIGHT) / 2 / page, 0.08 / height, chart.x_label, ha="center")
        if synthetic:
            notice = "SYNTHETIC DATA: these results describe no real patients"
            figure.text(0.5, 1 - 0.16 / height, notice, ha="center", color="#A33C00", weight="bold")
        figure.legend(
            [Line2D([], [], **_style(each)) for each in named.values()],
            [_fitted(label, 28) for label in named],
            loc="upper center",
            bbox_to_anchor=(0.5, 1 - LEGEND_LINE * synthetic / height),
            ncols=LEGEND_COLUMNS,
            frameon=False,
            handlelength=3,
        )
        file = io.BytesIO()
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format")))
    return file.getvalue()


def _fitted(text: str, width: int, lines: int = 1) -> str:
    """Users' text, cut to fit and without the control characters that XML forbids."""
    wrapped = textwrap.wrap(re.sub(r"[\x00-\x1f\ufffe\uffff]", " ", text), width) or [""]
    return "\n".join(wrapped[:lines]) + "…" * (len(wrapped) > lines)


def _style(series: Series) -> dict[str, Any]:
    return {
        "color": series.look.colour,
        "marker": series.look.marker,
        "markersize": {"*": 7, "D": 3.8, "_": 7}.get(series.look.marker, 4.6),
        "markeredgewidth": 1.2 if series.look.marker == "_" else 0.7,
        "markerfacecolor": "white" if series.hollow else series.look.colour,
        "linestyle": series.look.line if series.joined else "none",
        "linewidth": 1.1,
    }


def _panel(axes: Axes, panel: Panel) -> bool:
    """Whether there was anything to draw."""
    axes.set_title(panel.title, size=9, y=1, pad=4)
    if not any(np.isfinite(series.y).any() for series in panel.series):
        axes.text(0.5, 0.5, "too few outcomes to show", ha="center", color=GUIDE, transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
        return False
    for series in panel.series:
        if series.bounds and series.band:
            axes.fill_between(series.x, *series.bounds, color=series.look.colour, alpha=0.13, linewidth=0)
        elif series.bounds:
            bars = np.column_stack([*series.bounds, np.full(len(series.x), np.nan)])  # one line, broken between bars
            axes.plot(np.repeat(series.x, 3), bars.ravel(), color=series.look.colour, linewidth=0.9)
        axes.plot(series.x, series.y, **_style(series))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if panel.ticks:
        labels = ["\n".join(_fitted(line, 16) for line in tick.split("\n")) for tick in panel.ticks]
        axes.set_xticks(range(len(labels)), labels)
        axes.set_xlim(-0.55, len(labels) - 0.45)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    if panel.level is not None:
        axes.axhline(panel.level, color=GUIDE, linewidth=0.8, zorder=1)
    low, high = axes.get_ylim()
    if panel.level is not None and panel.better:
        for edge, good in ((high, panel.better > 0), (low, panel.better < 0)):
            axes.axhspan(panel.level, edge, color=BETTER if good else WORSE, alpha=0.06, linewidth=0, zorder=0)
    for position, good in panel.shaded:
        axes.axvspan(position - 0.5, position + 0.5, color=BETTER if good else WORSE, alpha=0.15, linewidth=0, zorder=0)
    axes.set_ylim(low if panel.floor is None else panel.floor, high)
    return True
