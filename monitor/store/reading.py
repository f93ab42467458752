"""Reading the log. Its recent end is in chunks, and the rest in volumes split by experiment."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from monitor.events.batch import SCHEMA
from monitor.events.span import UNNAMED, Chunk, Span, positioned
from monitor.store import parquet
from monitor.store.database import Database
from monitor.store.log import Head
from monitor.store.tables import chunks, parts, volumes

SPAN_EVENTS = 300_000
SPAN_CHUNKS = 2000

# Built once, since a judge that keeps up would spend longer on that than on reading.
_AHEAD = (
    sa.select(chunks)
    .where(chunks.c.position > sa.bindparam("after"), chunks.c.position <= sa.bindparam("until"))
    .order_by(chunks.c.position)
)
_LISTING = _AHEAD.with_only_columns(
    *chunks.c["position", "complete", "received_at", "lost", "events"]
).limit(sa.bindparam("most"))
_STORED = _AHEAD.with_only_columns(*chunks.c["position", "parquet"])
_MERGED = sa.select(sa.func.max(volumes.c.position))


def read(
    database: Database,
    after: int,
    head: Head,
    names: Collection[str],
    skipping: Collection[str] = (),
) -> Span:
    """The next stretch past a position, going no further than `head`.

    It holds at least the events that name one of `names`, and those that name nothing.
    The columns that are skipped come back empty.
    """
    with database.read() as connection:
        if after < min(connection.scalar(_MERGED) or 0, head.position):
            return _from_volumes(connection, after, head, names, skipping)
        return from_chunks(connection, after, head, skipping)


def spans(database: Database, head: Head, name: str) -> Iterator[Span]:
    """All that one experiment needs, up to `head`."""
    yield (span := read(database, 0, head, [name]))
    while span.position < head.position:
        yield (span := read(database, span.position, head, [name]))


def from_chunks(
    connection: sa.Connection, after: int, head: Head, skipping: Collection[str] = ()
) -> Span:
    ahead = {"after": after, "until": head.position}
    rows = connection.execute(_LISTING, {**ahead, "most": SPAN_CHUNKS}).all()
    taken = [Chunk(*row[:-1]) for row in _enough(rows)]
    end = taken[-1] if len(taken) < len(rows) or len(rows) == SPAN_CHUNKS else head
    stored = connection.execute(_STORED, {**ahead, "until": end.position})
    tables = [positioned(parquet.decode(data, skipping), position) for position, data in stored]
    return Span(_joined(tables), tuple(taken), end.position, end.complete)


def _from_volumes(
    connection: sa.Connection,
    after: int,
    head: Head,
    names: Collection[str],
    skipping: Collection[str],
) -> Span:
    wanted = parts.c.experiment.in_([UNNAMED, *names])
    sizes = sa.select(sa.func.coalesce(sa.func.sum(parts.c.events), 0)).where(
        parts.c.volume == volumes.c.position, wanted
    )
    listing = sa.select(volumes.c.position, sizes.scalar_subquery())
    rows = connection.execute(
        listing.where(volumes.c.position > after).order_by("position").limit(20)
    ).all()
    first, last = rows[0].position, _enough(rows)[-1].position

    def within(query: sa.Select[Any], skipping: Collection[str] = ()) -> Iterator[pa.Table]:
        for data in connection.scalars(query):
            table = parquet.decode(data, skipping)
            place = table["position"]
            inside = pc.and_(pc.greater(place, after), pc.less_equal(place, head.position))
            yield table if pc.all(inside).as_py() else table.filter(inside)

    lists = sa.select(volumes.c.chunks).where(volumes.c.position.between(first, last))
    taken = [
        Chunk(**row) for each in within(lists.order_by("position")) for row in each.to_pylist()
    ]
    events = sa.select(parts.c.parquet).where(parts.c.volume.between(first, last), wanted)
    end = taken[-1] if last < head.position else head
    return Span(_joined(list(within(events, skipping))), tuple(taken), end.position, end.complete)


def _enough(rows: Sequence[Any]) -> Sequence[Any]:
    """The first rows that fill a span. Each ends with its number of events."""
    events = 0
    for place, row in enumerate(rows):
        if events >= SPAN_EVENTS:
            return rows[:place]
        events += row[-1]
    return rows


def _joined(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables or [positioned(SCHEMA.empty_table(), 0)]).combine_chunks()
