"""Records to typed columns, through one SQL statement for every door."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from monitor import duck, times
from monitor.events import instants, limits, lines
from monitor.events.batch import SCHEMA, Batch
from monitor.events.fields import Fields
from monitor.mapping import KINDS, Mapping

FEW_BYTES = 1 << 20
MAX_AHEAD = 10 * times.MINUTE
# Pieces of this size can go to several threads, and reuse freed memory where larger ones would not.
_ARROW_ROWS = 16_384
_ROW = pa.struct(SCHEMA)


class Decoder:
    """Decodes with one mapping. `experiment` is given to impressions that name none.

    Without `keep_covariates` they are checked all the same, but their column is left empty.
    """

    def __init__(
        self,
        connection: duck.Connection,
        mapping: Mapping,
        experiment: str | None = None,
        covariates: Sequence[str] = (),
        keep_covariates: bool = True,
    ) -> None:
        self.connection = connection
        self.mapping = mapping
        # Were it filled in, a mistyped path would quietly make all experiments one.
        self.experiment = None if mapping.names("impression", "experiment") else experiment
        self.covariates, self.keep_covariates = covariates, keep_covariates
        layouts = map(mapping.layout, KINDS)
        for zone, date_format in {(each.timezone, each.date_format) for each in layouts}:
            instants.refuse_unknown(connection, zone, date_format)
        self._undamaged = True
        self._relations: dict[tuple[Sequence[str], bool], duck.Relation] = {}
        raw, fault, received = (f"unnest(string_split(${n}::VARCHAR, chr(30)))" for n in "123")
        self._listed = duck.Prepared(
            connection,
            f"""WITH records AS (
                SELECT raw, nullif(fault, '') AS fault, received::BIGINT AS received
                FROM (SELECT {raw} AS raw, {fault} AS fault, {received} AS received)
            ) FROM ({self._json_query()})""",
        )
        self.arrays = lines.Arrays(connection)

    def records(
        self,
        records: pa.Array,
        received: NDArray[np.int64],
        origin: Callable[[int], str],
        claimed: Sequence[str] = (),
    ) -> Batch:
        """Decode JSON records, given as bytes. Nothing in them can make this raise.

        `claimed` are the kinds that their file is said to hold, whatever their type.
        """
        text, fault = limits.as_text(records)
        if len(text) and text.nbytes <= FEW_BYTES and not claimed:
            events = self._few(text, fault, received)
        else:
            table = pa.table({"raw": text, "fault": fault, "received": received})
            table = pa.Table.from_batches(table.to_batches(_ARROW_ROWS), table.schema)
            with duck.view(self.connection, "records", table):
                events = self._many(claimed)
        return Batch(events, lambda rows: [(origin(row), records[row].as_py()) for row in rows])

    def _few(self, text: pa.Array, fault: pa.Array, received: NDArray[np.int64]) -> pa.Table:
        """Planning takes 10 ms, and DuckDB reuses a plan only if its input is in parameters."""
        # A list that is shorter than the others is unnested as if it ended in NULLs.
        faults = _joined(fault) if fault.null_count < len(fault) else ""
        call = self._listed.call(_joined(text), faults, "\x1e".join(map(str, received.tolist())))
        # As tuples, since asking for Arrow would take a second statement.
        rows = self.connection.execute(call).fetchall()
        return pa.Table.from_struct_array(pa.array(rows, _ROW))

    def _many(self, claimed: Sequence[str]) -> pa.Table:
        """Allowing for damaged JSON costs a copy of every value, so it waits for the first."""
        if self._undamaged:
            with suppress(duckdb.InvalidInputException):
                return _events(self._relation(claimed))
            self._undamaged = False
        return _events(self._relation(claimed))

    def _relation(self, claimed: Sequence[str]) -> duck.Relation:
        """Kept, since making one takes 5 ms. Each run reads what `records` then is."""
        key = tuple(claimed), self._undamaged
        if key not in self._relations:
            self._relations[key] = self.connection.sql(self._json_query(*key))
        return self._relations[key]

    def run(self, query: str) -> pa.Table:
        return _events(self.connection.sql(query))

    def query(self, fields: str) -> str:
        """The statement that decodes a query that `Fields` made."""
        return duck.statement(__package__, "decode").format(
            fields=fields,
            default_experiment=duck.literal(self.experiment) if self.experiment else "NULL",
            keep_covariates=self.keep_covariates,
            max_ahead=MAX_AHEAD,
            max_id=limits.MAX_ID_BYTES,
            max_covariates=limits.MAX_RECORD_COVARIATES,
        )

    def _json_query(self, claimed: Sequence[str] = (), undamaged: bool = False) -> str:
        return self.query(Fields(self.mapping, claimed).query()("records", undamaged))


def _events(relation: duck.Relation) -> pa.Table:
    events = relation.to_arrow_table(_ARROW_ROWS)
    return events if events.schema == SCHEMA else events.cast(SCHEMA)


def _joined(column: pa.Array) -> str:
    """The values as one text. JSON forbids the separator, and its stand-in too."""
    values = [value or "" for value in column.to_pylist()]
    if "\x1e" in "".join(values):
        values = [value.replace("\x1e", "\x01") for value in values]
    return "\x1e".join(values)
