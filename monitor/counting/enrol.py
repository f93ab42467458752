"""Impressions to one row a person: their arm, when they entered, and the cutoff for their gifts.

The rules are numbered as in docs/counting.md.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from monitor import times
from monitor.counting.period import period
from monitor.counting.rows import (
    Arms,
    Flags,
    Hashes,
    Ints,
    Rows,
    SmallInts,
    Texts,
    between,
    changes,
    flagged,
    order,
    repeats,
)
from monitor.experiment import Experiment

# A slot is a time and an arm in one number, so the least slot is the earliest impression, and a
# tie goes to the arm listed first. An experiment has at most 64 arms.
_ARM_BITS = 6
_NO_SLOT = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Impressions(Rows):
    key: Hashes
    stamped: Ints
    arm: Arms
    # What the clock said when it reached the log, if it was over `lateness` behind. Otherwise it
    # cannot be late, and this is 0.
    arrived: Ints
    covariates: Texts


@dataclass(frozen=True)
class Entrants(Rows):
    # NEVER for someone who was seen only outside `start` and `end`.
    first: Ints
    cutoff: Ints
    arm: Arms


@dataclass(frozen=True)
class Users(Entrants):
    two_arms: Flags
    # Their distinct impressions, and how many of those were late.
    impressions: SmallInts
    late: SmallInts

    def entrants(self) -> Entrants:
        return Entrants(self.person, self.first, self.cutoff, self.arm)

    def counted(self, experiment: Experiment) -> Flags:
        """Rule 6: those who are not left out for seeing two arms."""
        return ~self.two_arms | (experiment.multiple_arms != "exclude")


def enrol(experiment: Experiment, shown: Impressions) -> Users:
    """From all the impressions of some people, in order of person."""
    start, end = period(experiment)
    window, stamped = times.micros(experiment.window), shown.stamped
    heads = changes(shown.person)
    people, user = shown.person[heads], heads.cumsum() - 1
    slot = stamped << _ARM_BITS | shown.arm

    # Rule 1, duplicates: the copies of an event are one event, the earliest.
    copies, originals = repeats(shown.person, shown.key, slot)
    stands, arrived = ~flagged(copies, len(shown)), shown.arrived.copy()
    np.minimum.at(arrived, originals, arrived[copies])

    # Rule 2, enrolment: the earliest impression from `start` to `end`.
    entry = np.full(len(people), _NO_SLOT)
    np.minimum.at(entry, user, np.where(stands & between(stamped, start, end), slot, _NO_SLOT))
    first = np.where(entry == _NO_SLOT, times.NEVER, entry >> _ARM_BITS)
    arm = (entry % (1 << _ARM_BITS)).astype(np.int8)

    # Rule 3, the window.
    entered = first.take(user)
    inside = stands & between(stamped, entered, entered + window)
    # Rule 6: a second arm inside the window, and not after `end`.
    other_arm = inside & (shown.arm != arm.take(user)) & (stamped <= end)
    late = inside & (arrived > entered + experiment.settling)

    def count(rows: Flags) -> SmallInts:
        return np.bincount(user[rows], minlength=len(people)).astype(np.int32)

    # Rule 4: a donation may follow `max_impressions` impressions, and tie with the next.
    cutoff, impressions = first + window, count(stands)
    if (most := experiment.max_impressions) and (many := impressions > most).any():
        rows = np.flatnonzero(inside & many.take(user))
        rows = rows[order(stamped[rows])]
        rows = rows[order(user[rows])]
        owner = user[rows]
        one_too_many = rows[most:][changes(owner)[:-most] & (owner[most:] == owner[:-most])]
        cutoff[user[one_too_many]] = stamped[one_too_many]

    two_arms = flagged(user[other_arm], len(people))
    return Users(people, first, cutoff, arm, two_arms, impressions, count(late))


def covariates_on_entry(shown: Impressions, users: Entrants) -> Texts:
    """From these users' impressions. If several tie for the first, the least text counts."""
    user = np.searchsorted(users.person, shown.person)
    on_entry = (shown.stamped == users.first[user]) & (shown.arm == users.arm[user])
    shown, user = shown[on_entry], user[on_entry]
    ties, _ = repeats(shown.person, shown.person, shown.covariates)
    stands = np.flatnonzero(~flagged(ties, len(shown)))
    rows = np.full(len(users), -1)
    rows[user[stands]] = stands
    return shown.covariates.take(pa.array(rows, mask=rows < 0))
