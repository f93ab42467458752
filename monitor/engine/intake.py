"""Intake: decode what was fetched or posted, and append it to the log."""

import bisect
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain

import numpy as np

from monitor import times
from monitor.engine import vitals
from monitor.events import lines
from monitor.events.decode import Decoder
from monitor.store.log import Log, Move

MAX_POSTED = 100_000


@dataclass
class Run:
    """All that one partition holds from the offset `start` up to `end`.

    Compaction and transactions leave gaps, so there may be fewer messages than offsets.
    """

    topic: str
    partition: int
    start: int
    end: int
    lost: int = 0
    messages: list[bytes] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    timestamps_ms: list[int] = field(default_factory=list)

    @property
    def witness(self) -> tuple[int, int] | None:
        if not self.messages:
            return None
        return self.offsets[-1], checksum(self.messages[-1], self.timestamps_ms[-1])


def checksum(message: bytes, timestamp_ms: int) -> int:
    return zlib.crc32(b"%d %b" % (timestamp_ms, message))


def commit(log: Log, decoder: Decoder, cluster: str, runs: Sequence[Run]) -> None:
    """Store the runs whole, or raise `Overtaken` if they do not begin where the log ends."""
    records, message = lines.from_messages(list(chain.from_iterable(run.messages for run in runs)))
    now = times.now()
    stamps = np.concatenate([np.array(run.timestamps_ms, np.int64) for run in runs])
    # A message without a timestamp has -1.
    received = np.where((stamps > 0) & (stamps < now // 1000), stamps * 1000 + 999, now)[message]
    starts = [0, *accumulate(len(run.messages) for run in runs)]

    def origin(row: int) -> str:
        index = bisect.bisect_right(starts, message[row]) - 1
        run = runs[index]
        return f"{run.topic}[{run.partition}] offset {run.offsets[message[row] - starts[index]]}"

    moves = [
        Move(cluster, run.topic, run.partition, run.start, run.end, run.lost, run.witness)
        for run in runs
    ]
    with vitals.current().commit_seconds.time():
        log.append(decoder.records(records, received, origin), moves)


@dataclass(frozen=True)
class Receipt:
    accepted: int
    ignored: int
    rejected: list[dict[str, int | str]]


def commit_posts(log: Log, decoder: Decoder, bodies: Sequence[bytes]) -> list[Receipt | None]:
    """Store the bodies of several requests together. One with too many events gets None."""
    with vitals.current().commit_seconds.time():
        messages = [lines.from_body(decoder.arrays, body, MAX_POSTED) for body in bodies]
        records, message = lines.from_messages([each or b"" for each in messages])
        starts = np.searchsorted(message, np.arange(len(bodies) + 1))

        def origin(row: int) -> str:
            return f"HTTP item {row - starts[message[row]]}"

        batch = decoder.records(records, np.full(len(records), times.now()), origin)
        rejected: list[list[dict[str, int | str]]] = [[] for _ in bodies]
        refused = np.zeros(len(records), bool)
        if batch.accepted < len(records):
            refused |= batch.events["reason"].is_valid().to_numpy()
        for each in log.append(batch):
            body = message[each.row]
            rejected[body].append({"index": int(each.row - starts[body]), "reason": each.reason})
            refused[each.row] = False
    ignored = np.bincount(message[refused], minlength=len(bodies)).tolist()
    sizes = np.diff(starts).tolist()
    return [
        None if each is None else Receipt(size - other - len(faults), other, faults)
        for each, size, other, faults in zip(messages, sizes, ignored, rejected, strict=True)
    ]
