"""What became of each record in an experiment's scope, and the clock that they move."""

import json
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.counting.clock import Clock
from monitor.counting.period import period
from monitor.counting.rows import Ints
from monitor.events.span import Span
from monitor.experiment import Experiment

# Reasons quote types and arms from the records, so their number is bounded here.
MAX_REASONS = 30


class Ledger:
    def __init__(self, whole_input: bool, registered_at: int) -> None:
        # A replay accounts for every record; a service only for those that name the experiment.
        self.whole_input = whole_input
        # Nobody settles before the experiment exists, so nothing up to this position is late.
        self.registered_at = registered_at
        self.clock = Clock()
        self.impressions = 0
        self.rejected: Counter[str] = Counter()
        self.ignored: Counter[str] = Counter()
        self.rejected_donations = 0
        self.unknown_arms = 0
        self.out_of_period = 0
        self.lost = 0

    def add(self, experiment: Experiment, span: Span) -> tuple[pa.Table, Ints]:
        """Account for a span. Gives its usable impressions, and the clock as each chunk arrived."""
        events = span.events
        if not len(events):
            return events, self._tick(span, {})
        named = pc.equal(events["experiment"], experiment.name).fill_null(False)
        accepted = events["reason"].is_null()
        arm = pc.index_in(events["arm"], pa.array(experiment.arms)).cast(pa.int8())
        is_impression = events["arm"].is_valid()
        usable = pc.and_(named, arm.is_valid())
        stray = pc.and_not(pc.and_(named, is_impression), usable)

        self._refused(_where(events, ["type", "reason"], pc.and_not(self._mine(named), accepted)))
        for row in _tally(_where(events, ["arm"], stray)):
            quoted = json.dumps(row["arm"][:40], ensure_ascii=False)
            _count(self.rejected, f"the experiment has no arm {quoted}", row["count_all"])
            self.unknown_arms += row["count_all"]
        if self.whole_input:
            others = pc.and_not(pc.and_(accepted, events["experiment"].is_valid()), named)
            for row in _tally(_where(events, ["experiment"], others)):
                quoted = json.dumps(row["experiment"][:40], ensure_ascii=False)
                _count(self.ignored, f"it names the experiment {quoted}", row["count_all"])

        columns = ["user_id", "event_id", "stamped", "position"]
        columns += ["covariates"] * bool(experiment.traits)  # the bulkiest, and often unwanted
        impressions = _where(events.select(columns).append_column("arm", arm), None, usable)
        self.impressions += len(impressions)
        start, end = period(experiment)
        stamped = impressions["stamped"].to_numpy()
        self.out_of_period += int(((stamped < start) | (stamped > end)).sum())
        ticking = pc.and_not(pc.and_(named, accepted), stray)
        newest = _newest(_where(events, ["position", "stamped", "received"], ticking))
        return impressions, self._tick(span, newest)

    def _mine(self, named: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.or_(named, self.whole_input)

    def _refused(self, records: pa.Table) -> None:
        for row in _tally(records):
            outcome = self.ignored if row["type"] == "other" else self.rejected
            _count(outcome, row["reason"], row["count_all"])
            self.rejected_donations += row["count_all"] * (row["type"] == "donation")

    def _tick(self, span: Span, newest: dict[int, int]) -> Ints:
        arrived = []
        for chunk in span.chunks:
            self.clock.trust(chunk.complete)
            if chunk.position > self.registered_at or self.clock.time:
                self.lost += chunk.lost
            arrived.append(self.clock.time if chunk.position > self.registered_at else 0)
            if chunk.position in newest:
                self.clock.note(chunk.position, newest[chunk.position], chunk.received_at)
        self.clock.trust(span.complete)
        return np.array(arrived, np.int64)


def _newest(events: pa.Table) -> dict[int, int]:
    """How far each chunk can move the clock."""
    # One wrong clock must not settle everyone, so no event moves it past its own receipt.
    ticks = pc.min_element_wise(events["stamped"], events["received"])
    table = pa.table({"position": events["position"], "tick": ticks})
    found = table.group_by("position", use_threads=False).aggregate([("tick", "max")]).to_pydict()
    return dict(zip(found["position"], found["tick_max"], strict=True))


def _where(events: pa.Table, columns: list[str] | None, mask: pa.ChunkedArray) -> pa.Table:
    chosen = events.select(columns) if columns else events
    return chosen.filter(mask) if pc.any(mask).as_py() else chosen[:0]


def _tally(table: pa.Table) -> list[dict[str, Any]]:
    if not len(table):
        return []
    counted = table.group_by(table.column_names, use_threads=False).aggregate([([], "count_all")])
    return list(counted.sort_by([("count_all", "descending")]).to_pylist())


def _count(reasons: Counter[str], reason: str, records: int) -> None:
    known = reason in reasons or len(reasons) < MAX_REASONS
    reasons[reason if known else "of other causes"] += records
