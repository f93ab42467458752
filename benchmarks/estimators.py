"""The estimators' speed and memory beside their peers."""

import secrets
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.csv import CSVWriter

import monitor
from benchmarks.measure import ABMON, cpu, table, target, timed
from monitor import duck
from monitor.events import files
from monitor.events.decode import Decoder
from monitor.events.sources import File
from monitor.experiment import Mapping
from monitor.store.database import Database
from monitor.store.log import Log
from simulator.outcomes import COVARIATES, PROCESSES

X = [f"x{place}" for place in range(1, COVARIATES + 1)]


def main():
    memory()  # first, because a child's peak memory starts from its parent's
    peers()
    learners()


def fresh():
    return secrets.randbelow(2**32)


def frame(users, process="Non-linear, varying"):
    draw = PROCESSES[process].draw(users, np.random.default_rng(fresh()))
    columns = dict(zip(X, draw.covariates, strict=True))
    return pd.DataFrame({"arm": draw.treated.astype(int), "y": draw.outcome, **columns})


def ours(data, estimator, covariates=X, **options):
    (found,) = monitor.analyze(
        data,
        arm="arm",
        control=0,
        outcome="y",
        covariates=covariates,
        estimators=[estimator],
        **options,
    ).estimates
    return found.effect, found.std_error


def peers():
    import polars as pl
    import pyfixest
    import tea_tasting as tt
    from threadpoolctl import threadpool_limits

    def fixest(data, interacted):
        terms = " + ".join(X)
        if interacted:
            data, terms = data.assign(**(data[X] - data[X].mean())), f"arm * ({terms})"
        fit = pyfixest.feols(
            f"y ~ arm + {terms}", data, vcov="HC1", copy_data=False, store_data=False, lean=True
        )
        return fit.coef()["arm"], fit.se()["arm"]

    def tea(data, covariate):
        found = tt.Experiment({"y": tt.Mean("y", covariate)}, variant="arm").analyze(data)["y"]
        return found.effect_size, found.effect_size / found.statistic

    data = frame(1_000_000)
    tables = {"pandas": data, "Polars": pl.from_pandas(data), "Arrow": pa.table(data)}
    cases = [
        ("ols_int", X, "pandas", "pyfixest", fixest, True),
        ("ols_adj", X, "pandas", "pyfixest", fixest, False),
        *(("dim", [], kind, "tea-tasting", tea, None) for kind in tables),
        *(("cuped", X[:1], kind, "tea-tasting", tea, X[0]) for kind in tables),
    ]
    row = table("1,000,000 × 10", "Table", "abmon, CPU ms", "Peer", "Peer, CPU ms", "Ratio")
    ratios = defaultdict(list)
    # Idle threads spin, which would count against whoever uses them.
    with threadpool_limits(1):
        for estimator, covariates, kind, name, peer, option in cases:
            own = (tables[kind], estimator, covariates)
            (effect, error), expected = ours(*own), peer(tables[kind], option)
            np.testing.assert_allclose(effect, expected[0], rtol=1e-8)
            np.testing.assert_allclose(error, expected[1], rtol=0.02)
            turns = [(cpu(ours, *own), cpu(peer, tables[kind], option)) for _ in range(9)]
            mine, theirs = np.median(turns, axis=0)
            times = f"{mine * 1000:.1f}", name, f"{theirs * 1000:.1f}"
            row(f"`{estimator}`", kind, *times, f"{theirs / mine:.1f}")
            ratios[name].append(theirs / mine)
    target("`ols_int`; `ols_adj`", "pyfixest", *ratios["pyfixest"], least=4)
    target("`dim` and `cuped`, at worst", "tea-tasting", min(ratios["tea-tasting"]), least=1)


def learners():
    ratios = defaultdict(list)
    row = table("`mlrate`", "Rows", "Default, CPU s", "Published, CPU s", "Ratio")
    for learner in ("default", "xgboost"):
        ours(frame(2000), "mlrate", learner=learner)  # to import their libraries
    for process in ("Non-linear, varying", "Interactions, constant"):
        for users, sets in ((2000, 8), (200_000, 1)):
            frames = [frame(users, process) for _ in range(sets)]
            mine, theirs = (
                np.mean([cpu(ours, data, "mlrate", learner=learner) for data in frames])
                for learner in ("default", "xgboost")
            )
            row(process, f"{users:,}", f"{mine:.3f}", f"{theirs:.3f}", f"{theirs / mine:.1f}")
            ratios[users].append(theirs / mine)
    for users, least in ((2000, 5), (200_000, 2)):
        target(f"`mlrate`, {users:,} rows", "The published learner", *ratios[users], least=least)


def memory(users=10_000_000):
    row = table(f"{users:,} users, all six estimators", "Seconds", "CPU seconds", "Peak MB")

    def measure(name, line):
        figures = timed([*ABMON, *line.split()])
        row(name, *(f"{figure:,.0f}" for figure in figures))
        return figures[-1]

    with tempfile.TemporaryDirectory() as folder:
        options = f"--arm arm --control 0 --outcome y --covariates {','.join(X)}"
        for kind, writer in {"Parquet": pq.ParquetWriter, "CSV": CSVWriter}.items():
            with writer(f"{folder}/users", pa.table(frame(1)).schema) as file:
                for _ in range(20):
                    file.write_table(pa.table(frame(users // 20)))
            measure(f"`analyze`, {kind}, 10 covariates", f"analyze {folder}/users {options}")
        timed([sys.executable, "-c", f"import {__name__} as b; b.store({folder!r}, {users})"])
        peak = measure("`close`, 3 covariates and a segment", f"close bench --db {folder}/abmon.db")
    target(f"Memory to close {users:,} users", "", peak, most=4096, unit="{:,.0f} MB")


def store(folder, users):
    """Fill a database as a service would, with about one event a user."""
    traits = {"covariates": ["prior_gifts", "last_gift", "country"], "segments": ["country"]}
    spec = {"name": "bench", "arms": ["A", "B"], "after_decision": "continue", **traits}
    log, db = Path(folder, "log.jsonl"), f"{folder}/abmon.db"
    monitor.simulate(spec, to=log, rate=0.05, users=users, impressions=1, seed=fresh())
    monitor.create(spec, db=db)
    with Database(db) as database, duck.connect() as connection:
        for _, batch in files.read(Decoder(connection, Mapping()), [File(log.name, str(log))]):
            Log(database).append(batch)
