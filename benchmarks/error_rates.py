"""The rules' error rates in large simulations."""

import secrets
import tempfile
from pathlib import Path

import numpy as np

import monitor
from benchmarks.measure import table
from benchmarks.planner import plan, spec


def main():
    false_winners()
    wrong_winners()
    calibration_and_adjustment()
    agreement()


def false_winners():
    row = table("No effect, 40,000 runs", "Alpha spending", "Always-valid")
    cases = {
        **{f"Rate {rate:.1%}": (rate, {}, {}) for rate in (0.001, 0.01, 0.2, 0.5)},
        **{f"Four arms, rate {rate:.1%}": (rate, {"arms": "ABCD"}, {}) for rate in (0.001, 0.5)},
        **{f"90/10, rate {rate:.1%}": (rate, {"weights": [9, 1]}, {}) for rate in (0.001, 0.5)},
        "Amounts, CV 2, rate 2%": (0.02, {"metric": "amount"}, {"gift_cv": 2}),
        "The same at 90/10": (0.02, {"metric": "amount", "weights": [9, 1]}, {"gift_cv": 2}),
        "`adjust`, R² 0.5, rate 20%": (0.2, {"adjust": True}, {"r2": 0.5}),
        "`adjust`, R² 0.3, rate 1%, 90/10": (
            0.01,
            {"adjust": True, "weights": [9, 1]},
            {"r2": 0.3},
        ),
    }
    for name, (rate, settings, options) in cases.items():
        users = round(10_400 * (1 - rate) / rate)  # the classical size
        tests = (
            spec(rule=rule, every=250, max_users=users * reach, **settings)
            for rule, reach in (("z-test", 1), ("always-valid", 10))
        )
        found = (plan(each, rate=rate, lifts=[0], runs=40_000, **options) for each in tests)
        row(name, *(f"{1 - each.lifts[0].p_undecided:.1%}" for each in found))


def wrong_winners():
    row = table("Defaults, 40,000 runs", "Worse arm wins at +5%", "At −5%", "Users per arm at +5%")
    cases = {
        **{f"Rate {rate:.2%}": (rate, {}) for rate in (0.0005, 0.01, 0.2)},
        "Rate 1%, split 90/10": (0.01, {"weights": [9, 1]}),
        "Rate 1%, amounts": (0.01, {"metric": "amount"}),
    }
    for name, (rate, settings) in cases.items():
        up, down = plan(spec(**settings), rate=rate, lifts=[0.05, -0.05], runs=40_000).lifts
        row(name, f"{up.p_worse_wins:.1%}", f"{down.p_worse_wins:.1%}", f"{up.mean_users:,.0f}")


def calibration_and_adjustment():
    row = table(
        "Rate 20%, a look every 250, 100,000 runs", "Wrong at +5%", "At −5%", "Users at +5%"
    )
    tuned = plan(spec(every=250), rate=0.2, lifts=[0], calibrate=True).stopping
    cases = {
        "Defaults": (spec(every=250), None),
        "Calibrated to 5%": (spec(**tuned), None),
        "Defaults with `adjust`, R² 0.5": (spec(every=250, adjust=True), 0.5),
    }
    for name, (settings, r2) in cases.items():
        up, down = plan(settings, rate=0.2, lifts=[0.05, -0.05], runs=100_000, r2=r2).lifts
        row(name, f"{up.p_worse_wins:.2%}", f"{down.p_worse_wins:.2%}", f"{up.mean_users:,.0f}")


def agreement(campaigns=300):
    settings, users, wrong = spec(every=100, mde=0.1) | {"covariates": []}, [], []
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        for _ in range(campaigns):
            traffic = {"users": 17_000, "impressions": 1.2, "seed": secrets.randbelow(2**32)}
            monitor.simulate(settings, rate=0.2, lift=0.1, to=log, **traffic)
            result = monitor.replay(settings, log, complete=True)
            users.append(result.looks[-1].total / 2)
            wrong.append(result.decision.winner == "A")
    (planned,) = plan(settings, rate=0.2, lifts=[0.1], runs=100_000).lifts
    row = table("Rate 20%, lift and `mde` 10%", "Worse arm wins", "Users per arm")
    errors = np.std(wrong) / campaigns**0.5, np.std(users) / campaigns**0.5
    row(
        f"{campaigns} campaigns through the engine",
        f"{np.mean(wrong):.1%} ± {errors[0]:.1%}",
        f"{np.mean(users):,.0f} ± {errors[1]:.0f}",
    )
    row("`plan`", f"{planned.p_worse_wins:.1%}", f"{planned.mean_users:,.0f}")
