"""The estimators' accuracy in large simulations."""

from pathlib import Path

import numpy as np
import pandas as pd

import monitor
from benchmarks.estimators import fresh
from benchmarks.measure import table
from monitor.estimators.methods import ESTIMATORS
from monitor.studies import estimators as study
from simulator.outcomes import PROCESSES

KARLAN = Path(__file__).parents[2] / "shared/data/karlan_list_2007.csv"


def main():
    reshuffled()
    accuracy()


def reshuffled(runs=2000):
    if not KARLAN.exists():
        print(f"\n{KARLAN} is absent, so its arms were not reshuffled.")
        return
    data, random = pd.read_csv(KARLAN), np.random.default_rng(fresh())
    outcomes = ["gave", "amount"]
    significant = np.zeros((len(outcomes), len(ESTIMATORS)))
    for run in range(runs):
        data["treatment"] = random.permutation(data["treatment"].to_numpy())
        found = monitor.analyze(
            data,
            arm="treatment",
            control=0,
            outcome=outcomes,
            covariates=["HPA", "freq", "dormant", "ltmedMRA", "couple", "female"],
            seed=run,
        )
        significant += np.reshape([each.p_value < 0.05 for each in found.estimates], (2, -1))
    row = table(f"Karlan and List, {runs:,} reshuffles", *(f"`{name}`" for name in ESTIMATORS))
    for outcome, counts in zip(outcomes, significant, strict=True):
        row(f"Significant on `{outcome}`", *(f"{count / runs:.2%}" for count in counts))


def accuracy(runs=1000, published=200):
    row = table(
        "Process",
        "Estimator",
        *("Runs", "Bias", "SD", "Mean SE", "Coverage", "Coverage less 95%, in SEs"),
        *(f"SD over that of {name}, same runs" for name in (study.ORACLE, "`mlrate`")),
    )
    for process_name, process in PROCESSES.items():
        found = study.simulate(process, runs, published, [fresh()])
        for name, estimates in found.items():
            own, *others = (
                study.measures(found[each][: len(estimates)], process.mean_effect)
                for each in (name, study.ORACLE, "mlrate")
            )
            row(
                process_name,
                name,
                own["Runs"],
                *(f"{own[key]:.3f}" for key in ("Bias", "SD", "Mean SE", "Coverage")),
                f"{(own['Coverage'] - 0.95) / np.sqrt(0.95 * 0.05 / own['Runs']):+.1f}",
                *(f"{own['SD'] / other['SD']:.3f}" for other in others),
            )
