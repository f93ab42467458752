"""The service: a Faust worker, or the judges alone, beside the HTTP routes."""

import asyncio
import gc
import logging
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from monitor import duck, times
from monitor.engine import loops, vitals
from monitor.engine.work import Work
from monitor.errors import MonitorError, require
from monitor.events.decode import Decoder
from monitor.experiment import Spec, load_mapping
from monitor.store.database import Address, Database
from monitor.store.log import Log
from monitor.web import app, server
from monitor.web import webhook as hooks
from monitor.web.guard import Tokens

logger = logging.getLogger(__name__)

# Enough that no loop waits for a thread behind requests, or behind a webhook that hangs.
THREADS = 32


def serve(
    *,
    db: Address = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    kafka: str | None = None,
    topics: str | Sequence[str] = (),
    group: str | None = None,
    mapping: Spec | None = None,
    replace_source: bool = False,
    webhook: str | None = None,
    retention: str = "90d",
    on_start: Callable[[str], None] | None = None,
) -> None:
    """Run the service until SIGINT or SIGTERM. With `kafka` it reads `topics` from that broker.

    `replace_source` lets it stop reading a topic or a cluster that has fed this database.
    `on_start` is called with the service's URL once it can be reached.
    """
    topics = [topics] if isinstance(topics, str) else topics
    require(bool(kafka) == bool(topics), "--kafka and --topic go together")
    for name in (*topics, *[group] * (group is not None)):
        require(
            re.fullmatch(r"[\w.-]{1,249}", name or "", re.ASCII),
            f'"{name}" is not a name that Kafka allows',
        )
    fields, _ = load_mapping(mapping)
    tokens, hook = Tokens.from_environment(host), hooks.Webhook.configured(webhook)
    work = Work(_retention(retention))

    async def beside_http(reading: loops.Task) -> None:
        decoder = Decoder(sql.cursor(), fields)
        routes = app.build(database, decoder, tokens, bool(hook), work.committed.fire)
        logger.info("serving at %s", url := server.address(listener))
        if on_start:
            on_start(url)
        calls = [hooks.run(database, hook, work.recorded)] if hook else []
        await loops.first_to_end(reading, server.run(routes, listener), *calls)

    async def stream(address: str) -> None:
        from monitor.stream import broker, worker  # Faust takes half a second to import

        async with broker.connect(address.removeprefix("kafka://")) as connection:
            source = await worker.prepare(Log(database), connection, topics, replace_source)
            decoder = Decoder(sql.cursor(), fields)
            await beside_http(worker.Worker(database, decoder, source, group, work).run(connection))

    async def embedded() -> None:
        require(
            not Log(database).head().source,
            f"{database.name} is fed from Kafka, so serve needs --kafka and --topic",
        )
        await beside_http(work.run(database, lambda _: True, work.committed))

    with (
        _tuned_interpreter(),
        vitals.watching(),
        duck.connect(threads=1) as sql,
        server.listen(host, port) as listener,
        Database(db) as database,
        asyncio.Runner() as runner,
    ):
        runner.get_loop().set_default_executor(ThreadPoolExecutor(THREADS))
        runner.run(loops.first_to_end(stream(kafka) if kafka else embedded(), _signalled()))


def _retention(text: str) -> int:
    try:
        length = times.NEVER if text == "forever" else times.parse_duration(text)
    except ValueError as error:
        raise MonitorError(f'retention: {error}, or "forever"') from error
    require(length >= times.DAY, "retention must be at least 1d")
    return min(length, times.NEVER)


@contextmanager
def _tuned_interpreter() -> Iterator[None]:
    thresholds, turn = gc.get_threshold(), sys.getswitchinterval()
    # Every Kafka record is an object, and by default a few hundred set off the collector.
    gc.set_threshold(200_000)
    # After each call into NumPy, Arrow or SQL, a judge waits out the turn of whoever draws a chart.
    sys.setswitchinterval(0.001)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(turn)


async def _signalled() -> None:
    stop = asyncio.Event()
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()
