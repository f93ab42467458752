"""One experiment's events on their way to being counted.

`Recount` counts them once at the end, and `Sliding` as their users settle.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from monitor import duck, times
from monitor.counting.convert import BILLION, Outcomes, convert
from monitor.counting.enrol import Entrants, Impressions, Users, covariates_on_entry
from monitor.counting.gifts import Accepted, Gifts, Rejected
from monitor.counting.ledger import Ledger
from monitor.counting.rows import Hashes, Ints, locate, order
from monitor.counting.schedule import Settled
from monitor.events import covariates
from monitor.events.span import Span
from monitor.experiment import Experiment

_HASHED = """SELECT
    hash(user_id) AS person,
    -- Rule 1: what makes two impressions of one user the same event.
    if(event_id IS NULL, hash(stamped, arm), hash(event_id)) AS key
FROM arriving"""


class Queue(NamedTuple):
    """Rows of some users in order of entry, and when and in which arm they entered."""

    rows: Ints
    first: Ints
    arm: Ints


class Counter:
    def __init__(self, experiment: Experiment, unnamed: Gifts, ledger: Ledger) -> None:
        self.experiment, self.ledger = experiment, ledger
        self.connection = unnamed.connection
        # Rule 5, attribution: the gifts that name this experiment or none.
        self.named, self.unnamed = Gifts(self.connection, experiment.name), unnamed
        self.position = 0
        self._impressions: list[pa.Table] = []
        self.buffered = 0
        # What the clock said at each position that brought a gift from over `lateness` before.
        self.overdue: dict[int, int] = {}

    @property
    def horizon(self) -> int:
        """Users who entered before this time have settled by the clock."""
        return self.ledger.clock.time - self.experiment.settling

    def add(self, span: Span, unnamed: pa.Table) -> pa.Table:
        """Buffer a span that had these unnamed gifts, and move the clock. Gives its impressions."""
        impressions, arrivals = self.ledger.add(self.experiment, span)
        self.position = span.position

        def overdue(events: pa.Table) -> Ints:
            if not arrivals.any():
                return np.zeros(len(events), np.int64)
            return self._if_overdue(arrivals[span.chunk_of(events)], events["stamped"].to_numpy())

        for gifts in filter(len, (self.named.add(span.events), unnamed)):
            if len(rows := np.flatnonzero(arrived := overdue(gifts))):
                at = gifts["position"].to_numpy()[rows]
                self.overdue.update(zip(at.tolist(), arrived[rows].tolist(), strict=True))
        if len(impressions):
            self._impressions.append(impressions.append_column("arrived", [overdue(impressions)]))
            self.buffered += len(impressions)
        return impressions

    def take_impressions(self, with_covariates: bool) -> Impressions:
        """Empty the buffer. Gives its impressions in order of person."""
        if not self._impressions:
            return Impressions.none()
        shown = pa.concat_tables(self._impressions)
        self._impressions, self.buffered = [], 0
        ids = shown.select(["user_id", "event_id", "stamped", "arm"])
        hashed = duck.query(self.connection, _HASHED, arriving=ids)
        columns = {name: table[name] for table in (shown, hashed) for name in table.column_names}
        if not with_covariates:
            columns["covariates"] = pa.nulls(len(shown))
        return Impressions.of(pa.table(columns)).by_person()

    def flush_gifts(self) -> None:
        self.named.flush()
        self.unnamed.flush()

    def gifts_of(self, people: Hashes) -> Accepted:
        gifts = Accepted.joined([each.accepted.find(people) for each in (self.named, self.unnamed)])
        # Another experiment's judge may have read further.
        return gifts if (read := gifts.position <= self.position).all() else gifts[read]

    def arrived(self, gifts: Accepted) -> Ints:
        """As an impression's `arrived`."""
        positions, clocks = np.array([(0, 0), *sorted(self.overdue.items())]).T
        places, known = locate(positions, gifts.position)
        return self._if_overdue(clocks[places] * known, gifts.stamped)

    def _if_overdue(self, arrived: Ints, stamped: Ints) -> Ints:
        return np.where(arrived > stamped + times.micros(self.experiment.lateness), arrived, 0)

    def traits(self, shown: Impressions, users: Entrants, names: Sequence[str]) -> pa.Table:
        """The named covariates of each user, as text, from their impressions."""
        return covariates.extracted(self.connection, covariates_on_entry(shown, users), names)

    def outcomes(self, users: Entrants, later_refunds: bool = False) -> Outcomes:
        """Rule 7: a look sees only the refunds that are stamped by the end of the window."""
        found = [each.rejected.find(users.person) for each in (self.named, self.unnamed)]
        rejected = Rejected.joined([each[each.position <= self.position] for each in found if each])
        refunds_for = times.NEVER if later_refunds else times.micros(self.experiment.window)
        return convert(self.experiment, users, self.gifts_of(users.person), rejected, refunds_for)

    def in_order(self, users: Users) -> Queue:
        """Those who count, as they entered. Ties too come out alike on every run."""
        rows = np.flatnonzero(users.counted(self.experiment) & (users.first < times.NEVER))
        first = users.first.take(rows)
        rows = rows.take(order(first))
        first.sort()  # quicker than taking them in order
        return Queue(rows, first, users.arm.take(rows).astype(np.int64))

    def settled(self, outcomes: Outcomes, traits: pa.Table, queue: Queue) -> Settled:
        """Some of the users, as a rule sees them."""
        rows, first, arm = queue
        converted, amount = outcomes.converted.take(rows), np.zeros(len(rows))
        amount[converted] = outcomes.billionths[rows[converted]] / BILLION
        values = pa.table({})
        if names := self.experiment.live_covariates:
            values = covariates.numbers_and_words(self.connection, traits.select(names).take(rows))
        unread, early = outcomes.unread.take(rows), outcomes.early.take(rows)
        return Settled(first, arm, converted, amount, unread, early, values)
