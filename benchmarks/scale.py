"""A worker at the size of a large campaign: memory, storage, takeover, and a replay beside it."""

import json
import secrets
import sqlite3
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import duckdb
import httpx
from prometheus_client.parser import text_string_to_metric_families

import monitor
from benchmarks.measure import (
    ABMON,
    peak_megabytes,
    serving,
    started,
    table,
    target,
    used,
    wait_for,
)
from monitor.store import archive, reading
from monitor.store.database import Database
from services.kafka import kafka
from services.postgres import postgres

MILLION = 1_000_000
POST = 50_000
CLIENT = httpx.Client(
    timeout=120, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0)
)
# Each user causes ten events, and 200,000 users enter in one window.
EVENTS = """
    SELECT encode(string_agg(line, chr(10) ORDER BY number)) FROM (
        SELECT number, concat(
            '{"user_id":"', md5($salt || person)::UUID, '","event_id":"', uuid(), '","timestamp":',
            1700000000000 + number * 9 // 5,
            if(number % 10 = 9 AND hash(person, $salt) % 20 = 0, ',"type":"donation","amount":25}',
                ',"type":"impression","experiment":"e' || person % $experiments || '","arm":"'
                || if(hash($salt, person) % 1009 % 2 = 0, 'A', 'B') || '"}')
        ) AS line
        FROM (SELECT range AS number, range // 10 - range % 10 * 5001 AS person FROM range($a, $b))
        WHERE person >= 0
    )"""


def main():
    large_campaign()
    with kafka() as broker:
        takeover(broker)
        replay_beside(broker)


class Site:
    def __init__(self, db, experiments):
        self.db, self.sent = db, 0
        self.settings = {"experiments": experiments, "salt": secrets.token_hex(4)}
        self.sql = duckdb.connect(config={"threads": 1})
        for number in range(experiments):
            spec = {"arms": ["A", "B"], "window": "1h", "after_decision": "continue"}
            monitor.create({**spec, "name": f"e{number}"}, db=db)

    def post(self, url, until):
        for start in range(self.sent, until, POST):
            span = {"a": start, "b": min(start + POST, until)}
            ((body,),) = self.sql.execute(EVENTS, self.settings | span).fetchall()
            answer = CLIENT.post(f"{url}/api/events", content=body)
            assert not answer.json()["rejected"]
        self.sent = until

    def looks(self):
        return sum(each.looks for each in monitor.list_experiments(db=self.db))


def metrics(url):
    families = text_string_to_metric_families(CLIENT.get(f"{url}/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def at_rest(process, db):
    """Its CPU seconds and resident bytes, once it has judged and merged all that it will."""

    def merged():
        with closing(sqlite3.connect(db)) as sql:
            return (
                sql.execute("SELECT total(events) FROM chunks").fetchone()[0] < reading.SPAN_EVENTS
            )

    def idle():
        before = used(process)
        time.sleep(2)
        return used(process) - before < 0.1

    wait_for(merged)
    wait_for(idle)
    return used(process), process.memory_info().rss


def large_campaign(events=50 * MILLION, experiments=50):
    with tempfile.TemporaryDirectory() as folder:
        site = Site(db := f"{folder}/abmon.db", experiments)
        with serving(db) as (process, url):
            marks = []
            # Users begin to settle after 2.4 million events.
            for until in (3 * MILLION, 4 * MILLION, events - MILLION, events):
                site.post(url, until)
                settled = at_rest(process, db), monitor.list_experiments(db=db)
                marks.append((*settled[0], sum(each.users for each in settled[1])))
            found, peak = metrics(url), peak_megabytes(process)
        with Database(db) as database:
            while archive.merge(database, everything=True):
                pass
        with closing(sqlite3.connect(db)) as sql:
            size = "(page_count - freelist_count) * page_size"
            pragmas = "pragma_page_count, pragma_freelist_count, pragma_page_size"
            (stored,) = sql.execute(f"SELECT {size} FROM {pragmas}").fetchone()
    cpu, memory, users = zip(*marks, strict=True)
    sweeps = found["abmon_sweep_duration_seconds_count",]
    row = table(f"{events:,} events, {experiments} experiments, HTTP and SQLite", "Measured")
    mean = 1000 * found["abmon_sweep_duration_seconds_sum",] / sweeps
    row("A sweep", f"{mean:.0f} ms on average, of {sweeps:,.0f}")
    first, last = cpu[1] - cpu[0], cpu[3] - cpu[2]
    row("CPU of the first and the last million", f"{first:.1f} s, {last:.1f} s")
    row("Events a CPU-second, over all", f"{events / cpu[3]:,.0f}")
    target("A large campaign's peak memory", "", peak, most=2048, unit="{:,.0f} MB")
    growth = (memory[3] - memory[1]) / (users[3] - users[1])
    target("...memory a settled user", "", growth, most=100, unit="{:.0f} bytes")
    size = stored / found["abmon_records_total", "accepted"]
    target("...database an event", "", size, most=50, unit="{:.1f} bytes")
    quick = found["abmon_sweep_duration_seconds_bucket", "0.25"] / sweeps
    target("...sweeps under 250 ms", "", quick, least=1, unit="{:.2%}")
    target("...CPU of its last million events", "The first million", last / first, most=1.3)


def takeover(broker, events=10 * MILLION):
    with postgres() as db, ExitStack() as stack:
        site, source = Site(db, 1), ["--kafka", broker, "--topic", "takeover"]
        workers = [stack.enter_context(serving(db, *source)) for _ in range(2)]
        site.post(workers[0][1], events)
        wait_for(lambda: site.looks() >= (events / 10 - 240_000) // 2000)
        workers.sort(key=lambda each: metrics(each[1])["abmon_look_latency_seconds_count",])
        (_, url), (judge, _) = workers
        judge.kill()
        killed, before = time.monotonic(), site.looks()
        site.post(url, events + POST)
        wait_for(lambda: site.looks() > before)
        path = f"From `kill -9` to another worker's look, with {events:,} events"
        target(path, "", time.monotonic() - killed, most=30, unit="{:.1f} s")


def replay_beside(broker, events=3 * MILLION):
    """Last month's traffic on the topic of a live experiment."""
    old = {"name": "old", "arms": ["A", "B"], "after_decision": "continue"}
    live = {**old, "name": "live", "window": "2s", "lateness": "1s", "stopping": {"every": 100}}
    with tempfile.TemporaryDirectory() as folder, postgres() as db:
        log, spec = Path(folder, "old.parquet"), Path(folder, "live.toml")
        monitor.simulate(old, rate=0.05, users=events // 3, duration="100d", to=log)
        intake = intake_rate(broker, f"{folder}/first.db", old, log)
        stopping = "[stopping]\nevery = 100"
        spec.write_text(
            "".join(f"{k} = {json.dumps(v)}\n" for k, v in live.items() if k != "stopping")
            + stopping
        )
        for each in (old, live):
            monitor.create(each, db=db)
        to, delays = f"kafka://{broker}/both", []
        traffic = [
            "--rate",
            0.1,
            "--users",
            120_000,
            "--duration",
            "300s",
            "--live",
            "--to",
            to,
        ]
        speed = 100 * 86_400 * intake / 2 / events
        with (
            serving(db, "--kafka", broker, "--topic", "both"),
            started([*ABMON, "simulate", spec, *traffic]),
            started([*ABMON, "send", log, "--to", to, "--speed", speed]) as sender,
        ):
            seen = 0
            while sender.poll() is None:
                looks = monitor.history("live", db=db).looks
                delays += (
                    [time.time() - look.at.timestamp() - 3 for look in looks[seen:]] if seen else []
                )
                seen = len(looks)
                time.sleep(0.2)
        monitor.export("live", what="events", out=f"{folder}/live.parquet", db=db)
        alone = monitor.replay(live, f"{folder}/live.parquet", db=f"{folder}/alone.db")
        assert not alone.counts.rejected
        assert monitor.history("live", db=f"{folder}/alone.db").looks[:seen] == looks
    beside = f"A replay at {intake / 2:,.0f} events a second"
    target(f"The longest delay of {seen} live looks", beside, max(delays), most=5, unit="{:.1f} s")


def intake_rate(broker, db, spec, log):
    """Events a wall second, from a backlog."""
    events = monitor.send(log, to=f"kafka://{broker}/backlog").events
    monitor.create(spec, db=db)
    with serving(db, "--kafka", broker, "--topic", "backlog"):

        def stored():
            with closing(sqlite3.connect(db)) as sql:
                return sql.execute("SELECT accepted FROM log_head").fetchone()[0]

        first, began = wait_for(stored), time.monotonic()
        wait_for(lambda: stored() == events)
        return (events - first) / (time.monotonic() - began)
