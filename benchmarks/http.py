"""Events over HTTP, in batches and one at a time; and a service with little or nothing to do."""

import asyncio
import secrets
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import monitor
from benchmarks.measure import (
    ABMON,
    answering,
    serving,
    started,
    table,
    target,
    timed,
    used,
    wait_for,
)
from benchmarks.stream import SPEC
from services.kafka import kafka

EVENTS = 2_000_000
SINGLES = 60_000


def main():
    row = table("HTTP", "Events a CPU-second", "Beside", "Its events a CPU-second", "abmon's ratio")
    with tempfile.TemporaryDirectory() as folder:
        spec, log = Path(folder, "x.toml"), Path(folder, "log.jsonl")
        spec.write_text('name = "bench"\narms = ["A", "B"]\nafter_decision = "continue"')
        slower = []
        for impressions in (1, 6):
            traffic = {"users": EVENTS // impressions, "impressions": impressions}
            monitor.simulate(SPEC, rate=0.05, to=log, seed=secrets.randbelow(2**32), **traffic)
            lines = log.read_bytes().splitlines()
            batches = [b"\n".join(lines[at : at + 1000]) for at in range(0, len(lines), 1000)]
            own = len(lines) / posted(folder, batches, connections=1)
            other = len(lines) / timed([*ABMON, "replay", spec, log])[1]
            name = f"Batches of 1,000, {impressions} impressions a user"
            row(name, f"{own:,.0f}", "`replay`", f"{other:,.0f}", f"{own / other:.2f}×")
            slower.append(other / own)
        target("The time of batches of 1,000 over HTTP", "`replay`", *slower, most=3)
        own = SINGLES / posted(folder, lines[:SINGLES], connections=64)
        with answering([sys.executable, "-m", "benchmarks.peers.empty_route"]) as (process, url):
            before = used(process)
            asyncio.run(post(url, lines[:SINGLES], 64))
            other = SINGLES / (used(process) - before)
        name = "One event a request, 64 connections"
        row(name, f"{own:,.0f}", "An empty FastAPI route", f"{other:,.0f}", f"{own / other:.2f}×")
        target("The time of one event a request", "An empty FastAPI route", other / own, most=2)
    quiet()


def posted(folder, bodies, connections):
    """The service's CPU seconds until it has stored the bodies and counted their users."""
    name = Path(folder, secrets.token_hex(4))
    db, log = name.with_suffix(".db"), name.with_suffix(".jsonl")
    log.write_bytes(b"\n".join(bodies))
    expected = monitor.replay(SPEC, log).arms
    monitor.create(SPEC, db=db)
    with serving(db) as (process, url):
        before = used(process)
        asyncio.run(post(url, bodies, connections))
        wait_for(lambda: monitor.status("bench", db=db).arms == expected)
        return used(process) - before


async def post(url, bodies, connections):
    """On bare sockets, since an HTTP library would be slower than either server."""
    waiting = iter(bodies)

    async def connection():
        reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        for body in waiting:
            head = b"POST /api/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
            writer.write(head % len(body) + body)
            assert (await reader.readuntil(b"}")).startswith(b"HTTP/1.1 200")
        writer.close()

    await asyncio.gather(*(connection() for _ in range(connections)))


def quiet(seconds=40):
    row = table("Share of a core", "Idle", "50 events a second")
    live = {"name": "live", "arms": ["A", "B"], "window": "10s", "lateness": "2s"}
    with tempfile.TemporaryDirectory() as folder, kafka() as broker, ExitStack() as stack:
        spec = Path(folder, "live.toml")
        spec.write_text('name = "live"\narms = ["A", "B"]\nwindow = "10s"\nlateness = "2s"')
        doors = {"HTTP": [], "Kafka": ["--kafka", broker, "--topic", "trickle"]}
        services = []
        for door, options in doors.items():
            monitor.create(live, db=f"{folder}/{door}.db")
            services.append(stack.enter_context(serving(f"{folder}/{door}.db", *options)))

        def shares():
            time.sleep(10)
            before = [used(process) for process, _ in services]
            time.sleep(seconds)
            return [(used(p) - was) / seconds for (p, _), was in zip(services, before, strict=True)]

        idle = shares()
        traffic = ["--rate", 0.05, "--users", 5000, "--duration", "300s", "--live", "--to"]
        for to in (services[0][1], f"kafka://{broker}/trickle"):
            stack.enter_context(started([*ABMON, "simulate", spec, *traffic, to]))
        for door, *figures in zip(doors, idle, shares(), strict=True):
            assert monitor.status("live", db=f"{folder}/{door}.db").counts.events > 30 * seconds
            row(door, *(f"{share:.1%}" for share in figures))
            target(f"Idle, {door}", "A core", figures[0], most=0.01, unit="{:.1%}")
            target(f"50 events a second, {door}", "A core", figures[1], most=0.05, unit="{:.1%}")
