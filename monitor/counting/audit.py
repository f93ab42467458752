"""What became of the gifts in an experiment's scope, and the pulse of its last day."""

from collections import Counter as Multiset
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from monitor import times
from monitor.counting.convert import copies_among
from monitor.counting.counter import Counter
from monitor.counting.enrol import Entrants
from monitor.counting.gifts import NO_TIME, Accepted
from monitor.counting.rows import (
    Arms,
    Flags,
    Hashes,
    Ints,
    between,
    changes,
    flagged,
    locate,
    rows_of,
)
from monitor.result import PULSE_MINUTES, Pulse

Scope = tuple[int, int]


@dataclass
class Audit:
    pulse: Pulse | None = None
    # The rejected gifts that name no experiment, by reason.
    rejected: Multiset[str] = field(default_factory=Multiset)
    rejected_donations: int = 0
    records: int = 0
    distinct: int = 0
    donations: int = 0
    unattributed: int = 0
    # Donations from people who saw no banner, and those of them that must be this experiment's.
    unmatched: int = 0
    orphans: int = 0
    after_window: int = 0
    late: int = 0
    late_donations: int = 0
    lateness_needed: int = 0


def audit(
    counter: Counter,
    everyone: Sequence[Entrants],
    givers: Entrants,
    scope: Scope,
    saw_banner: Callable[[Hashes], Flags] = lambda person: np.zeros(len(person), bool),
) -> Audit:
    """`givers` are the users with any gift, and `saw_banner` tells of people who are not users."""
    found = Audit()
    people = np.sort(np.concatenate([givers.person, *(g.person for g in counter.named.accepted)]))
    people = people[changes(people)]
    gifts = counter.gifts_of(people)
    copies, originals = copies_among(gifts)
    stands, named, arrived = (
        ~flagged(copies, len(gifts)),
        gifts.named.copy(),
        counter.arrived(gifts),
    )
    named[originals[named[copies]]] = True
    np.minimum.at(arrived, originals, arrived[copies])

    user, entered = locate(givers.person, gifts.person)
    first, cutoff = np.full((2, len(gifts)), times.NEVER)
    first[entered], cutoff[entered] = givers.first[user[entered]], givers.cutoff[user[entered]]
    window, stamped = times.micros(counter.experiment.window), gifts.stamped
    ours = stands & (named | between(stamped, *scope))
    donations, counted = ours & ~gifts.refund, between(stamped, first, cutoff)
    unmatched = donations & ~entered & ~saw_banner(gifts.person)
    late = ours & (stamped <= first + window) & (arrived > first + counter.experiment.settling)

    found.distinct = _count(ours)
    found.records = found.distinct + _count(ours[originals])
    found.donations, found.unattributed = _count(donations), _count(donations & ~counted)
    found.unmatched, found.orphans = _count(unmatched), _count(unmatched & named)
    found.after_window = _count(donations & between(stamped - first - window, 1, window))
    found.late, found.late_donations = _count(late), _count(late & donations)
    found.lateness_needed = int((arrived - first - window).max(where=late & donations, initial=0))
    for unnamed in counter.unnamed.accepted:
        strangers = ~flagged(rows_of(people, unnamed.person), len(unnamed))
        strangers &= between(unnamed.stamped, *scope) & (unnamed.position <= counter.position)
        _add_strangers(found, unnamed, strangers, saw_banner(unnamed.person))
    if counter.ledger.whole_input:
        # A service cannot tell whether a gift that names no experiment belongs to another.
        found.orphans = found.unmatched
    else:  # a replay's ledger has counted these already
        _add_rejected(found, counter, everyone, scope)

    if clock := counter.ledger.clock.time:
        given = stands & ~gifts.refund & counted & (stamped <= clock)
        first_gift = np.full(len(givers), times.NEVER)
        np.minimum.at(first_gift, user[given], stamped[given])
        found.pulse = _pulse(counter, everyone, givers, first_gift)
    return found


def _add_strangers(found: Audit, gifts: Accepted, strangers: Flags, saw_banner: Flags) -> None:
    """Count unnamed gifts from people with no other tie to the experiment, who may be many."""
    distinct = strangers & ~gifts.copy
    donations = distinct & ~gifts.refund
    found.records += _count(strangers)
    found.distinct += _count(distinct)
    found.donations += _count(donations)
    found.unattributed += _count(donations)
    found.unmatched += _count(donations & ~saw_banner)


def _add_rejected(
    found: Audit, counter: Counter, everyone: Sequence[Entrants], scope: Scope
) -> None:
    for gifts in counter.unnamed.rejected:
        timeless = gifts.stamped == NO_TIME
        ours = between(np.where(timeless, gifts.received, gifts.stamped), *scope)
        for users in everyone:
            ours[timeless] |= locate(users.person, gifts.person[timeless])[1]
        ours &= gifts.position <= counter.position
        for each in gifts.reason.filter(ours).value_counts().to_pylist():
            found.rejected[each["values"]] += each["counts"]
        found.rejected_donations += _count(ours & ~gifts.refund)


def _pulse(
    counter: Counter, everyone: Sequence[Entrants], givers: Entrants, first_gift: Ints
) -> Pulse:
    clock, shape = counter.ledger.clock.time, (len(counter.experiment.arms), len(PULSE_MINUTES))

    def bands(arm: Arms, at: Ints) -> Ints:
        """The last day by arm and by age on the clock. Band k has ages up to 2^(k/4) minutes."""
        recent = between(at, clock - times.DAY + 1, clock)
        band = np.ceil(4 * np.log2(np.maximum((clock - at[recent]) / times.MINUTE, 1)))
        cells = arm[recent].astype(np.int64) * shape[1] + band.astype(np.int64)
        return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)

    donors = first_gift < times.NEVER
    users = sum((bands(each.arm, each.first) for each in everyone), np.zeros(shape, np.int64))
    return Pulse(
        users=users.tolist(),
        donors=bands(givers.arm[donors], givers.first[donors]).tolist(),
        gifts=bands(givers.arm, first_gift).tolist(),
    )


def _count(flags: Flags) -> int:
    return int(np.count_nonzero(flags))
