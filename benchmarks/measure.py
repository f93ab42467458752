"""What the benchmarks share."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import psutil

from services.process import free_port

ABMON = [sys.executable, "-m", "monitor"]
PEERS = str(Path(sys.prefix, "peers/bin/python"))


def wait_for(check, seconds=900):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.1)
    return found


@contextmanager
def started(command, **options):
    process = subprocess.Popen(
        [str(word) for word in command], stdout=subprocess.DEVNULL, **options
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def serving(db, *options, **environment):
    return answering([*ABMON, "serve", "--db", db, *options], **environment)


@contextmanager
def answering(command, **environment):
    """A server that answers, as its process and its URL."""
    port = free_port()
    with started(
        [*command, "--port", port], env=os.environ | environment, stderr=subprocess.DEVNULL
    ) as process:

        def answers():
            assert process.poll() is None, "the service stopped"
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/readyz"):
                return True

        wait_for(answers)
        yield psutil.Process(process.pid), f"http://127.0.0.1:{port}"


def used(process):
    """The CPU seconds of a running process and of all that it has started."""
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def timed(command, output=os.devnull):
    """The wall seconds, CPU seconds and peak megabytes of a command."""
    began = time.perf_counter()
    with open(output, "wb") as file:
        process = subprocess.Popen([str(word) for word in command], stdout=file)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def cached(path):
    """Read a file, so that whoever is timed next does not pay for fetching it from the disk."""
    with open(path, "rb", buffering=0) as file:
        block = bytearray(1 << 20)
        while file.readinto(block):
            pass


def table(*headings):
    """Print a Markdown table's head, and give a function that prints one of its rows."""

    def row(*cells):
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    print()
    row(*headings)
    row(*["---"] * len(headings))
    return row


def target(path, beside, *measured, least=None, most=None, unit="{:,.2f}×"):
    """Add a row to the table that ends a run. Each figure must meet the bound, if there is one."""
    bound = holds = ""
    if least or most:
        bound = f"≥ {unit.format(least)}" if least else f"≤ {unit.format(most)}"
        holds = "yes" if (min(measured) >= least if least else max(measured) <= most) else "**no**"
    cells = path, beside, bound, "; ".join(map(unit.format, measured)), holds
    with open(os.environ.get("BENCH_TARGETS", os.devnull), "a") as file:
        print(" | ".join(cells), file=file)


def cpu(work, *arguments, **options):
    """The CPU seconds that a call takes, over all threads."""
    began = time.process_time()
    work(*arguments, **options)
    return time.process_time() - began
