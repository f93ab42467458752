"""Recorded events, sent on to a running service."""

import os
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from monitor import duck
from monitor.api.simulating import deliver
from monitor.errors import MonitorError
from monitor.events import files, sources
from monitor.events.batch import SCHEMA, Batch
from monitor.events.decode import Decoder
from monitor.events.tables import Source
from monitor.experiment import Spec, load_mapping
from monitor.mapping import Mapping
from monitor.result import Delivery
from simulator import sinks

_OUTGOING = SCHEMA.append(pa.field("raw", pa.binary()))
_BLOCK_ROWS = 100_000


def send(
    *given: Source | Sequence[Source],
    to: str | os.PathLike[str],
    speed: float | None = None,
    experiment: str | None = None,
    mapping: Spec | None = None,
) -> Delivery:
    """Send files to http://host:port or kafka://host:port/topic, as native events in time order.

    `speed` is event time over wall time, and by default unlimited. `experiment` names impressions
    that name none. `mapping` is an experiment file, or a file with a [mapping].
    """
    if speed is not None and not speed > 0:
        raise MonitorError("speed must be above 0")
    fields, covariates = load_mapping(mapping)
    streams = "://" in os.fspath(to)
    passed: Counter[str] = Counter()
    dropped: Counter[str] = Counter()
    with duck.connect(hoards=True) as connection, sources.expanded(given) as parts:
        decoder = Decoder(connection.cursor(), fields, experiment, covariates)
        connection.from_arrow(_OUTGOING.empty_table()).create("outgoing")
        # The service would read a record in any other form differently from us.
        unmapped = streams and fields == Mapping()
        for part, batch in files.read(decoder, parts):
            native = unmapped and files.is_json(part)
            (passed if native else dropped).update(batch.events["reason"].drop_null().to_pylist())
            connection.from_arrow(_outgoing(batch, native)).insert_into("outgoing")
        if dropped and not duck.one_row(connection, "SELECT count(*) FROM outgoing")[0]:
            raise MonitorError(f"there is nothing to send: {dropped.most_common(1)[0][0]}")
        ordered = connection.sql(
            """SELECT *, coalesce(stamped, (SELECT min(stamped) FROM outgoing), 0) AS sent
            FROM outgoing ORDER BY sent, rowid"""
        ).to_arrow_reader(_BLOCK_ROWS)
        tables = (pa.table(block) for block in ordered)
        notes = [*_notes(passed, "were sent as they are"), *_notes(dropped, "were not sent")]
        return deliver(sinks.paced(tables, speed) if speed else tables, to, notes)


def _outgoing(batch: Batch, with_refused: bool) -> pa.Table:
    """The accepted events and, for the service to count, the others' bytes."""
    refused = batch.events["reason"].is_valid()
    accepted = batch.events.filter(pc.invert(refused))
    rows = pc.indices_nonzero(refused).to_pylist() if with_refused else []
    # One with no time of its own goes with the record before it.
    stamps = pc.fill_null_forward(batch.events["stamped"]).take(pa.array(rows, pa.int64()))
    traced = zip(batch.trace(rows) if rows else [], stamps.to_pylist(), strict=True)
    # An item of an array may take several lines, and would arrive as several records.
    raw = [
        {"raw": record.strip().replace(b"\n", b" "), "stamped": stamp}
        for (_, record), stamp in traced
    ]
    parts = [accepted, pa.Table.from_pylist(raw, _OUTGOING)]
    return pa.concat_tables(parts, promote_options="default")


def _notes(reasons: Counter[str], fate: str) -> list[str]:
    return [
        f"{reasons.total():,} records are not events that count, and {fate}: "
        f"{records:,} because {reason}."
        for reason, records in reasons.most_common(1)
    ]
