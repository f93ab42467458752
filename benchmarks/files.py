"""`replay` of JSON Lines to the decision, beside a notebook's ways to count the same file."""

import json
import secrets
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import ABMON, cached, table, target, timed

SPEC = 'name = "bench"\narms = ["A", "B"]\nafter_decision = "continue"'
RIVALS = {
    "Polars": "polars",
    "pandas with pyarrow": "pandas",
    "The limit: one DuckDB query": "duckdb",
}


def main(events=10_000_000):
    shapes = [compare(events, impressions) for impressions in (1, 6)]
    faster = (min(each["polars"], each["pandas"]) / each["replay"] for each in shapes)
    target("`replay`", "The faster of Polars and pandas", *faster, least=1.5)
    slower = (each["replay"] / each["duckdb"] for each in shapes)
    target("`replay`'s time", "One DuckDB query", *slower, most=1.3)
    ahead = (each["replay"] / each["simulate"] for each in shapes)
    target("`simulate` to a file", "`replay` of it", *ahead, least=1)


def compare(events, impressions):
    """Each one's CPU seconds."""
    title = f"{events:,} events in a file, {impressions} impressions a user"
    row, spent = table(title, "CPU seconds", "`replay`'s ratio", "Notes"), {}
    with tempfile.TemporaryDirectory() as folder:
        spec, log, out = (Path(folder, name) for name in ("x.toml", "log.jsonl", "out"))
        spec.write_text(SPEC)

        def measure(name, key, command):
            wall, spent[key], peak = timed(command, out)
            ratio = f"{spent[key] / spent['replay']:.2f}×" if key in RIVALS.values() else ""
            row(name, f"{spent[key]:.1f}", ratio, f"{wall:.1f} s, {peak:,.0f} MB")
            cached(log)

        traffic = f"--rate 0.05 --users {events // impressions} --impressions {impressions}"
        traffic += f" --seed {secrets.randbelow(2**32)}"
        simulate = [*ABMON, "simulate", spec, *traffic.split(), "--to", log]
        measure("`abmon simulate`, writing it", "simulate", simulate)
        measure("`abmon replay`", "replay", [*ABMON, "replay", spec, log, "--complete", "--json"])
        arms = json.loads(out.read_text())["arms"]
        totals = [{arm["arm"]: arm[key] for arm in arms} for key in ("users", "conversions")]
        for name, peer in RIVALS.items():
            measure(name, peer, [sys.executable, "-m", "benchmarks.peers.frames", peer, log])
            assert json.loads(out.read_text()) == totals, name
    return spent
