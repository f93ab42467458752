"""Donations and refunds. Most name no experiment, and one set of those serves them all."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor import duck
from monitor.counting.rows import Flags, Floats, Hashes, Ints, Rows, Texts, locate, paired, repeats
from monitor.counting.shelf import Shelf
from monitor.events.batch import is_gift

NO_TIME = -1
_BUFFER_ROWS = 100_000


@dataclass(frozen=True)
class Accepted(Rows):
    key: Hashes
    refund: Flags
    stamped: Ints
    # The id of the donation that this is, or that it refunds; or 0.
    donation: Hashes
    amount: Floats
    currency: Texts
    position: Ints
    named: Flags
    # Whether the log held it already, so that gifts can be counted without grouping them.
    copy: Flags


@dataclass(frozen=True)
class Rejected(Rows):
    refund: Flags
    # NO_TIME if it could not be read.
    stamped: Ints
    received: Ints
    reason: Texts
    position: Ints


_HASHED = f"""SELECT
    hash(user_id) AS person,
    -- Rule 1: what makes two gifts of one user the same event.
    if(event_id IS NULL, hash(type, experiment, stamped, amount, refund_of), hash(type, event_id))
        AS key,
    type = 'refund' AS refund,
    coalesce(stamped, {NO_TIME}) AS stamped,
    if(coalesce(refund_of, event_id) IS NULL, 0, hash(coalesce(refund_of, event_id))) AS donation,
    coalesce(amount, 0) AS amount,
    experiment IS NOT NULL AS named,
    false AS copy,
    currency, position, received, reason
FROM arriving"""


class Gifts:
    """The gifts that name the experiment `name`, or without it those that name none."""

    def __init__(self, connection: duck.Connection, name: str | None = None) -> None:
        self.connection, self.name = connection, name
        # The position up to which they have been kept.
        self.position = 0
        self.accepted, self.rejected = Shelf(Accepted), Shelf(Rejected)
        self._buffer: list[pa.Table] = []
        self._buffered = 0

    def add(self, events: pa.Table) -> pa.Table:
        """Keep those among some events that are new. Gives the old ones too."""
        names = events["experiment"]
        mine = pc.equal(names, self.name) if self.name else names.is_null()
        # Only impressions have an arm, which is quicker to tell than a type.
        if not pc.any(mine := pc.and_(mine, events["arm"].is_null())).as_py():
            return events[:0]
        gifts = events.drop_columns(["arm", "covariates"]).filter(mine).combine_chunks()
        gifts = gifts.filter(is_gift(gifts))
        if len(new := gifts.filter(pc.greater(gifts["position"], self.position))):
            self._buffer.append(new)
            self._buffered += len(new)
        if self._buffered >= _BUFFER_ROWS:
            self.flush()
        return gifts

    def flush(self) -> None:
        if not self._buffer:
            return
        hashed = duck.query(self.connection, _HASHED, arriving=pa.concat_tables(self._buffer))
        if hashed["reason"].null_count < len(hashed):
            self.rejected.add(Rejected.of(hashed.filter(hashed["reason"].is_valid())).by_person())
            hashed = hashed.filter(hashed["reason"].is_null())
        new = Accepted.of(hashed).by_person()
        old = self.accepted.find(new.people())
        _, copy = locate(np.sort(paired(old.person, old.key)), paired(new.person, new.key))
        copy[repeats(new.person, new.key, new.position, new.stamped)[0]] = True
        self.accepted.add(replace(new, copy=copy))
        self._buffer, self._buffered = [], 0
