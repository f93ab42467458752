"""Kafka to a stored decision, one event a record, beside other stream processors."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import psutil
import psycopg

import monitor
from benchmarks.measure import (
    PEERS,
    cpu,
    peak_megabytes,
    serving,
    started,
    table,
    target,
    used,
    wait_for,
)
from monitor.store.database import Database
from monitor.store.log import Log
from monitor.store.registry import Registry
from services.kafka import kafka
from services.postgres import postgres

SPEC = {"name": "bench", "arms": ["A", "B"], "after_decision": "continue"}
EVENTS = 2_000_000
# The slowest peers get the first events only, since they would take many minutes over them all.
RIVALS = {
    "with_bytewax": ("Bytewax, without recovery", PEERS, 1),
    "with_quix": ("Quix Streams", PEERS, 0.2),
    "with_quix_dict": ("Quix Streams, with its state in a dict", PEERS, 1),
    "usual_faust": ("Faust, with a Record and a Table", sys.executable, 0.05),
    "bare_consumer": ("The limit: confluent-kafka, only decoding", PEERS, 1),
}


def main():
    shapes = []
    with kafka() as broker:
        for impressions in (1, 6):
            with tempfile.TemporaryDirectory() as folder, postgres() as url:
                shapes.append(compare(broker, url, Path(folder), impressions))

    def over(*peers):
        return (each["PostgreSQL"] / max(map(each.get, peers)) for each in shapes)

    path, processors = "Kafka to a decision", ("with_bytewax", "with_quix", "with_quix_dict")
    target(path, "The faster of Bytewax and Quix Streams", *over(*processors), least=2)
    target(path, RIVALS["usual_faust"][0], *over("usual_faust"), least=40)
    target(path, RIVALS["bare_consumer"][0], *over("bare_consumer"))
    ahead = (each["simulate"] / max(each["SQLite"], each["PostgreSQL"]) for each in shapes)
    target("`simulate` to Kafka", "Intake from Kafka", *ahead, least=1)


def compare(broker, url, folder, impressions):
    """Each one's events a CPU-second."""
    row = table(
        f"Kafka, {impressions} impressions a user", "Events a CPU-second", "abmon's ratio", "Notes"
    )
    log, rates = folder / "log.jsonl", {}
    traffic = {"users": EVENTS // impressions, "impressions": impressions, "rate": 0.05}
    traffic["seed"] = secrets.randbelow(2**32)
    events = monitor.simulate(SPEC, to=log, **traffic).events
    sending = cpu(monitor.simulate, SPEC, to=f"kafka://{broker}/simulated", **traffic)
    rates["simulate"] = events / sending
    row("`simulate`, sending them", f"{round(rates['simulate'], -3):,.0f}", "", "")
    topics = {}
    for share in {share for *_, share in RIVALS.values()}:
        topics[share] = topic = f"bench-{impressions}-{share}"
        produce = [PEERS, "-m", "benchmarks.peers.keyed_producer", broker, topic, log]
        subprocess.run([*produce, str(int(events * share))], check=True)

    expected = monitor.replay(SPEC, log)
    for name, db in (("SQLite", f"{folder}/abmon.db"), ("PostgreSQL", url)):
        with server_cpu(db) as server:
            rates[name], notes = service_rate(broker, topics[1], db, events, expected)
        notes += f"; the database server {server[0]:.1f} CPU-s" * bool(server[0])
        row(f"abmon on {name}", f"{round(rates[name], -3):,.0f}", "", notes)
    for module, (name, python, share) in RIVALS.items():
        rates[module], notes = peer_rate(
            python, module, broker, topics[share], log, int(events * share)
        )
        ratio = rates["PostgreSQL"] / rates[module]
        row(name, f"{round(rates[module], -2):,.0f}", f"{ratio:.2f}×", notes)
    return rates


def service_rate(broker, topic, db, events, expected):
    """From its first commit until its last look is stored."""
    monitor.create(SPEC, db=db)
    with serving(db, "--kafka", broker, "--topic", topic) as (process, _), Database(db) as database:
        first = wait_for(lambda: Log(database).totals()["accepted"])
        spent, began = used(process), time.monotonic()
        wait_for(lambda: Registry(database).stamps()[0].looks == expected.looks[-1].number)
        spent, wall = used(process) - spent, time.monotonic() - began
        peak = peak_megabytes(process)
        wait_for(lambda: monitor.status("bench", db=db).arms == expected.arms, 60)
    assert monitor.status("bench", db=db).decision == expected.decision
    return (events - first) / spent, f"{wall:.1f} s, {peak:,.0f} MB"


@contextmanager
def server_cpu(db):
    """Gives a list that afterwards holds the CPU seconds that the PostgreSQL server used."""
    spent = [0]
    if not db.startswith("postgresql"):
        yield spent
        return
    with psycopg.connect(db) as connection:
        server = psutil.Process(connection.info.backend_pid).parent()
    before = used(server)
    yield spent
    time.sleep(0.5)  # for its connections' processes to end
    spent[0] = used(server) - before


def peer_rate(python, module, broker, topic, log, events):
    """Its events a CPU-second, once its totals prove right."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"TOPIC": topic, "EVENTS": events, "FOLDER": folder, "BROKER": broker}
        environment = os.environ | {f"BENCH_{key}": str(value) for key, value in settings.items()}
        path, head = Path(folder, "answer.json"), Path(folder, "head.jsonl")
        with started(
            [python, "-m", f"benchmarks.peers.{module}", "worker"], env=environment
        ) as peer:
            wait_for(lambda: peer.poll() or (path.exists() and path.read_text()))
            peak = peak_megabytes(peer)
        answer = json.loads(path.read_text())
        if module != "bare_consumer":
            with log.open("rb") as file:
                head.write_bytes(b"".join(islice(file, events)))
            for arm in monitor.replay(SPEC, head, complete=True).arms:
                found = [answer["totals"][f"{arm.arm} {key}"] for key in ("users", "conversions")]
                assert found == [arm.users, arm.conversions], module
    return events / answer["cpu"], f"{answer['wall']:.1f} s, {peak:,.0f} MB for {events:,} events"
