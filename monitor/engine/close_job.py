"""The close job: recount from the log, and estimate the effects."""

from collections.abc import Iterator
from functools import partial

from monitor import duck
from monitor.counting.ledger import Ledger
from monitor.counting.recount import Recount
from monitor.engine.gauge import Gauge
from monitor.estimators.findings import find
from monitor.estimators.users import Covariate, Metric, Users
from monitor.events import covariates
from monitor.events.span import Span
from monitor.result import Tally
from monitor.result.estimates import Findings
from monitor.store import reading
from monitor.store.database import Database
from monitor.store.entries import Record
from monitor.store.log import Head, Log
from monitor.store.registry import Registry


def run(database: Database, name: str) -> None:
    """Do a closed experiment's job. It is safe to run twice, even at once."""
    registry = Registry(database)
    record = registry.load(name)
    if record.job is None or record.findings is not None:
        return
    with duck.connect() as connection:
        recount = recounted(connection, record, spans(database, record))
        tally, findings = conclude(recount, record.job.entered_before, closed=True)
    registry.finish(record.entry, tally, findings)


def spans(database: Database, record: Record) -> Iterator[Span]:
    """The log as it was when the experiment closed, or else as it is."""
    job = record.job
    head = Head(job.position, job.complete, 0, None) if job else Log(database).head()
    return reading.spans(database, head, record.entry.name)


def recounted(connection: duck.Connection, record: Record, log: Iterator[Span]) -> Recount:
    ledger = Ledger(whole_input=False, registered_at=record.entry.created_position)
    return Recount(connection, record.entry.experiment, log, ledger)


def conclude(recount: Recount, before: int, closed: bool) -> tuple[Tally, Findings]:
    """The counts and the estimates for the users who entered before a time."""
    tally = recount.tally(before, closed)
    experiment, settled = recount.counter.experiment, recount.users(before)
    if not experiment.plain:
        gauge = Gauge(experiment)
        gauge.add(settled, 0, len(settled.arm))
        tally = tally.model_copy(update={"reading": gauge.reading(tally)})
    mixed = f"gifts in {', '.join(tally.currencies)} have no rate between them"
    metrics = [
        Metric("conversion", settled.converted.astype(float), binary=True),
        Metric("amount", settled.amount, fault=mixed if len(tally.currencies) > 1 else None),
    ]
    texts, parse = recount.traits(before), partial(covariates.parse, recount.counter.connection)

    def trait(name: str, segment: bool = False) -> Covariate:
        if not segment and (numbers := covariates.plain_numbers(texts[name])) is not None:
            return Covariate(name, numbers, None)
        return Covariate(name, *covariates.typed(texts[name], parse, segment))

    segments = [trait(name, segment=True) for name in experiment.segments]
    users = Users(experiment.arms, settled.arm, metrics, list(map(trait, experiment.covariates)))
    return tally, find(users, segments, experiment.amount_cap)
