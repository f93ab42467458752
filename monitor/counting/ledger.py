"""What became of each record in an experiment's scope, and the clock that they move."""

import json
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.counting.clock import Clock
from monitor.counting.period import period
from monitor.counting.rows import Flags, Ints, between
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
        events, newest = span.events, np.zeros(len(span.chunks), np.int64)
        if not len(events):
            return events, self._tick(span, newest)
        named = np.asarray(pc.equal(events["experiment"], experiment.name).fill_null(False))
        accepted = np.asarray(events["reason"].is_null())
        arm = pc.index_in(events["arm"], pa.array(experiment.arms))
        usable = named & np.asarray(arm.is_valid())
        stray = named & np.asarray(events["arm"].is_valid()) & ~usable

        self._refused(_tally(events, ["type", "reason"], (named | self.whole_input) & ~accepted))
        for row in _tally(events, ["arm"], stray):
            quoted = json.dumps(row["arm"][:40], ensure_ascii=False)
            _count(self.rejected, f"the experiment has no arm {quoted}", row["count_all"])
            self.unknown_arms += row["count_all"]
        if self.whole_input:
            others = accepted & np.asarray(events["experiment"].is_valid()) & ~named
            for row in _tally(events, ["experiment"], others):
                quoted = json.dumps(row["experiment"][:40], ensure_ascii=False)
                _count(self.ignored, f"it names the experiment {quoted}", row["count_all"])

        stamped = np.asarray(events["stamped"].fill_null(0))
        self.impressions += int(np.count_nonzero(usable))
        self.out_of_period += int(np.count_nonzero(usable & ~between(stamped, *period(experiment))))
        # One wrong clock must not settle everyone, so no event moves it past its own receipt.
        ticks = np.minimum(stamped, events["received"]) * (named & accepted & ~stray)
        np.maximum.at(newest, span.chunk_of(events), ticks)

        columns = ["user_id", "event_id", "stamped", "position"]
        columns += ["covariates"] * bool(experiment.traits)  # the bulkiest, and often unwanted
        impressions = events.select(columns).append_column("arm", arm.cast(pa.int8()))
        return impressions if usable.all() else impressions.filter(usable), self._tick(span, newest)

    def _refused(self, tallies: list[dict[str, Any]]) -> None:
        for row in tallies:
            outcome = self.ignored if row["type"] == "other" else self.rejected
            _count(outcome, row["reason"], row["count_all"])
            self.rejected_donations += row["count_all"] * (row["type"] == "donation")

    def _tick(self, span: Span, newest: Ints) -> Ints:
        """`newest` is how far each chunk can move the clock."""
        arrived = []
        for chunk, tick in zip(span.chunks, newest.tolist(), strict=True):
            self.clock.trust(chunk.complete)
            if chunk.position > self.registered_at or self.clock.time:
                self.lost += chunk.lost
            arrived.append(self.clock.time if chunk.position > self.registered_at else 0)
            if tick:
                self.clock.note(chunk.position, tick, chunk.received_at)
        self.clock.trust(span.complete)
        return np.array(arrived, np.int64)


def _tally(events: pa.Table, columns: list[str], rows: Flags) -> list[dict[str, Any]]:
    if not rows.any():
        return []
    table = events.select(columns).filter(rows)
    counted = table.group_by(table.column_names, use_threads=False).aggregate([([], "count_all")])
    return list(counted.sort_by([("count_all", "descending")]).to_pylist())


def _count(reasons: Counter[str], reason: str, records: int) -> None:
    known = reason in reasons or len(reasons) < MAX_REASONS
    reasons[reason if known else "of other causes"] += records
