"""Counting a stream: users settle a few at a time, and their impressions are then dropped."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor import times
from monitor.counting import accounts
from monitor.counting.accounts import Totals
from monitor.counting.audit import Audit, audit
from monitor.counting.counter import Counter
from monitor.counting.enrol import Entrants, Impressions, Users, enrol
from monitor.counting.gifts import Gifts
from monitor.counting.ledger import Ledger
from monitor.counting.period import period
from monitor.counting.rows import locate
from monitor.counting.schedule import Settled
from monitor.counting.shelf import Shelf
from monitor.events.span import Span
from monitor.experiment import Experiment
from monitor.result import Tally

_TRAIT_USERS = 50_000


class Sliding:
    def __init__(self, experiment: Experiment, gifts: Gifts, registered_at: int) -> None:
        self.counter = Counter(experiment, gifts, Ledger(False, registered_at))
        # The impressions of those who have not settled, and what they come to so far.
        self.window, self._pending = Shelf(Impressions), Shelf(Users)
        self._period = period(experiment)
        # The givers are the few with any gift, so that an audit need not search everyone.
        self._settled, self._givers = Shelf(Entrants), Shelf(Entrants)
        self._totals = Totals()
        self._duplicates = 0
        self._audit: Audit | None = None
        # The position, the overdue gifts and the impressions at the last audit.
        self._audited = self._audited_overdue = self._audited_impressions = 0
        # Enough to tell without a search that no look can be due.
        self._due_at = 0
        self._earliest_buffered = times.NEVER

    def add(self, span: Span, unnamed: pa.Table) -> None:
        if len(impressions := self.counter.add(span, unnamed)):
            earliest = pc.min(impressions["stamped"]).as_py()
            self._earliest_buffered = min(self._earliest_buffered, earliest)

    def can_settle(self, users: int) -> bool:
        """Whether that many pending users are past the clock. Ask the same until they are."""
        horizon = self.counter.horizon
        may_have_grown = self._earliest_buffered < horizon
        if len(self._pending) + self.counter.buffered < users or (
            horizon <= self._due_at and not may_have_grown
        ):
            return False
        self.absorb()
        first = np.concatenate([[times.NEVER], *(each.first for each in self._pending)])
        place = min(users, len(first)) - 1
        self._due_at = int(np.partition(first, place)[place])
        return self._due_at < horizon

    def absorb(self) -> None:
        """Move buffered impressions into the window, and enrol their people afresh."""
        counter, experiment = self.counter, self.counter.experiment
        if self._period != period(experiment):
            self._period, self._pending = period(experiment), Shelf(Users)
            for share in self.window.shares():
                self._pending.add(enrol(experiment, share))
        if not (fresh := counter.take_impressions(bool(experiment.live_covariates))):
            return
        self._earliest_buffered, self._due_at = times.NEVER, 0
        if settled := self._settled.find(fresh.people()):
            user, too_late = locate(settled.person, fresh.person)
            inside = fresh.stamped <= settled.first[user] + times.micros(experiment.window)
            self._totals.late += int(np.count_nonzero(too_late & inside))
            fresh = fresh[~too_late]
        before = self._pending.find(fresh.people())
        after = enrol(experiment, Impressions.joined([self.window.find(before.person), fresh]))
        self._duplicates += len(fresh) - int(after.impressions.sum() - before.impressions.sum())
        self.window.add(fresh)
        self._pending.remove(before.person)
        self._pending.add(after)

    def settle(self, before: int, thorough: bool) -> tuple[Settled, Tally]:
        """Settle the users who entered before a time. Gives them, and the tally after them.

        Accounting for every gift takes longer the more there are, so unless `thorough` the last
        account stands, until the impressions have doubled or a gift may have been late.
        """
        counter, experiment = self.counter, self.counter.experiment
        self.absorb()
        counter.flush_gifts()
        due = self._pending.where(lambda users: users.first < before)
        outcomes = counter.outcomes(due)
        settled = counter.settled(outcomes, self._traits(due), counter.in_order(due))
        self._totals.add(experiment, due, outcomes)
        self._settled.add(due.entrants())
        self._givers.add(due.entrants()[outcomes.gave])
        self._pending.remove(due.person)
        self.window.remove(due.person)
        self._due_at = 0

        pending, waiting, giving = Totals(), [], []
        for users in self._pending:
            if not (entered := users.first < times.NEVER).all():
                users = users[entered]
            so_far = counter.outcomes(users)
            pending.add(experiment, users, so_far)
            waiting.append(users.entrants())
            giving.append(users.entrants()[so_far.gave])
        grown = counter.ledger.impressions > 2 * self._audited_impressions
        if thorough or grown or self._audit is None or len(counter.overdue) > self._audited_overdue:
            self._audit = self._audited_afresh(pending, waiting, giving)
        tally = accounts.tally(counter, self._totals, pending, self._audit, self._duplicates)
        return settled, tally

    def _traits(self, due: Users) -> pa.Table:
        """A few users at a time, since their impressions may be far too many for memory."""
        if not (names := self.counter.experiment.live_covariates):
            return pa.table({})
        parts = (due[at : at + _TRAIT_USERS] for at in range(0, len(due) or 1, _TRAIT_USERS))
        return pa.concat_tables(
            self.counter.traits(self.window.find(users.person), users, names) for users in parts
        )

    def _audited_afresh(
        self, pending: Totals, waiting: list[Entrants], giving: list[Entrants]
    ) -> Audit:
        counter = self.counter
        for gifts in (counter.named, counter.unnamed):
            new = gifts.accepted.where(lambda each: each.position > self._audited)
            users = self._settled.find(new.people())
            _, known = locate(self._givers.find(users.person).person, users.person)
            self._givers.add(users[~known])
        self._audited, self._audited_overdue = counter.position, len(counter.overdue)
        self._audited_impressions = counter.ledger.impressions
        givers = Entrants.joined([*self._givers, *giving])
        scope = accounts.scope(counter, self._totals, pending)
        return audit(counter, [*self._settled, *waiting], givers, scope)
