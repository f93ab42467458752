"""Charts as SVG, which needs no script and no network to show."""

import io
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from monitor.result.plans import Outlook

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
GREY = "#777777"

_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "font.size": 10,
    "svg.fonttype": "none",  # the browser draws the text, so every script shows
    "svg.hashsalt": "abmon",
    "text.parse_math": False,  # an arm may be named $5$
}
# Matplotlib's settings are global.
_LOCK = threading.Lock()


@dataclass
class Chart:
    title: str
    pictures: list[bytes]


@contextmanager
def picture(chart: Chart, height: float = 3.0, left: float | None = None) -> Iterator[Axes]:
    """Axes to draw on, narrow enough for a phone. They join the chart when the block ends.

    Given the share of the width that is `left` of the axes, it need not measure the labels, which
    takes longer than drawing does.
    """
    with _LOCK, matplotlib.rc_context(_STYLE):
        figure = Figure((4.8, height), layout=None if left else "constrained")
        yield figure.subplots(gridspec_kw={"left": left, "right": 0.92, "bottom": 0.16})
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        chart.pictures.append(svg.getvalue())


def legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str]) -> None:
    short = [label if len(label) <= 24 else label[:23] + "…" for label in labels]
    columns = len(short) if sum(map(len, short)) + 7 * len(short) < 60 else 2
    figure: Any = axes.figure
    if figure.get_layout_engine():
        figure.legend(handles, short, loc="outside upper center", ncols=columns)
    else:
        figure.legend(handles, short, loc="upper center", ncols=columns)
        figure.subplots_adjust(top=0.94 - 0.07 * math.ceil(len(short) / columns))


def operating_curves(title: str, curves: Mapping[str, Sequence[Outlook]]) -> Chart:
    """The chance of winning, and the users needed, against the true lift."""
    chart = Chart(title, [])
    with picture(chart) as axes:
        lines = []
        for curve in curves.values():
            lifts = [each.lift for each in curve]
            lines += axes.plot(lifts, [each.p_treatment_wins for each in curve])
            axes.plot(
                lifts, [each.p_control_wins for each in curve], "--", color=lines[-1].get_color()
            )
        axes.set(xlabel="True lift", ylabel="B wins (solid), A wins (dashed)")
        axes.locator_params(axis="x", nbins=5)
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
        if len(curves) > 1:
            legend(axes, lines, list(curves))
    with picture(chart) as axes:
        lines = []
        for curve in curves.values():
            lines += axes.plot(lifts, [each.mean_users for each in curve])
            band = [each.users_p05 for each in curve], [each.users_p95 for each in curve]
            axes.fill_between(lifts, *band, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
        axes.set(xlabel="True lift", ylabel="Users per arm: mean and 90% band")
        axes.set_ylim(bottom=0)
        axes.locator_params(axis="x", nbins=5)
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        if len(curves) > 1:
            legend(axes, lines, list(curves))
    return chart
