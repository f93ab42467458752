"""Each command from start to exit, on a small and a large experiment."""

import secrets
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import httpx
import pyarrow as pa

import monitor
from benchmarks.measure import ABMON, serving, table, target, timed
from services.kafka import kafka

SPEC = """
name = "bench"
arms = ["A", "B"]
covariates = ["prior_gifts", "last_gift", "country"]
after_decision = "continue"
"""
USERS = (100_000, 1_000_000)  # three impressions each
PAGES = {
    "The experiment's page": "/experiments/bench",
    "Its chart of looks": "/charts/path/bench",
    "The home page": "/",
    "`/metrics`": "/metrics",
}
FEW = pa.Table.from_pylist(
    [
        {"type": kind, "user_id": arm, "arm": arm, "timestamp": 1_700_000_000}
        for kind in ("impression", "donation")
        for arm in "AB"
    ]
)


def main():
    results = defaultdict(list)
    with kafka() as broker:
        for users in USERS:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "x.toml").write_text(SPEC)
                for name, line in commands(folder, users, broker).items():
                    wall, cpu, memory = timed([*ABMON, *line.split()])
                    results[name].append((cpu, f"{wall:.1f} s, {cpu:.1f} CPU-s, {memory:,.0f} MB"))
                for name, wall in pages(f"{folder}/abmon.db"):
                    results[name].append((wall, f"{1000 * wall:.0f} ms"))
    row = table("Command", *(f"{users:,} users" for users in USERS), "Growth")
    growths = {name: large[0] / small[0] for name, (small, large) in results.items()}
    for name, sizes in results.items():
        row(name, *(cell for _, cell in sizes), f"{growths[name]:.1f}×")
    worst = max(growths, key=growths.get)
    target(f"Ten times the users; at worst {worst}", "Itself", growths[worst], most=10)
    starts()


def pages(db):
    """The wall seconds of each page's first answer, once another has loaded the libraries."""
    with serving(db) as (_, url), httpx.Client(base_url=url, trust_env=False) as client:
        monitor.replay({"name": "other", "arms": ["A", "B"]}, FEW, complete=True, db=db)
        for path in ("/experiments/other", "/charts/posteriors/other"):
            client.get(path).raise_for_status()
        for name, path in PAGES.items():
            yield name, client.get(path).raise_for_status().elapsed.total_seconds()


def starts():
    """The least wall time of seven runs."""
    row = table("Start", "Seconds", "Share of `import scipy.stats`")
    with tempfile.TemporaryDirectory() as folder:
        spec, log, db = (f"{folder}/{name}" for name in ("x.toml", "log.jsonl", "abmon.db"))
        Path(spec).write_text(SPEC.replace('"continue"', '"continue"\n[stopping]\nmde = 0.01'))
        timed([*ABMON, "simulate", spec, "--rate", 0.05, "--users", 50_000, "--to", log])
        timed([*ABMON, "replay", spec, log, "--db", db])
        limit = min(timed([sys.executable, "-c", "import scipy.stats"])[0] for _ in range(7))
        lines = {
            "--help": 1 / 3,
            f"status bench --db {db}": 1,
            "evaluate --arm A=5/25 --arm B=4/25": 1,
        }
        for line, most in lines.items():
            wall = min(timed([*ABMON, *line.split()])[0] for _ in range(7))
            row(name := f"`abmon {line.split()[0]}`", f"{wall:.2f}", f"{wall / limit:.2f}")
            target(f"The time of {name}", "`import scipy.stats`", wall / limit, most=most)


def commands(folder, users, broker):
    spec, log, db = (f"{folder}/{name}" for name in ("x.toml", "log.jsonl", "abmon.db"))
    simulate = f"simulate {spec} --rate 0.05 --users {users} --seed {secrets.randbelow(2**32)} --to"
    return {
        "`simulate` to a file": f"{simulate} {log}",
        "`simulate` to Kafka": f"{simulate} kafka://{broker}/simulated",
        "`send` to Kafka": f"send {log} --to kafka://{broker}/sent",
        "`replay`": f"replay {spec} {log}",
        "`replay --db`": f"replay {spec} {log} --db {db}",
        "`status`": f"status bench --db {db}",
        "`close`, with no service": f"close bench --db {db}",
        "`report`": f"report bench --db {db} --out {folder}/report.html",
        "`export --what users`": f"export bench --db {db} --what users --out {folder}/users.csv",
        "`export --what events`": f"export bench --db {db} --what events --out {folder}/x.parquet",
    }
