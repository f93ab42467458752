"""Where looks fall among users who settle in order of their first impression."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyarrow as pa

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Settled:
    """Newly settled users, in order of entry."""

    first: Ints
    arm: Ints
    converted: NDArray[np.bool_]
    amount: NDArray[np.float64]
    # Whether a donation of theirs was rejected.
    unread: NDArray[np.bool_]
    # Whether they gave shortly before their first impression, and not after it.
    early: NDArray[np.bool_]
    # Under `adjust`, a number and a word for each covariate.
    covariates: "pa.Table"


@dataclass(frozen=True)
class Due:
    """The looks that are due: one row a look, and one column an arm."""

    at: Ints
    # How many of the newly settled users each look covers.
    ends: list[int]
    users: Ints
    conversions: Ints


class Schedule:
    """Takes every settled user from the first on, and gives the looks after the last recorded."""

    def __init__(
        self, arms: int, every: int, horizon: int | None, last_at: int = -1, last_total: int = 0
    ) -> None:
        self._step = every * arms
        self._horizon = (horizon or 0) * arms
        self._last_at, self._last_total = last_at, last_total
        self._users = np.zeros(arms, np.int64)
        self._conversions = np.zeros(arms, np.int64)

    @property
    def wanted(self) -> int:
        """How many more users must settle before the next look."""
        return max(1, self._next_total() - int(self._users.sum()))

    def add(self, settled: Settled) -> Due:
        first, before = settled.first, int(self._users.sum())
        ends = []
        # Late users may have entered before the last look; the next one still comes after it.
        earliest = int(np.searchsorted(first, self._last_at, side="right"))
        while (user := max(self._next_total() - before - 1, earliest)) < len(first):
            earliest = int(np.searchsorted(first, first[user], side="right"))  # past any tie
            self._last_at, self._last_total = int(first[user]), before + earliest
            ends.append(earliest)

        # The users after the last look are one more row, which carries over to the next call.
        arms, rows = len(self._users), len(ends) + 1
        cell = np.repeat(np.arange(rows) * arms, np.diff([0, *ends, len(first)]))
        cell += settled.arm
        users, conversions = (
            so_far + np.bincount(cells, minlength=rows * arms).reshape(rows, arms).cumsum(axis=0)
            for so_far, cells in ((self._users, cell), (self._conversions, cell[settled.converted]))
        )
        self._users, self._conversions = users[-1], conversions[-1]
        return Due(first[np.array(ends, np.intp) - 1], ends, users[:-1], conversions[:-1])

    def _next_total(self) -> int:
        regular = (self._last_total // self._step + 1) * self._step
        return self._horizon if self._last_total < self._horizon < regular else regular
