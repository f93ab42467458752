"""The planner's speed beside a sampling loop."""

import secrets

import numpy as np

import monitor
from benchmarks.measure import cpu, table, target


def spec(arms="AB", metric="conversion", weights=None, **stopping):
    table = {"name": "x", "arms": list(arms), "metric": metric, "weights": weights}
    return {**table, "covariates": ["prior_gifts"], "stopping": stopping}


def plan(spec, **options):
    return monitor.plan(spec, seed=secrets.randbelow(2**32), **options)


def sampling_loop(lifts, runs):
    """The default rule at a 20% rate as an essay would write it: 10,000 Beta draws a look."""
    random = np.random.default_rng()
    for rates in np.repeat(0.2 * (1 + np.outer(lifts, [0, 1])), runs, axis=0):
        users, conversions = 0, np.zeros(2, int)
        while True:
            users, conversions = users + 250, conversions + random.binomial(250, rates)
            draws = np.array(
                [random.beta(1 + each, 1 + users - each, 10_000) for each in conversions]
            )
            leader, best = draws[conversions.argmax()], draws.max(axis=0)
            allowed = conversions.max() >= 400 or (leader == best).mean() >= 0.9999
            if conversions.max() >= 6000 or (allowed and 1 - leader.mean() / best.mean() < 0.00125):
                break


def main():
    lifts = np.linspace(-0.2, 0.2, 21).round(2).tolist()
    row = table("Job", "CPU seconds", "Against")
    loop = cpu(sampling_loop, lifts, 30) / (21 * 30)
    whole = cpu(plan, spec(every=250), rate=0.2, lifts=lifts)
    row("21 lifts × 10,000 runs", f"{whole:.2f}", f"{loop * 210_000 / whole:,.0f}× the loop, a run")
    tuning = cpu(plan, spec(every=250), rate=0.2, calibrate=True)
    row("`--calibrate`", f"{tuning:.1f}", f"{tuning / whole:.1f} such plans")
    target("`plan`", "A loop of Beta draws", loop * 210_000 / whole, least=1000, unit="{:,.0f}×")
    target("The time of `plan --calibrate`", "`plan`", tuning / whole, most=10)
    for name, settings, options in (
        ("Rate 0.05%", spec(), {}),
        ("...z-test", spec(rule="z-test"), {}),
        ("...four arms", spec("ABCD"), {}),
        ("...amounts", spec(metric="amount"), {}),
        ("...`--calibrate`", spec(), {"calibrate": True}),
    ):
        row(f"{name}, 5 lifts", f"{cpu(plan, settings, rate=0.0005, **options):.1f}", "")
