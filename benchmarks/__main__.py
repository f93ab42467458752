"""Run the benchmarks named on the command line, or all those of speed, and list their targets."""

import os
import subprocess
import sys
import tempfile

from benchmarks.measure import table

# `error_rates`, `accuracy` and `alarms` are long simulations, which run only by name.
SPEED = ["stream", "files", "http", "cost", "commands", "planner", "estimators", "latency", "scale"]

with tempfile.NamedTemporaryFile("r") as targets:
    # Each in a process of its own: a child's peak memory starts from its parent's.
    for name in sys.argv[1:] or SPEED:
        subprocess.run(
            [sys.executable, "-c", f"from benchmarks.{name} import main; main()"],
            env=os.environ | {"BENCH_TARGETS": targets.name},
            check=True,
        )
    if rows := targets.read().splitlines():
        row = table("Path", "Beside", "Target", "Measured", "Holds")
        for each in rows:
            row(each)
