"""What is stored about an experiment, as tables."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from monitor import duck, times
from monitor.engine import close_job
from monitor.events.batch import SCHEMA
from monitor.events.covariates import number_and_word
from monitor.events.span import Span
from monitor.store import records
from monitor.store.database import Database
from monitor.store.entries import Record

_TIME = pa.timestamp("us", "UTC")
_LOOKS = pa.schema(
    {"look": pa.int64(), "at": _TIME, "arm": pa.string()}
    | dict.fromkeys(("users", "conversions"), pa.int64())
    | dict.fromkeys(("mean", "expected_cost", "prob_best", "statistic", "threshold"), pa.float64())
    | {"decision": pa.string(), "winner": pa.string()}
)
_REJECTED = pa.schema(
    {"received_at": _TIME} | dict.fromkeys(("origin", "reason", "record"), pa.string())
)


def users(connection: duck.Connection, database: Database, record: Record) -> duck.Relation:
    """The settled users, exactly as the estimates see them."""
    connection.execute("CREATE TABLE people (person UBIGINT, user_id VARCHAR)")

    def noting_ids(spans: Iterator[Span]) -> Iterator[Span]:
        for span in spans:
            shown = span.events.select(["user_id"]).filter(span.events["arm"].is_valid())
            people = connection.from_arrow(shown).distinct().select("hash(user_id), user_id")
            people.insert_into("people")
            yield span

    recount = close_job.recounted(connection, record, noting_ids(_spans(database, record)))
    experiment, counter = record.entry.experiment, recount.counter
    before = record.job.entered_before if record.job else counter.horizon
    settled, texts = recount.users(before), recount.traits(before)
    columns = {name: getattr(settled, name) for name in ("first", "arm", "converted", "amount")}
    columns |= {f"text{place}": text for place, text in enumerate(texts.columns)}
    connection.register("sample", pa.table({"person": recount.people(before), **columns}))
    traits, taken = [], {"user_id", "arm", "entered_at", "converted", "amount"}
    for place, name in enumerate(experiment.traits):
        number, word = number_and_word(value := f"text{place}")
        (words,) = duck.one_row(connection, f"SELECT bool_or({word} != '') FROM sample")
        while name.lower() in taken:
            name = f"covariates.{name}"
        taken.add(name.lower())
        traits.append(f"{value if words else number} AS {duck.identifier(name)}")
    arms = ", ".join(map(duck.literal, experiment.arms))
    # Amounts in currencies with no rate between them are not amounts.
    amount = "amount" if len(record.tally.currencies) <= 1 else "NULL::DOUBLE"
    return connection.sql(
        f"""SELECT user_id, [{arms}][arm + 1] AS arm, {_instant("first")} AS entered_at,
            converted::INTEGER AS converted, {amount} AS amount, {", ".join(traits)}
        FROM sample JOIN (SELECT DISTINCT * FROM people) USING (person) ORDER BY first, user_id"""
    )


def looks(connection: duck.Connection, database: Database, record: Record) -> duck.Relation:
    """A row for each look and arm."""
    decision, rows = record.decision, []
    for look in record.looks:
        shared: dict[str, Any] = {**dict(look), "look": look.number}
        if decision and decision.look == look.number:
            shared |= {"decision": decision.reason, "winner": decision.winner}
        rows += [shared | dict(arm) for arm in look.arms]
    return connection.from_arrow(pa.Table.from_pylist(rows, _LOOKS))


def events(connection: duck.Connection, database: Database, record: Record) -> duck.Relation:
    """The accepted events that name the experiment, and the unnamed gifts that bear on it."""
    connection.from_arrow(SCHEMA.empty_table()).create("events")
    for span in _spans(database, record):
        found = span.events.select(SCHEMA.names)
        mine = pc.equal(found["experiment"], record.entry.name).fill_null(True)
        kept = found.filter(pc.and_(mine, found["reason"].is_null()))
        connection.from_arrow(kept).insert_into("events")
    first, last = record.tally.first_entry, record.tally.last_window_ends
    scope = f"{times.micros(first)} AND {times.micros(last)}" if first and last else "1 AND 0"
    return connection.sql(
        f"""SELECT type, experiment, user_id, arm, {_instant("stamped")} AS timestamp, event_id,
            amount, currency, refund_of, try_cast(covariates AS JSON) AS covariates
        FROM events
        WHERE experiment IS NOT NULL OR stamped BETWEEN {scope}
            OR user_id IN (SELECT user_id FROM events WHERE arm IS NOT NULL)
        ORDER BY stamped, rowid"""
    )


def rejected(connection: duck.Connection, database: Database, record: Record) -> duck.Relation:
    """The rejected records that name the experiment, or none that could be read."""
    connection.from_arrow(_REJECTED.empty_table()).create("rejected")
    for block in records.all_rejected(database, record.entry.name):
        rows = [{**vars(each), "record": each.text} for each in block]
        connection.from_arrow(pa.Table.from_pylist(rows, _REJECTED)).insert_into("rejected")
    return connection.table("rejected")


TABLES: dict[str, Callable[[duck.Connection, Database, Record], duck.Relation]] = {
    table.__name__: table for table in (users, looks, events, rejected)
}


def _spans(database: Database, record: Record) -> Iterator[Span]:
    record.entry.require_events()
    return close_job.spans(database, record)


def _instant(micros: str) -> str:
    return f"make_timestamptz({micros})"
