"""Counting everything at once, for a replay and for the close job."""

from collections import Counter as Multiset
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from monitor import duck, times
from monitor.counting import accounts, shelf
from monitor.counting.accounts import Totals
from monitor.counting.audit import Audit, audit
from monitor.counting.counter import Counter, Queue
from monitor.counting.enrol import Impressions, Users, enrol
from monitor.counting.gifts import Gifts
from monitor.counting.ledger import Ledger
from monitor.counting.period import period
from monitor.counting.rows import Flags, Hashes, Rows, locate
from monitor.counting.schedule import Settled
from monitor.counting.shelf import Shelf
from monitor.events.span import Span
from monitor.experiment import Experiment
from monitor.result import Tally


class Recount:
    def __init__(
        self,
        connection: duck.Connection,
        experiment: Experiment,
        spans: Iterable[Span],
        ledger: Ledger,
    ) -> None:
        self.counter = counter = Counter(experiment, Gifts(connection), ledger)
        # In a replay, people who were shown a banner, if some did not enter this experiment.
        self._outsiders = Shelf(Rows)
        shown = Shelf(Impressions, merging=False)
        for span in spans:
            own = len(counter.add(span, counter.unnamed.add(span.events)))
            if ledger.whole_input:
                self._note_outsiders(span.events, own)
            shown.add(counter.take_impressions(with_covariates=bool(experiment.traits)))
            if shown.spillable_bytes > shelf.MEMORY_BYTES:
                shown.spill()
        counter.flush_gifts()
        parts, traits = [], []
        for share in shown.shares():
            parts.append(users := enrol(experiment, share))
            if experiment.traits:
                traits.append(counter.traits(share, users, experiment.traits))
        del shown
        # The shares are in order of person, so these two stay in step.
        self._users, self._traits = Users.joined(parts), pa.concat_tables(traits or [pa.table({})])
        self._outcomes = counter.outcomes(self._users, later_refunds=True)
        self._sums: dict[int, tuple[Totals, Totals]] = {}
        self._audit: Audit | None = None

    def _note_outsiders(self, events: pa.Table, own: int) -> None:
        start, end = period(self.counter.experiment)
        if len(events) - events["arm"].null_count > own or start or end < times.NEVER:
            query = "SELECT DISTINCT hash(user_id) AS person FROM arriving WHERE arm IS NOT NULL"
            people = duck.query(self.counter.connection, query, arriving=events)
            self._outsiders.add(Rows.of(people).by_person())

    def _saw_banner(self, person: Hashes) -> Flags:
        return locate(self._outsiders.find(Rows(person).people()).person, person)[1]

    def tally(self, before: int, closed: bool) -> Tally:
        """Count who entered before a time. The rest are pending or, if closed, left out."""
        counter, users = self.counter, self._users
        if before not in self._sums:
            found, early = (counter.experiment, users, self._outcomes), users.first < before
            self._sums[before] = Totals().add(*found, early), Totals().add(*found, ~early)
        settled, rest = self._sums[before]
        pending = (
            replace(rest, users=Multiset(), conversions=Multiset(), early=0) if closed else rest
        )
        duplicates = counter.ledger.impressions - int(users.impressions.sum())
        if self._audit is None:  # it covers everyone, wherever `before` divides them
            everyone = users.entrants()
            if not (entered := users.first < times.NEVER).all():
                everyone = everyone[entered]
            givers = users.entrants()[entered & self._outcomes.gave]
            scope = accounts.scope(counter, settled, rest)
            self._audit = audit(counter, [everyone], givers, scope, self._saw_banner)
        tally = accounts.tally(counter, settled, pending, self._audit, duplicates)
        counts = tally.counts.model_copy(update={"left_out_at_close": rest.users.total() * closed})
        return tally.model_copy(update={"counts": counts})

    @cached_property
    def _everyone(self) -> Queue:
        return self.counter.in_order(self._users)

    def _queue(self, before: int) -> Queue:
        size = self._everyone.first.searchsorted(before)
        return Queue(*(column[:size] for column in self._everyone))

    def users(self, before: int, in_looks: bool = False) -> Settled:
        """Who entered before a time: after every refund, or as looks see them."""
        outcomes = self.counter.outcomes(self._users) if in_looks else self._outcomes
        return self.counter.settled(outcomes, self._traits, self._queue(before))

    def people(self, before: int) -> Hashes:
        """The hashes of the ids of `users`."""
        return self._users.person[self._queue(before).rows]

    def traits(self, before: int) -> pa.Table:
        """The covariates and segments of `users`, as text, as they were on entry."""
        return self._traits.take(self._queue(before).rows) if self._traits else self._traits
