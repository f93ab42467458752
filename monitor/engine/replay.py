"""Recorded events through the engine, all at once."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from monitor import duck, times
from monitor.counting.ledger import Ledger
from monitor.counting.recount import Recount
from monitor.engine import close_job, ending, summary
from monitor.engine.referee import Referee
from monitor.errors import MonitorError
from monitor.events import files
from monitor.events.batch import SCHEMA, Batch, Rejection
from monitor.events.decode import Decoder
from monitor.events.sources import Opened
from monitor.events.span import Span
from monitor.experiment import Experiment
from monitor.result import Result
from monitor.store import records
from monitor.store.database import Database
from monitor.store.entries import CloseJob, Progress
from monitor.store.log import Log
from monitor.store.reading import SPAN_EVENTS
from monitor.store.registry import Registry

_KEPT = SCHEMA.append(pa.field("origin", pa.string())).append(pa.field("record", pa.binary()))


class _Input:
    """The batches of a replay's files. If they are to be stored they wait in SQL, which spills."""

    def __init__(self, connection: duck.Connection, keep: bool) -> None:
        self.connection, self.keep = connection, keep
        self.first_rejection: list[Rejection] = []
        connection.from_arrow(_KEPT.empty_table()).create("kept")

    def spans(self, decoder: Decoder, parts: Sequence[Opened]) -> Iterator[Span]:
        for _, batch in files.read(decoder, parts):
            self.first_rejection = self.first_rejection or batch.rejections(limit=1)
            if self.keep:
                self.connection.from_arrow(_with_traces(batch)).insert_into("kept")
            yield Span.of_file(batch.events)

    def store(self, log: Log) -> int:
        """Append the events in time order, so that a judge may read them as it would a stream."""
        for rows in ("reason IS NOT NULL", "reason IS NULL ORDER BY stamped, rowid"):
            blocks = self.connection.sql(f"FROM kept WHERE {rows}").to_arrow_reader(SPAN_EVENTS)
            for block in blocks:
                kept = pa.table(block).cast(_KEPT)
                log.append(Batch(kept.select(SCHEMA.names), partial(_traces, kept)))
        return log.head().position


def _with_traces(batch: Batch) -> pa.Table:
    events, found = batch.events, batch.rejections()
    places = np.full(len(events), len(found))
    places[[each.row for each in found]] = np.arange(len(found))
    for name in ("origin", "record"):
        values = pa.array([*(getattr(each, name) for each in found), None], _KEPT.field(name).type)
        events = events.append_column(name, values.take(places))
    return events


def _traces(kept: pa.Table, rows: list[int]) -> list[tuple[str, bytes]]:
    found = kept.select(["origin", "record"]).take(pa.array(rows, pa.int64()))
    return list(zip(*found.to_pydict().values(), strict=True))


def replay(
    experiment: Experiment, parts: Sequence[Opened], complete: bool, database: Database | None
) -> Result:
    if database and any(entry.name == experiment.name for entry in Registry(database).entries()):
        raise MonitorError(f'"{experiment.name}" is already registered in {database.name}')
    if database and records.is_named(database, experiment.name):
        # A recount would add them to the file's, and differ from this result.
        raise MonitorError(
            f'{database.name} already holds events for "{experiment.name}"; '
            "remove them with abmon delete --events"
        )
    ledger = Ledger(whole_input=True, registered_at=0)
    with duck.connect(hoards=database is not None) as connection:
        read = _Input(connection.cursor(), keep=database is not None)
        keep = bool(experiment.traits) or database is not None
        decoder = Decoder(
            connection.cursor(), experiment.mapping, experiment.name, experiment.traits, keep
        )
        recount = Recount(connection, experiment, read.spans(decoder, parts), ledger)
        if not ledger.impressions:
            raise MonitorError(_why_nothing(experiment, ledger, read.first_rejection))
        ledger.clock.trust(1)
        over = complete or ending.past_end(experiment, ledger.clock.time)
        before = times.NEVER if over else recount.counter.horizon

        referee = Referee(experiment)
        looks, _ = referee.take(
            recount.users(before, in_looks=True), recount.tally(before, closed=False)
        )
        if over:
            referee.close(before)
        closed = referee.closes_before is not None
        before = referee.closes_before or before
        tally, findings = close_job.conclude(recount, before, closed)
        if database:
            position = read.store(Log(database))
            job = CloseJob(position, position, before) if closed else None
            progress = Progress(0, position, tally, looks, referee.decision, job)
            Registry(database).adopt(experiment, progress, findings)
    standing = summary.Standing(experiment, tally, looks, referee.decision, findings, closed)
    return summary.result(standing, replayed=True)


def _why_nothing(experiment: Experiment, ledger: Ledger, rejections: Sequence[Rejection]) -> str:
    problem = f'there are no impressions for "{experiment.name}"'
    for reason, count in (ledger.rejected + ledger.ignored).most_common(1):
        place = "".join(f" ({each.origin})" for each in rejections[:1] if each.reason == reason)
        outcome = "rejected" if reason in ledger.rejected else "ignored"
        problem += f": {count:,} records were {outcome} because {reason}{place}"
    return f"{problem}; abmon check shows how they are read"
