"""Users to the events that they cause, in the order in which those are sent."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from simulator.campaign import Campaign, Habits

Ints = NDArray[np.int64]

MILLISECOND = 1000
# A gift that is too late to count comes at most this share of a window after the window.
OVERRUN = 0.1


def traffic(
    campaign: Campaign,
    people: Iterable[pa.Table],
    users: int,
    habits: Habits,
    random: np.random.Generator,
) -> Iterator[pa.Table]:
    """Tables for `sinks`. Only the events of users whose window is open are held in memory."""
    # Campaigns must not share users, or one's unnamed donations would count in the other.
    name = hashlib.blake2b(f"{campaign.name} {random.bytes(8)!r}".encode(), digest_size=8)
    salt = np.frombuffer(name.digest(), np.uint64)
    waiting: list[pa.Table] = []
    done = 0
    for block in people:
        start, end = (
            (campaign.start + campaign.duration * count // users) // MILLISECOND
            for count in (done, done + len(block))
        )
        arrivals = np.sort(random.integers(start, max(end, start + 1), len(block)))
        # Multiplying by an odd number maps 64-bit numbers one to one, so no two ids are equal.
        ids = (np.arange(done, done + len(block), dtype=np.uint64) + salt) * 0x9E3779B97F4A7C15
        done += len(block)
        events = _events(campaign, block, _hex(ids), arrivals, habits, random)
        waiting.append(_posted(events, campaign.lateness, habits, random))
        until = end * MILLISECOND if done < users else np.iinfo(np.int64).max
        ready = [int(np.searchsorted(table["sent"].to_numpy(), until)) for table in waiting]
        pairs = list(zip(waiting, ready, strict=True))
        due = pa.concat_tables(table[:rows] for table, rows in pairs)
        # NumPy merges parts that are in order already, and Arrow would sort them afresh.
        yield due.take(np.argsort(due["sent"].to_numpy(), kind="stable"))
        waiting = [table[rows:] for table, rows in pairs if rows < len(table)]


def _events(
    campaign: Campaign,
    people: pa.Table,
    ids: pa.Array,
    arrivals: Ints,
    habits: Habits,
    random: np.random.Generator,
) -> pa.Table:
    """Impressions, then donations. Times are in milliseconds until the last step."""
    window = campaign.window // MILLISECOND
    seen = random.geometric(1 / habits.impressions, len(people))
    viewer = np.repeat(np.arange(len(people)), seen)
    firsts = np.cumsum(seen) - seen
    number = np.arange(len(viewer)) - firsts[viewer]
    gaps = 1 + random.exponential(window / (20 * habits.impressions), len(viewer)).astype(np.int64)
    elapsed = np.cumsum(gaps)
    shown_after = elapsed - elapsed[firsts][viewer]
    inside = shown_after <= window
    viewer, number, shown_after = viewer[inside], number[inside], shown_after[inside]

    # A gift counts up to the window's end, or the impression after the last one allowed.
    cutoff = np.full(len(people), window)
    if campaign.max_impressions:
        one_too_many = number == campaign.max_impressions
        cutoff[viewer[one_too_many]] = shown_after[one_too_many]
    converted = people["converted"].to_numpy()
    donor = np.flatnonzero(converted | people["too_late"].to_numpy())
    haste = random.random(len(donor))
    given_after = np.where(
        converted[donor], cutoff[donor] * haste**4, cutoff[donor] + 1 + OVERRUN * window * haste
    ).astype(np.int64)

    impressions = {
        "type": pa.repeat("impression", len(viewer)),
        "experiment": pa.repeat(campaign.name, len(viewer)),
        "arm": people["arm"].take(viewer),
        "covariates": people["covariates"].take(viewer),
        **_identity(ids, viewer, number + 1, arrivals[viewer] + shown_after),
    }
    donations = {
        "type": pa.repeat("donation", len(donor)),
        "amount": people["amount"].take(donor),
        "currency": people["currency"].take(donor),
        **_identity(ids, donor, np.zeros(len(donor), np.int64), arrivals[donor] + given_after),
    }
    return pa.concat_tables([pa.table(impressions), pa.table(donations)], promote_options="default")


def _identity(ids: pa.Array, user: Ints, number: Ints, at: Ints) -> dict[str, object]:
    user_id = ids.take(user)
    event_id = pc.binary_join_element_wise(user_id, pa.array(number).cast(pa.string()), "-")
    return {"user_id": user_id, "event_id": event_id, "stamped": at * MILLISECOND}


def _posted(
    events: pa.Table, lateness: int, habits: Habits, random: np.random.Generator
) -> pa.Table:
    """The events and their resent copies, ordered by the time `sent`."""
    copies = np.flatnonzero(random.random(len(events)) < habits.resent)
    rows = np.concatenate([np.arange(len(events)), copies])
    held = random.random(len(rows)) < habits.out_of_order
    held[len(events) :] = True
    sent = events["stamped"].to_numpy()[rows] + held * random.integers(
        max(lateness, 1), size=len(rows)
    )
    order = np.argsort(sent, kind="stable")
    return events.take(rows[order]).append_column("sent", [sent[order]])


def _hex(numbers: NDArray[np.uint64]) -> pa.Array:
    text = pa.py_buffer(numbers.astype(">u8").tobytes().hex().encode())
    return pa.Array.from_buffers(pa.binary(16), len(numbers), [None, text]).cast(pa.string())
