"""The columns that every door decodes into."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

# These columns are stored, so they change only with a migration.
SCHEMA = pa.schema(
    [
        ("type", pa.string()),  # impression, donation, refund or other; null if unreadable
        ("experiment", pa.string()),
        ("user_id", pa.string()),
        ("arm", pa.string()),
        ("stamped", pa.int64()),
        ("received", pa.int64()),
        ("event_id", pa.string()),
        ("amount", pa.float64()),
        ("currency", pa.string()),
        ("refund_of", pa.string()),
        ("covariates", pa.string()),  # a JSON object
        ("reason", pa.string()),  # null if accepted, else why it is ignored ("other") or rejected
    ]
)


@dataclass(frozen=True)
class Rejection:
    row: int
    experiment: str | None
    origin: str
    reason: str
    record: bytes


@dataclass(frozen=True)
class Batch:
    """One row for each record read, whatever became of it."""

    events: pa.Table
    # Where the given rows came from, and their bytes as they arrived.
    trace: Callable[[list[int]], list[tuple[str, bytes]]]

    @property
    def accepted(self) -> int:
        return int(self.events["reason"].null_count)

    @property
    def ignored(self) -> int:
        if self.accepted == len(self.events):
            return 0
        return int(pc.sum(self._is_other(), min_count=0).as_py())

    def rejections(self, limit: int | None = None) -> list[Rejection]:
        if self.accepted == len(self.events):
            return []
        rejected = pc.and_not(pc.is_valid(self.events["reason"]), self._is_other())
        rows = pc.indices_nonzero(rejected)[:limit]
        names, reasons = (
            self.events[key].take(rows).to_pylist() for key in ("experiment", "reason")
        )
        found = zip(rows.to_pylist(), names, reasons, self.trace(rows.to_pylist()), strict=True)
        return [
            Rejection(row, name, origin, why, record) for row, name, why, (origin, record) in found
        ]

    def names(self) -> dict[str, int]:
        """How many records name each experiment."""
        counted = pc.value_counts(self.events["experiment"]).to_pylist()
        return {each["values"]: each["counts"] for each in counted if each["values"]}

    def refusing(self, names: list[str], reason: str) -> "Batch":
        """The batch with the records that name these experiments rejected, and all else blank."""
        events = self.events
        refused = pc.is_in(events["experiment"], pa.array(names))
        blank = {name: pc.if_else(refused, None, events[name]) for name in events.column_names}
        blank["reason"] = pc.if_else(refused, reason, events["reason"])
        return Batch(pa.table(blank, SCHEMA), self.trace)

    def _is_other(self) -> pa.ChunkedArray:
        return pc.equal(self.events["type"], "other").fill_null(False)


def is_gift(events: pa.Table) -> pa.ChunkedArray:
    """Which rows are donations or refunds, accepted or not."""
    return pc.is_in(events["type"], pa.array(["donation", "refund"]))
