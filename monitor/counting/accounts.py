"""What a counter has counted, added up: its users, and the tally of everything."""

from collections import Counter as Multiset
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

import numpy as np

from monitor import times
from monitor.counting.audit import Audit, Scope
from monitor.counting.convert import BILLION, Outcomes
from monitor.counting.counter import Counter
from monitor.counting.enrol import Users
from monitor.counting.rows import Flags
from monitor.experiment import Experiment
from monitor.result import Arm, Counts, Tally


@dataclass
class Totals:
    """Sums over some users. The counters are keyed by arm."""

    users: Multiset[int] = field(default_factory=Multiset)
    conversions: Multiset[int] = field(default_factory=Multiset)
    billionths: Multiset[int] = field(default_factory=Multiset)
    # Each currency that amounts are in, and when its first donor entered.
    units: dict[str, int] = field(default_factory=dict)
    unread: int = 0
    early: int = 0
    two_arms: int = 0
    late: int = 0
    first_entry: int = times.NEVER
    last_entry: int = -1

    def add(
        self, experiment: Experiment, users: Users, outcomes: Outcomes, which: Flags | bool = True
    ) -> Self:
        if not (which := which & (users.first < times.NEVER)).any():
            return self
        self.first_entry = int(users.first.min(where=which, initial=self.first_entry))
        self.last_entry = int(users.first.max(where=which, initial=self.last_entry))
        self.two_arms += int(np.count_nonzero(which & users.two_arms))
        self.late += int(users.late.sum(where=which))

        counted = which & users.counted(experiment)
        self.unread += int(np.count_nonzero(counted & outcomes.unread))
        self.early += int(np.count_nonzero(counted & outcomes.early))
        self.users.update(dict(enumerate(np.bincount(users.arm[counted]).tolist())))
        donors = np.flatnonzero(counted & outcomes.converted)
        # Apart, these sums stay within the whole numbers that a float holds exactly.
        parts = None, *np.divmod(outcomes.billionths[donors], BILLION)
        sums = (np.bincount(users.arm[donors], part).tolist() for part in parts)
        for arm, (conversions, whole, rest) in enumerate(zip(*sums, strict=True)):
            self.conversions[arm] += conversions
            self.billionths[arm] += int(whole) * BILLION + int(rest)

        paid, firsts = counted[outcomes.payer], np.full(len(outcomes.units), times.NEVER)
        np.minimum.at(firsts, outcomes.unit[paid], users.first[outcomes.payer[paid]])
        for unit, first in zip(outcomes.units, firsts.tolist(), strict=True):
            if unit and first < self.units.get(unit, times.NEVER):
                self.units[unit] = first
        return self


def scope(counter: Counter, *totals: Totals) -> Scope:
    """When the unnamed gifts that an experiment accounts for are stamped."""
    return (0, times.NEVER) if counter.ledger.whole_input else _span(counter, *totals)


def _span(counter: Counter, *totals: Totals) -> tuple[int, int]:
    """When the first user entered, and when the last window ends, or 0 with no users."""
    first = min(each.first_entry for each in totals)
    last = max(each.last_entry for each in totals)
    return first, 0 if last < 0 else last + times.micros(counter.experiment.window)


def tally(
    counter: Counter, settled: Totals, pending: Totals, gifts: Audit, duplicates: int
) -> Tally:
    """Put it all together. `duplicates` is the number among impressions."""
    experiment, ledger = counter.experiment, counter.ledger
    first, last_end = _span(counter, settled, pending)
    accepted = ledger.impressions + gifts.records
    duplicates += gifts.records - gifts.distinct
    rejected = ledger.rejected + gifts.rejected
    units = settled.units | ({experiment.currency: 0} if experiment.currency else {})
    currencies = sorted(units)
    return Tally(
        arms=tuple(
            Arm(
                arm=name,
                users=settled.users[arm],
                conversions=settled.conversions[arm],
                amount=settled.billionths[arm] / BILLION if len(currencies) <= 1 else None,
                pending=pending.users[arm],
                pending_conversions=pending.conversions[arm],
            )
            for arm, name in enumerate(experiment.arms)
        ),
        counts=Counts(
            events=accepted + rejected.total() + ledger.ignored.total(),
            used=accepted - duplicates,
            duplicates=duplicates,
            rejected=rejected.total(),
            ignored=ledger.ignored.total(),
            rejected_reasons=dict(sorted(rejected.items())),
            ignored_reasons=dict(sorted(ledger.ignored.items())),
            rejected_donations=ledger.rejected_donations + gifts.rejected_donations,
            unread_donors=settled.unread,
            lost=ledger.lost,
            unknown_arm_impressions=ledger.unknown_arms,
            out_of_period_impressions=ledger.out_of_period,
            donations=gifts.donations,
            unattributed_donations=gifts.unattributed,
            unmatched_donations=gifts.unmatched,
            after_window_donations=gifts.after_window,
            early_donors=settled.early + pending.early,
            late=settled.late + pending.late + gifts.late,
            late_donations=gifts.late_donations,
            multiple_arm_users=settled.two_arms + pending.two_arms,
        ),
        currencies=tuple(currencies),
        mixed_from=times.instant(sorted(units.values())[1]) if len(units) > 1 else None,
        clock=_instant(ledger.clock.time),
        clock_moved_at=_instant(ledger.clock.moved_at),
        first_entry=times.instant(first) if last_end else None,
        last_window_ends=_instant(last_end),
        lateness_needed=gifts.lateness_needed,
        orphans=gifts.orphans,
        pulse=gifts.pulse,
    )


def _instant(at: int) -> datetime | None:
    return times.instant(at) if at else None
