"""From the event that allows a decision to its being visible, at 10,000 events a second."""

import asyncio
import json
import secrets
import tempfile
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import numpy as np
from aiokafka import AIOKafkaProducer

import monitor
from benchmarks.measure import ABMON, serving, started, table, target, wait_for
from services.kafka import kafka
from services.postgres import postgres

RATE = 10_000
DECISIONS, AT_ONCE = 100, 10
SECONDS = 240  # of background traffic, which must outlast them
LOAD = {"name": "load", "arms": ["A", "B"], "window": "1h", "after_decision": "continue"}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        notice = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.heard[notice["type"], notice["data"]["experiment"]] = time.monotonic()
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def main():
    row = table(
        "Door, at p50 / p99", "Events a second", "API", "Metrics", "Webhook", "Pages", "Charts"
    )
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        log = Path(folder, "log.parquet")
        traffic = {
            "users": RATE * SECONDS // 3,
            "duration": "100h",
            "seed": secrets.randbelow(99999),
        }
        events = monitor.simulate(LOAD, rate=0.05, to=log, **traffic).events
        speed = 100 * 3600 * RATE / events

        def door(name, db, broker, most):
            rate, waits = measured(db, broker, log, speed)
            spreads = [np.percentile(each, [50, 99]) * 1000 for each in waits.values()]
            row(name, f"{rate:,.0f}", *(f"{p50:.0f} / {p99:.0f} ms" for p50, p99 in spreads))
            p99, unit = [high for _, high in spreads], "{:,.0f} ms"
            target(
                f"A decision at p99, {name}",
                "API; metrics; webhook",
                *p99[:3],
                most=most,
                unit=unit,
            )
            target("...and meanwhile", "Pages; charts", *p99[3:], most=200, unit=unit)

        door("HTTP, SQLite", f"{folder}/abmon.db", None, 1000)
        door(
            "Kafka, PostgreSQL", stack.enter_context(postgres()), stack.enter_context(kafka()), 2000
        )


def measured(db, broker, log, speed):
    monitor.create(LOAD, db=db)
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        receiver.heard = {}
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        options = ["--webhook", f"http://127.0.0.1:{receiver.server_port}"]
        options += ["--kafka", broker, "--topic", "events"] if broker else []
        with serving(db, *options, ABMON_WEBHOOK_SECRET="c2VjcmV0") as (_, url):
            to = f"kafka://{broker}/events" if broker else url
            with started([*ABMON, "send", log, "--to", to, "--speed", speed]):
                wait_for(lambda: monitor.list_experiments(db=db)[0].looks)
                figures = asyncio.run(probe(url, broker, db, receiver.heard))
        receiver.shutdown()
    return figures


async def probe(url, broker, db, heard):
    client = httpx.AsyncClient(base_url=url, timeout=60, trust_env=False)
    producer = AIOKafkaProducer(bootstrap_servers=broker) if broker else None
    waits = {name: [] for name in ("API", "Metrics", "Webhook", "Pages", "Charts")}

    async def send(events):
        body = "\n".join(map(json.dumps, events)).encode()
        await (
            producer.send_and_wait("events", body)
            if producer
            else client.post("/api/events", content=body)
        )

    async def until(path, words):
        while words not in (await client.get(path)).text:
            await asyncio.sleep(0.025)
        return time.monotonic()

    async def records():
        text = (await client.get("/metrics")).text
        return float(text.split('abmon_records_total{outcome="accepted"}')[1].split()[0])

    async def begin(names):
        """Experiments that are running, and one event short of a decision."""
        for name in names:
            spec = {**LOAD, "name": name, "stopping": {"every": 100}}
            (await client.post("/api/experiments", json=spec)).raise_for_status()
        await send([event for name in names for event in campaign(name)])
        for name in names:
            await until(f"/api/experiments/{name}", '"pending":100')

    async def browse():
        paths = ["/", "/experiments/load", "/charts/posteriors/load", "/charts/path/load"]
        for path in paths:
            await client.get(path)  # the first chart loads the plotting library
        while True:
            for path in paths:
                began = time.monotonic()
                (await client.get(path)).raise_for_status()
                waits["Charts" if "charts" in path else "Pages"].append(time.monotonic() - began)
            await asyncio.sleep(1.5)  # as an open page does

    if producer:
        await producer.start()
    browsing = asyncio.ensure_future(browse())
    await asyncio.sleep(3)
    first, began = await records(), time.monotonic()
    for number in range(DECISIONS):
        name = f"probe{number}"
        if number % AT_ONCE == 0:
            await begin([f"probe{number + later}" for later in range(AT_ONCE)])
        await asyncio.sleep(0.3 * np.random.random())
        sent = time.monotonic()
        await send([shown(name, "last", "A", 2 * 86_400)])
        waits["API"].append(await until(f"/api/experiments/{name}/decision", '"B"') - sent)
        winner = f'abmon_arm_winner{{arm="B",experiment="{name}"}} 1'
        waits["Metrics"].append(await until("/metrics", winner) - sent)
        while ("experiment.decided", name) not in heard:
            await asyncio.sleep(0.01)
        waits["Webhook"].append(heard["experiment.decided", name] - sent)
        await asyncio.to_thread(monitor.delete, name, db=db)
    rate = (await records() - first) / (time.monotonic() - began)
    assert not browsing.done(), browsing.result()
    browsing.cancel()
    if producer:
        await producer.stop()
    return rate, waits


def shown(name, user, arm, seconds):
    event = {"type": "impression", "experiment": name, "user_id": f"{name}-{user}", "arm": arm}
    return {**event, "timestamp": 1_700_000_000 + seconds}


def campaign(name):
    """Two hundred pending users, of whom B's give far more often."""
    events = [shown(name, user, "AB"[user % 2], user) for user in range(200)]
    return events + [{**event, "type": "donation"} for event in events[1:120:2] + events[:20:2]]
