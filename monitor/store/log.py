"""The event log: Parquet chunks in SQL, committed together with the Kafka offsets they reach."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass

import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from monitor import times
from monitor.errors import MonitorError
from monitor.events.batch import Batch, Rejection, is_gift
from monitor.events.span import Chunk
from monitor.store import parquet
from monitor.store.database import Database
from monitor.store.position import OUTCOMES, Overtaken, advance
from monitor.store.tables import chunks, experiments, log_head, names, partitions, rejected_records

Partition = tuple[str, int]

MAX_NAMES = 10_000

# Built once, since a small batch would spend longer on building them than on anything else.
_HEAD = sa.select(log_head)
_LOCKED_HEAD = _HEAD.with_for_update()
_NEW_HEAD = log_head.update()
_CHUNK = chunks.insert()
_OFFSETS = sa.select(*partitions.c["topic", "partition", "next_offset"]).filter_by(
    cluster=sa.bindparam("cluster")
)
# This condition is the fence: of two workers that read the same records, one stores them.
_MOVE = partitions.update().filter_by(
    cluster=sa.bindparam("its_cluster"),
    topic=sa.bindparam("its_topic"),
    partition=sa.bindparam("its_partition"),
    next_offset=sa.bindparam("its_start"),
)
_NAME = sa.text(
    "INSERT INTO names (name, events, received_at) VALUES (:name, :events, :now) "
    "ON CONFLICT (name) DO UPDATE SET events = names.events + :events, received_at = :now"
)


@dataclass(frozen=True)
class KafkaSource:
    brokers: str
    cluster: str
    topics: list[str]

    def covers(self, other: "KafkaSource") -> bool:
        return self.cluster == other.cluster and set(self.topics) >= set(other.topics)


@dataclass(frozen=True)
class Head:
    position: int
    complete: int
    complete_at: int
    source: KafkaSource | None


@dataclass(frozen=True)
class Move:
    """A partition read from `start` up to `end`, of which retention had deleted `lost` offsets."""

    cluster: str
    topic: str
    partition: int
    start: int
    end: int
    lost: int = 0
    # The last record's offset and checksum, by which the same topic can be known again.
    witness: tuple[int, int] | None = None


class Log:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._names: set[str] = set()

    def head(self) -> Head:
        asked_at = times.now()
        with self.database.read() as connection:
            row = connection.execute(_HEAD).one()
        if row.source is None:
            return Head(row.position, row.position, asked_at, None)
        return Head(row.position, row.complete, row.complete_at, KafkaSource(**row.source))

    def totals(self) -> dict[str, int]:
        """Every record that intake has met, by outcome."""
        columns = log_head.c[OUTCOMES]
        with self.database.read() as connection:
            return dict(connection.execute(sa.select(*columns)).one()._asdict())

    def append(self, batch: Batch, moves: Sequence[Move] = ()) -> list[Rejection]:
        """Store a batch and move the offsets past it, or do neither and raise `Overtaken`.

        Gives the records that were rejected.
        """
        named = batch.names()
        if excess := self._excess(named):
            batch = batch.refusing(excess, f"the log holds {MAX_NAMES:,} other experiment names")
            named = batch.names()
        events = batch.events
        if batch.accepted < len(events):
            # Of the other records, only gifts and those that name an experiment enter its counts.
            counted = pc.or_(events["experiment"].is_valid(), is_gift(events))
            events = events.filter(pc.or_(events["reason"].is_null(), counted))
        data, rejections = parquet.encode(events), batch.rejections()
        lost = sum(move.lost for move in moves)
        with self.database.write() as connection:
            position, complete = advance(
                connection,
                accepted=batch.accepted,
                rejected=len(rejections),
                ignored=batch.ignored,
                lost=lost,
            )
            for move in moves:
                _move(connection, move)
            now = times.now()
            if len(events) or lost:
                chunk = vars(Chunk(position, complete, now, lost))
                connection.execute(_CHUNK, {**chunk, "events": len(events), "parquet": data})
            if named:
                rows = [{"name": name, "events": n, "now": now} for name, n in named.items()]
                connection.execute(_NAME, rows)
            if rejections:
                rows = [
                    {"position": position, "number": number, "received_at": now}
                    | {key: value for key, value in vars(rejection).items() if key != "row"}
                    for number, rejection in enumerate(rejections)
                ]
                connection.execute(rejected_records.insert(), rows)
        return rejections

    def touch(self) -> None:
        """Write something that changes nothing, to learn whether writing works."""
        with self.database.write() as connection:
            advance(connection)

    def _excess(self, named: Collection[str]) -> list[str]:
        """The new names that there is no room for. A registered experiment always has room."""
        if self._names.issuperset(named):
            return []
        with self.database.read() as connection:
            known = sa.select(names.c.name).union(sa.select(experiments.c.name))
            self._names = set(connection.scalars(known))
        new = [name for name in named if name not in self._names]
        return new[max(MAX_NAMES - len(self._names), 0) :]

    def name(self) -> str:
        """What tells this log from another, such as in the name of its consumer group."""
        with self.database.read() as connection:
            return str(connection.scalar(sa.select(log_head.c.name)))

    def attach(self, source: KafkaSource, replace: bool = False) -> None:
        """From now on the log is complete only as far as a cut of these topics says."""
        with self.database.write() as connection:
            row = connection.execute(_LOCKED_HEAD).one()
            was = row.source and KafkaSource(**row.source)
            # A cut that left out a topic would settle users whose gifts are unread there.
            if was and not replace and not source.covers(was):
                cluster = " on another Kafka cluster" * (was.cluster != source.cluster)
                raise MonitorError(
                    f"{self.database.name} is fed from {', '.join(was.topics)}{cluster}; "
                    "to stop reading that, add --replace-source"
                )
            complete = row.complete if was else row.position
            connection.execute(_NEW_HEAD, {"source": asdict(source), "complete": complete})

    def mark_complete(self, source: KafkaSource, position: int, at: int) -> None:
        """Record a finished cut of a source, unless the log has gained another since."""
        with self.database.write() as connection:
            row = connection.execute(_LOCKED_HEAD).one()
            newer = (row.complete, row.complete_at) < (position, at)
            if newer and source.covers(KafkaSource(**row.source)):
                connection.execute(_NEW_HEAD, {"complete": position, "complete_at": at})

    def witnesses(self, cluster: str) -> dict[Partition, tuple[int, int]]:
        query = sa.select(partitions).where(
            partitions.c.cluster == cluster, partitions.c.witness_offset.is_not(None)
        )
        with self.database.read() as connection:
            rows = connection.execute(query).all()
        return {(row.topic, row.partition): (row.witness_offset, row.witness_sum) for row in rows}

    def forget(self, cluster: str, topic: str) -> None:
        """Have a topic read again from its beginning."""
        with self.database.write() as connection:
            rewind = partitions.update().filter_by(cluster=cluster, topic=topic)
            connection.execute(rewind.values(next_offset=0, witness_offset=None))

    def offsets(self, cluster: str) -> dict[Partition, int]:
        with self.database.read() as connection:
            rows = connection.execute(_OFFSETS, {"cluster": cluster})
            return {(row.topic, row.partition): row.next_offset for row in rows}

    def add_partitions(self, cluster: str, starts: Mapping[Partition, int]) -> None:
        """Begin to follow partitions at these offsets. Those already followed stay as they are."""
        insert = (sqlite if self.database.sqlite else postgresql).insert(partitions)
        with self.database.write() as connection:
            for (topic, partition), start in sorted(starts.items()):
                row = {
                    "cluster": cluster,
                    "topic": topic,
                    "partition": partition,
                    "next_offset": start,
                }
                connection.execute(insert.on_conflict_do_nothing(), row)


def _move(connection: sa.Connection, move: Move) -> None:
    witness = dict(zip(("witness_offset", "witness_sum"), move.witness or (), strict=False))
    place = {f"its_{key}": getattr(move, key) for key in ("cluster", "topic", "partition", "start")}
    if not connection.execute(_MOVE, {**place, "next_offset": move.end, **witness}).rowcount:
        raise Overtaken
