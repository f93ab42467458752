"""The charts of a result, for the pages and the report."""

from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter, StrMethodFormatter
from numpy.typing import NDArray

from monitor.render.charts import COLOURS, GREY, Chart, legend, picture
from monitor.result import Arm, Result

# Past this many, only the control and the likeliest winners are drawn.
MAX_CURVES = 7


def posteriors(result: Result) -> Chart:
    amounts = result.metric == "amount"
    chart = Chart("Posteriors", [])
    control, *others = result.arms
    others.sort(key=lambda arm: -(arm.prob_best or 0))
    arms = [arm for arm in result.arms if arm is control or arm in others[: MAX_CURVES - 1]]
    with picture(chart, left=0.08) as axes:
        lines = []
        for arm in arms:
            places, density = _density(arm, amounts)
            lines += axes.plot(places, density)
            axes.fill_between(places, density, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
        axes.set(xlabel="Money per user" if amounts else "Share of users who give", yticks=[])
        axes.set_ylim(bottom=0)
        axes.spines["left"].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        if not amounts:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        legend(axes, lines, [arm.arm for arm in arms])
    return chart


def path(result: Result) -> Chart:
    chart = Chart("Path", [])
    looks = [look for look in result.looks if look.statistic is not None]
    users = [look.total / len(look.arms) for look in looks]
    statistic, threshold = np.array([(look.statistic, look.threshold) for look in looks], float).T
    with picture(chart, left=0.18) as axes:
        if result.rule == "expected-cost":
            # A sure leader's cost falls off any scale, and is drawn along the bottom.
            statistic = np.maximum(statistic, threshold / 100)
            axes.set(yscale="log", ylabel="Cost of picking the leader")
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.minorticks_off()
            if statistic.max() < 300 * statistic.min():
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            lines = [axes.axhline(threshold[-1], linestyle="--", color=GREY)]
        else:
            reach = max(6, 1.1 * np.abs(statistic).max())
            axes.set(ylim=(-reach, reach), ylabel="z: best treatment against control")
            lines = axes.plot(users, threshold, users, -threshold, ls="--", marker="_", c=GREY)[:1]
        lines += axes.plot(users, statistic, marker="." if len(looks) < 40 else "")
        labels = ["Threshold", "At each look"]
        numbers = np.array([look.number for look in looks])
        last = (result.decision and result.decision.look) or np.inf
        crossed = statistic < threshold if result.rule == "expected-cost" else statistic > threshold
        marks: Any = (
            ("Too soon to stop", crossed & (numbers < last), {"color": GREY, "mfc": "white"}),
            ("Decision", numbers == last, {"color": COLOURS[1], "markersize": 9}),
        )
        for label, chosen, style in marks:
            if chosen.any():
                lines += axes.plot(np.array(users)[chosen], statistic[chosen], "o", **style)
                labels.append(label)
        axes.set(xlabel="Settled users per arm", xlim=(0, 1.05 * users[-1]))
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        legend(axes, lines, labels)
    return chart


def _density(arm: Arm, amounts: bool) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A normal curve for amounts, and for rates the Beta with the posterior's mean and spread."""
    mean, spread = arm.posterior_mean or 0, arm.posterior_sd or 1
    places = mean + spread * np.linspace(-4.5, 4.5, 121)
    size = mean * (1 - mean) / spread**2 - 1
    if amounts or size <= 0:
        log = -0.5 * ((places - mean) / spread) ** 2
    else:
        places = np.linspace(max(places[0], mean / 50), min(places[-1], 1 - (1 - mean) / 50), 121)
        log = (mean * size - 1) * np.log(places) + ((1 - mean) * size - 1) * np.log1p(-places)
    density = np.exp(log - log.max())
    return places, density / np.trapezoid(density, places)
