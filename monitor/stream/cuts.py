"""Cuts, which tell how far the log is complete.

A cut notes the log's position, and only then asks where every partition ends. Whatever was sent
before an event at that position is therefore inside the cut. Once intake has passed all those
ends, clocks may read up to the position. So a partition with unread records holds them back,
and an empty or quiet one does not.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NoReturn

from monitor import times
from monitor.engine import vitals
from monitor.engine.loops import Signal, in_thread, keep_trying
from monitor.errors import MonitorError
from monitor.store.log import KafkaSource, Log, Partition
from monitor.stream import broker
from monitor.stream.broker import Broker

logger = logging.getLogger(__name__)

# With no new events, a cut this often still shows that intake is healthy.
IDLE = 4 * times.SECOND
# How often to look for what other workers have stored: during a cut, and between cuts.
POLL_SECONDS, IDLE_POLL_SECONDS = 0.25, 2
LAG_SECONDS = 10
STALL_SECONDS = 30
# Longer than Kafka lets a transaction stay open, since one that is holds its partition back.
GIVE_UP_SECONDS = 20 * 60


@dataclass(frozen=True)
class Cut:
    position: int
    at: int
    ends: Mapping[Partition, int]
    # Partitions that end before their stored offset: the topic was deleted and made again.
    shrunk: frozenset[Partition]

    def unread(self, stored: Mapping[Partition, int]) -> dict[Partition, int]:
        unread = {
            partition: end - stored.get(partition, 0)
            for partition, end in self.ends.items()
            if end > stored.get(partition, 0)
        }
        return unread | {partition: self.ends[partition] for partition in self.shrunk}


async def take(log: Log, source: KafkaSource, kafka: Broker) -> Cut:
    at = times.now()
    head, stored = await in_thread(lambda: (log.head(), log.offsets(source.cluster)))
    ends = await kafka.ends(source.topics)
    shrunk = frozenset(each for each, end in ends.items() if stored.get(each, 0) > end)
    return Cut(head.position, at, ends, shrunk)


async def follow(log: Log, source: KafkaSource, kafka: Broker) -> None:
    """Begin new partitions at their first record, and notice a topic that was made anew."""
    ends = await kafka.ends(source.topics)
    beginnings = await kafka.beginnings(ends)
    await in_thread(log.add_partitions, source.cluster, beginnings)
    anew = set()
    for partition, (offset, stored) in (await in_thread(log.witnesses, source.cluster)).items():
        if partition in ends and offset >= beginnings[partition]:
            found = await kafka.checksum(partition, offset) if offset < ends[partition] else -1
            if found not in (None, stored):
                anew.add(partition[0])
    for topic in anew:
        logger.warning('"%s" is not the topic that it was, so is read from its beginning', topic)
        await in_thread(log.forget, source.cluster, topic)


async def take_once(log: Log, source: KafkaSource) -> int | None:
    """Finish a cut without a worker. Gives None if that worked, or else the unread records."""
    async with broker.connect(source.brokers) as kafka:
        if await kafka.cluster() != source.cluster:
            raise MonitorError(f"Kafka at {source.brokers} is not the cluster that was being read")
        await follow(log, source, kafka)
        cut = await take(log, source, kafka)
    if unread := cut.unread(log.offsets(source.cluster)):
        return sum(unread.values())
    log.mark_complete(source, cut.position, cut.at)
    return None


@dataclass
class Cutter:
    """Takes one cut after another. Every worker does, since any finished cut is true."""

    log: Log
    source: KafkaSource
    kafka: Broker
    committed: Signal
    completed: Signal
    is_ours: Callable[[Partition], bool]
    rewind: Callable[[], None]
    _stalls: int = 0

    async def measure_lag(self) -> NoReturn:
        """Apart from the cuts, one of which can last as long as a backlog does."""
        while True:
            cut = await keep_trying(lambda: take(self.log, self.source, self.kafka))
            unread = cut.unread(await in_thread(self.log.offsets, self.source.cluster))
            for partition in cut.ends:
                vitals.current().lag.labels(*partition).set(unread.get(partition, 0))
            await asyncio.sleep(LAG_SECONDS)

    async def run(self) -> NoReturn:
        woken = self.committed.listener()
        while True:
            head = await in_thread(self.log.head)
            if head.source and not (
                head.source.covers(self.source) and self.source.covers(head.source)
            ):
                # Neither worker's cuts would cover the other's topics.
                raise MonitorError(
                    f"another worker now feeds this database from {', '.join(head.source.topics)}; "
                    "all its workers must read the same topics"
                )
            if head.complete < head.position or times.now() - head.complete_at > IDLE:
                cut = await keep_trying(lambda: take(self.log, self.source, self.kafka))
                if await self._passed(cut, woken):
                    await in_thread(self.log.mark_complete, self.source, cut.position, cut.at)
                    self.completed.fire()
                    continue
            await woken(IDLE_POLL_SECONDS)

    async def _passed(self, cut: Cut, woken: Callable[[float], Awaitable[None]]) -> bool:
        """Wait until intake has passed the cut. False if it is better to take another."""
        waiting_since = time.monotonic()
        unread = at_first = cut.unread(await in_thread(self.log.offsets, self.source.cluster))
        while unread and not cut.shrunk:
            await woken(POLL_SECONDS)
            unread = cut.unread(await in_thread(self.log.offsets, self.source.cluster))
            if unread and time.monotonic() - waiting_since > STALL_SECONDS:
                stuck = [each for each in unread if unread[each] == at_first.get(each)]
                self._stalled(stuck)
                if stuck:
                    return False
                waiting_since, at_first = time.monotonic(), unread
        self._stalled([])
        return not unread

    def _stalled(self, partitions: list[Partition]) -> None:
        self._stalls = self._stalls + 1 if partitions else 0
        troubles = vitals.current().troubles
        troubles.pop("stall", None)
        if partitions:
            names = ", ".join(f"{topic}[{number}]" for topic, number in partitions)
            seconds = self._stalls * STALL_SECONDS
            problem = f"{names} has unread records, and none was stored for {seconds} s"
            if not any(map(self.is_ours, partitions)):
                problem += "; its worker is stuck, or shares this group but not this database"
            elif seconds >= GIVE_UP_SECONDS:
                raise MonitorError(problem)
            logger.warning(problem)
            troubles["stall"] = problem
            self.rewind()
