"""Faust's Kafka transport, changed to deliver whole fetches and to keep its offsets in SQL.

Every use of Faust's and aiokafka's internals is in this file.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import aiokafka
import faust
from aiokafka.consumer.fetcher import FetchResult
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.errors import KafkaError, NoOffsetForPartitionError, OffsetOutOfRangeError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP

from monitor.engine.intake import Run
from monitor.engine.loops import in_thread, keep_trying
from monitor.errors import Unreachable, first_line
from monitor.store.log import Partition
from monitor.stream import access

# Faust logs its own starts and stops under the name of this module.
logger = logging.getLogger(__name__)
logger.setLevel(logging.WARNING)

# Decoding and committing cost milliseconds a call, so fetches are gathered up to these limits.
GATHER_MESSAGES = 60_000
GATHER_BYTES = 16 << 20
GATHER_SECONDS = 0.5
IDLE_SECONDS = 2
# A decision waits for two commits, so they come sooner once they are worth their cost.
BUSY_MESSAGES, BUSY_SECONDS = 500, 0.15
# On a quiet topic each record would get a request of its own. aiokafka holds off for 0.1 s.
QUIET_PAUSE_SECONDS = 0.09
COPY_OFFSETS_SECONDS = 2


@dataclass(frozen=True)
class Fetch:
    """What an agent gets as one message."""

    runs: list[Run]
    generation: int


class Cursor:
    """Ties the consumer's place to the offsets in SQL.

    A rewind sends the consumer back to them, and starts a new generation so that the fetches
    still on their way can be told apart and dropped.
    """

    def __init__(
        self, topics: list[str], stored: Callable[[set[Partition]], Mapping[Partition, int]]
    ) -> None:
        self.topics = topics
        self.stored = stored
        self.generation = 1
        # The offsets that this worker has stored and not yet copied to Kafka.
        self.committed: dict[Partition, int] = {}

    def rewind(self) -> None:
        self.generation += 1


class PassThrough(faust.Schema):
    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class BareRecords(dict[TP, Any]):
    """aiokafka's waiting fetches, made to give their records just as they were parsed.

    Wrapping each in a ConsumerRecord costs more than decoding it does.
    """

    def __setitem__(self, tp: TP, result: Any) -> None:
        if isinstance(result, FetchResult):
            result._partition_records._consumer_record = lambda _, record: record
        super().__setitem__(tp, result)


class ConsumerThread(driver.AIOKafkaConsumerThread):
    logger = driver.logger
    _generation = 0
    _sequence = 0
    _copied_at = 0.0
    _busy = False

    async def on_start(self) -> None:
        await keep_trying(self._connect)
        self._consumer._fetcher._records = BareRecords()

    async def _connect(self) -> None:
        try:
            await super().on_start()
        except KafkaError as error:
            await self._consumer.stop()
            raise Unreachable(f"cannot reach Kafka: {first_line(error)}") from error

    def _create_worker_consumer(self, transport: Any) -> aiokafka.AIOKafkaConsumer:
        conf = self.app.conf
        return aiokafka.AIOKafkaConsumer(
            bootstrap_servers=driver.server_list(transport.url, transport.default_port),
            client_id="abmon",
            group_id=conf.id,
            partition_assignment_strategy=[RoundRobinPartitionAssignor],
            enable_auto_commit=False,
            # Faust reads aborted transactions, and skips what retention deleted without a word.
            isolation_level="read_committed",
            auto_offset_reset="none",
            max_partition_fetch_bytes=2 << 20,
            session_timeout_ms=int(conf.broker_session_timeout * 1000),
            heartbeat_interval_ms=2000,
            consumer_timeout_ms=2000,  # how often the fetcher wakes with no cause
            metadata_max_age_ms=5000,  # how soon an added partition is read
            **access.settings(),
        )

    async def _fetch_records(
        self, consumer: aiokafka.AIOKafkaConsumer, active: set[TP], **_: Any
    ) -> dict[TP, list[aiokafka.ConsumerRecord]]:
        cursor: Cursor = self.transport.cursor
        subscriptions = consumer._fetcher._subscriptions
        if consumer._closed:
            raise driver.ConsumerStoppedError
        assignment = subscriptions.subscription.assignment
        if subscriptions.reassignment_in_progress or not (assignment and self.consumer.flow_active):
            await asyncio.sleep(0.05)
            return {}
        ours = {tp for tp in assignment.tps if tp.topic in cursor.topics}
        if self._generation != (generation := cursor.generation):
            stored = await in_thread(cursor.stored, ours)
            if not assignment.active:
                return {}
            for tp in assignment.tps:
                consumer.seek(tp, stored.get(tp, 0))
            consumer.pause(*assignment.tps - ours)  # the judges' topic carries no data
            self._generation = generation
        with subscriptions.fetch_context():
            await self._copy_offsets(consumer, cursor, ours)
            runs = await _gather(consumer, assignment, ours, self._busy)
        self._busy = sum(len(run.messages) for run in runs) >= BUSY_MESSAGES
        if not runs:
            return {}
        # Faust drops a message whose offset is not past the last, so it is given a count instead.
        self._sequence += 1
        tp = TP(runs[0].topic, runs[0].partition)
        fetch = Fetch(runs, generation)
        return {
            tp: [aiokafka.ConsumerRecord(*tp, self._sequence, 0, 0, None, fetch, 0, -1, -1, ())]
        }

    async def _copy_offsets(
        self, consumer: aiokafka.AIOKafkaConsumer, cursor: Cursor, ours: set[TP]
    ) -> None:
        """Only so that lag tools work: nothing reads them back."""
        if cursor.committed and time.monotonic() - self._copied_at > COPY_OFFSETS_SECONDS:
            committed, cursor.committed = cursor.committed, {}
            self._copied_at = time.monotonic()
            if not (still_ours := {tp: committed[tp] for tp in ours if tp in committed}):
                return
            try:
                async with asyncio.timeout(COPY_OFFSETS_SECONDS):
                    await consumer.commit(still_ours)
            except (KafkaError, TimeoutError) as error:
                logger.debug("could not copy offsets to Kafka: %r", error)


async def _gather(
    consumer: aiokafka.AIOKafkaConsumer, assignment: Any, ours: set[TP], busy: bool
) -> list[Run]:
    """Everything from the consumer's position on, until enough has come or time is up."""
    if not ours or not all(assignment.state_value(tp).has_valid_position for tp in ours):
        await asyncio.sleep(GATHER_SECONDS)
        return []
    start = {tp: assignment.state_value(tp).position for tp in ours}
    runs = {tp: Run(tp.topic, tp.partition, start[tp], start[tp]) for tp in ours}
    deadline, first_at, messages, size = time.monotonic() + IDLE_SECONDS, 0.0, 0, 0
    while messages < GATHER_MESSAGES and size < GATHER_BYTES and assignment.active:
        if (wait := deadline - time.monotonic()) <= 0:
            break
        try:
            fetched = await consumer._fetcher.fetched_records(ours, timeout=wait)
        except NoOffsetForPartitionError:
            continue  # from before the first seek
        except OffsetOutOfRangeError as error:
            for tp, offset in error.args[0].items():
                await _restart_partition(consumer, assignment, tp, offset, runs[tp])
            continue
        for tp, records in fetched.items():
            run = runs[tp]
            values = [record.value or b"" for record in records]  # a tombstone is a blank line
            run.messages += values
            run.offsets += [record.offset for record in records]
            run.timestamps_ms += [record.timestamp or -1 for record in records]
            messages, size = messages + len(values), size + sum(map(len, values))
            first_at = first_at or time.monotonic()
            deadline = first_at + (BUSY_SECONDS if messages >= BUSY_MESSAGES else GATHER_SECONDS)
        quiet = not busy and 0 < messages < BUSY_MESSAGES
        if quiet and time.monotonic() + QUIET_PAUSE_SECONDS < deadline:
            await asyncio.sleep(QUIET_PAUSE_SECONDS)
    if not assignment.active:
        return []  # a rebalance rewinds to the stored offsets
    # The position, not the last record: a transaction ends in a marker that is never delivered.
    for tp, run in runs.items():
        run.end = assignment.state_value(tp).position
    return [run for _, run in sorted(runs.items()) if run.end != run.start or run.messages]


async def _restart_partition(
    consumer: aiokafka.AIOKafkaConsumer, assignment: Any, tp: TP, offset: int, run: Run
) -> None:
    """Go on from the partition's first record, since the offset that was wanted is not there."""
    try:
        first = (await consumer.beginning_offsets([tp]))[tp]
    except KafkaError:
        return  # the next fetch is out of range too, and tries again
    if not assignment.active:
        return
    consumer.seek(tp, first)
    if first < offset:
        logger.warning("%s[%d] ends before offset %d; reading it again", *tp, offset)
    else:
        run.lost += first - offset
        logger.error("%s[%d] lost offsets %d to %d to retention, unread", *tp, offset, first - 1)


class Consumer(driver.Consumer):
    logger = driver.logger

    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def perform_seek(self) -> None:
        """Faust calls this after every rebalance, and whenever it has dropped a fetch."""
        self.transport.cursor.rewind()

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust would take the paused topic for a stall. Real ones show in the cuts."""


class Boot(faust.App.BootStrategy):
    """The app only reads, so it needs no producer, and no second way to log in."""

    enable_kafka_producer = False


class Transport(driver.Transport):
    Consumer = Consumer

    def __init__(self, app: faust.App, cursor: Cursor) -> None:
        super().__init__(app.conf.broker_consumer, app)
        self.cursor = cursor


async def crash_of(app: faust.App) -> BaseException | None:
    """Wait until Faust has given up, which it does without telling its host."""
    while not app.crashed:
        await asyncio.sleep(2)
    reason: BaseException | None = app.crash_reason
    return reason
