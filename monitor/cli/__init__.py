"""The `abmon` command. Each command calls the function of its name, and prints the answer."""

import gc
import io
import logging
import os
import re
import sys

import typer

from monitor.cli import checking, monitoring, statistics, traffic  # noqa: F401 (they add commands)
from monitor.cli.shared import app
from monitor.errors import MonitorError, require


def main() -> None:
    # Idle BLAS threads spin, and loading libraries sets off the collector: each costs 0.2 s of CPU.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    gc.set_threshold(50_000)
    # aiokafka logs each failed connection before it raises the error that we report.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may be beyond the locale
    try:
        require(
            not re.search("[\ud800-\udfff]", "".join(sys.argv[1:])), "an argument is not UTF-8 text"
        )
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="abmon", standalone_mode=False))
    except MonitorError as error:
        problem = str(error)
    except typer.TyperException as error:
        problem = error.format_message()
    print("abmon:", *problem.split(), file=sys.stderr)
    sys.exit(2)
