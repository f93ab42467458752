"""Users and their gifts to what each gave. The rules are numbered as in docs/counting.md."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from monitor import times
from monitor.counting.enrol import Entrants
from monitor.counting.gifts import NO_TIME, Accepted, Rejected
from monitor.counting.period import period
from monitor.counting.rows import Flags, Floats, Ints, between, flagged, paired, repeats
from monitor.experiment import Experiment

BILLION = 10**9


@dataclass(frozen=True)
class Outcomes:
    """A value for each user."""

    converted: Flags
    # Whole numbers, so that a sum does not depend on the order of its terms.
    billionths: Floats
    # Whether they have any gift at all, counted or not.
    gave: Flags
    # Whether a donation of theirs would have counted if it could have been read.
    unread: Flags
    # Whether they gave only shortly before entering, as if the gift were in another time zone.
    early: Flags
    # For each donation with an amount, its user, and its currency as a place in `units`.
    payer: Ints
    unit: Ints
    units: list[str | None]


def copies_among(gifts: Accepted) -> tuple[Ints, Ints]:
    """Rule 1, duplicates: the copies of a gift are one gift, the earliest and then the smallest."""
    rank = gifts.stamped, gifts.amount, gifts.currency, gifts.donation
    return repeats(gifts.person, gifts.key, *rank)


def convert(
    experiment: Experiment, users: Entrants, gifts: Accepted, rejected: Rejected, refunds_for: int
) -> Outcomes:
    """Refunds count for so long after a user entered. Every gift is from one of these users."""
    user = np.searchsorted(users.person, gifts.person)
    stamped, first = gifts.stamped, users.first[user]
    stands = ~flagged(copies_among(gifts)[0], len(gifts))
    donated = stands & ~gifts.refund

    def anyone(among: Flags) -> Flags:
        return flagged(user[among], len(users))

    # Rule 4, conversion: donations from the first impression to the cutoff.
    inside = donated & between(stamped, first, users.cutoff[user])
    # Rule 7, refunds.
    refunds = stands & gifts.refund & (stamped - first <= refunds_for)
    donation = paired(gifts.person, gifts.donation)
    counts = inside & ~np.isin(donation, donation[refunds])

    currency, units, rates = _currencies(experiment, gifts.currency)
    billionths = np.rint(gifts.amount * rates[currency] * BILLION) * counts
    sums = np.zeros(len(users))
    np.add.at(sums, user, billionths)
    early_from = np.maximum(first - times.ZONES, period(experiment)[0])
    return Outcomes(
        converted=anyone(counts),
        billionths=sums,
        gave=flagged(user, len(users)),
        unread=_unread(users, rejected),
        # One who also gave afterwards shows only that people give twice.
        early=anyone(donated & between(stamped, early_from, first - 1)) & ~anyone(inside),
        payer=user[billionths > 0],
        unit=currency[billionths > 0],
        units=units,
    )


def _currencies(experiment: Experiment, codes: pa.Array) -> tuple[Ints, list[str | None], Floats]:
    """Each gift's currency as a number; and for each number, the unit and rate it counts at."""
    coded, own = codes.dictionary_encode(null_encoding="encode"), experiment.currency
    known = {**experiment.rates, own: 1.0} if own else {}
    found = coded.dictionary.to_pylist()
    units = [own if code in known else code for code in found]
    return coded.indices.to_numpy(), units, np.array([known.get(code, 1.0) for code in found])


def _unread(users: Entrants, rejected: Rejected) -> Flags:
    user = np.searchsorted(users.person, rejected.person)
    inside = between(rejected.stamped, users.first[user], users.cutoff[user])
    return flagged(user[~rejected.refund & (inside | (rejected.stamped == NO_TIME))], len(users))
