"""Files of events, and tables in memory, as batches."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor import duck, times
from monitor.errors import MonitorError
from monitor.events import documents, tables
from monitor.events.batch import SCHEMA, Batch
from monitor.events.decode import Decoder
from monitor.events.fields import Fields
from monitor.events.sources import File, Opened
from monitor.events.tables import Table
from monitor.mapping import FIELDS, KINDS, Mapping

BLOCK_ROWS = 500_000
# Without these no event of the kind can be read.
NEEDED = {
    "impression": ("user_id", "timestamp", "arm"),
    "donation": ("user_id", "timestamp"),
    "refund": ("user_id", "timestamp"),
}
# Without these an event would be read, but wrongly, if the mapping says that they exist.
_TRUSTED = {"impression": ("experiment",), "donation": ("amount", "currency"), "refund": ()}


def read(
    decoder: Decoder, parts: Sequence[Opened], lenient: Sequence[str] | None = None
) -> Iterator[tuple[Opened, Batch]]:
    """Decode files a block at a time. Trace a batch's rows before taking the next one.

    A mapping that does not fit is refused, unless `lenient` gives other titles to know a header by.
    """
    mapping, donations = decoder.mapping, 0
    # The fields that [mapping] names, and that no donation has had so far.
    unseen = [field for field in _TRUSTED["donation"] if mapping.names("donation", field)]
    for part in parts:
        for batch in _batches(decoder, part, lenient):
            yield part, batch
            if unseen:
                accepted = (pc.field("type") == "donation") & pc.field("reason").is_null()
                given = batch.events.select(["type", "reason", *unseen]).filter(accepted)
                donations += len(given)
                unseen = [field for field in unseen if given[field].null_count == len(given)]
    if donations and unseen and lenient is None:
        paths = " or ".join(mapping.layout("donation").paths(unseen[0]))
        raise MonitorError(f"no donation has {paths}, which [mapping] names as its {unseen[0]}")


def is_json(part: Opened) -> bool:
    return isinstance(part, File) and part.format() == "json"


def _batches(decoder: Decoder, part: Opened, lenient: Sequence[str] | None) -> Iterator[Batch]:
    mapping = decoder.mapping
    claimed = mapping.kinds_of(part.name) if isinstance(part, File) else []
    if isinstance(part, File) and is_json(part):
        for records, origin in documents.read(part):
            yield decoder.records(records, np.full(len(records), times.now()), origin, claimed)
        return
    table = tables.load_part(decoder.connection, part, [*_titles(mapping), *(lenient or ())])
    fields = Fields(mapping, claimed, table, decoder.covariates)
    kinds = fields.kinds_in_table()
    if lenient is None:
        _refuse_missing_columns(table, fields, kinds)
    query = fields.query(kinds)
    (lines,) = duck.one_row(table.connection, "SELECT coalesce(max(line), 0) FROM cells")
    for start in range(1, lines + 1, BLOCK_ROWS):
        block = f"FROM cells WHERE line >= {start} AND line < {start + BLOCK_ROWS}"
        source = f"(SELECT *, {times.now()} AS received, NULL::VARCHAR AS fault {block})"
        events = decoder.run(decoder.query(query(source)))
        yield Batch(events, partial(_trace, table, block))
    if table.broken:
        yield _broken(table, claimed[0] if len(claimed) == 1 else None)


def _titles(mapping: Mapping) -> list[str]:
    paths = [*mapping.type_paths]
    for layout in map(mapping.layout, KINDS):
        paths += [*layout.where, *(path for field in FIELDS for path in layout.paths(field))]
    return paths + [path.partition(".")[0] for path in paths]


def _refuse_missing_columns(table: Table, fields: Fields, kinds: Sequence[str]) -> None:
    mapping = fields.mapping

    def need(paths: Sequence[str], advice: str) -> None:
        if not fields.paths.has(paths):
            table.column(paths[0], f"; {advice} (abmon check suggests a mapping)")

    if not fields.claimed:
        need(mapping.type_paths, "set type in [mapping], or files in [mapping.donations]")
    for kind in kinds:
        layout, own = fields.layouts[kind], mapping.overrides(kind)
        for field in FIELDS:
            trusted = field in _TRUSTED[kind] and mapping.names(kind, field)
            if field in NEEDED[kind] or trusted or getattr(own, field):
                need(layout.paths(field), f"name the one for {field} in [mapping]")
        for path in layout.where:
            need([path], "correct where in [mapping]")
        if kind == "impression" and isinstance(layout.covariates, dict):
            for paths in layout.covariates.values():
                need(paths, "correct [mapping.covariates]")


def _trace(table: Table, block: str, rows: list[int]) -> list[tuple[str, bytes]]:
    if not rows:
        return []
    lines = table.connection.sql(f"SELECT line {block}").to_arrow_table().take(rows)
    pairs = ", ".join(f"{duck.literal(title)}, c{at}" for at, title in enumerate(table.header))
    with duck.view(table.connection, "traced", lines):
        query = f"SELECT line, json_object({pairs}) {block} AND line IN (FROM traced)"
        found = dict(table.connection.execute(query).fetchall())
    return [
        (f"{table.name} {table.unit} {line}", found[line].encode()) for line in lines[0].to_pylist()
    ]


def _broken(table: Table, kind: str | None) -> Batch:
    now = times.now()
    reasons = [{"type": kind, "reason": each.reason, "received": now} for each in table.broken]
    traces = [(f"{table.name} line {each.line}", each.record) for each in table.broken]
    return Batch(pa.Table.from_pylist(reasons, SCHEMA), lambda rows: [traces[row] for row in rows])
