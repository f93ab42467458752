"""A growing set of rows, in which a few people's are found without reading the rest."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa

from monitor.counting.rows import Flags, Hashes, Rows, rows_of
from monitor.errors import first_line

logger = logging.getLogger(__name__)

Kind = TypeVar("Kind", bound=Rows)

# Past this, a recount or a worker moves impressions to disk.
MEMORY_BYTES = 1 << 30
# The longest run that merging makes, which bounds its pause and the memory that it needs.
MERGE_ROWS = 1_500_000
# About as many rows as stay in the processor's cache while they are worked on.
SHARE_ROWS = 250_000


@dataclass
class _Run(Generic[Kind]):
    """Rows in order of person. Those that were removed stay until they are the most."""

    rows: Kind
    # None while all are kept.
    kept: Flags | None = None
    spilled: bool = False

    def live(self, part: slice = slice(None)) -> Kind:
        return self.rows[part] if self.kept is None else self.rows[part][self.kept[part]]


class Shelf(Generic[Kind]):
    """Rows go in and come out in order of person, and `people` are distinct and ascending."""

    def __init__(self, kind: type[Kind], merging: bool = True) -> None:
        """Merging pays only if rows are looked up while more are added."""
        self.kind, self._merging = kind, merging
        self._runs: list[_Run[Kind]] = []
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Kind]:
        """All the rows, in a few parts."""
        return (run.live() for run in self._runs)

    def add(self, rows: Kind) -> None:
        if not len(rows):
            return
        self._size += len(rows)
        # Each run is at least twice the next, so there are few, and a row is seldom copied.
        parts, size = [rows], len(rows)
        while self._merging and self._runs:
            if (last := len(self._runs[-1].rows)) > min(2 * size, MERGE_ROWS - size):
                break
            parts.insert(0, self._runs.pop().live())
            size += last
        self._runs.append(_Run(self.kind.joined(parts)))

    def find(self, people: Hashes) -> Kind:
        parts = []
        for run in self._runs:
            if len(rows := rows_of(people, run.rows.person)):
                parts.append(run.rows[rows if run.kept is None else rows[run.kept[rows]]])
        return self.kind.joined(parts)

    def where(self, test: Callable[[Kind], Flags]) -> Kind:
        passed = ((run, test(run.rows)) for run in self._runs)
        return self.kind.joined(
            [run.rows[flags if run.kept is None else flags & run.kept] for run, flags in passed]
        )

    def remove(self, people: Hashes) -> None:
        for place, run in enumerate(self._runs):
            if not len(rows := rows_of(people, run.rows.person)):
                continue
            if run.kept is None:
                run.kept = np.ones(len(run.rows), bool)
            self._size -= int(run.kept[rows].sum())
            run.kept[rows] = False
            if 2 * np.count_nonzero(run.kept) < len(run.rows):
                self._runs[place] = _Run(run.live())
        self._runs = [run for run in self._runs if len(run.rows)]

    def shares(self) -> Iterator[Kind]:
        """All the rows, in parts that each have every row of their people."""
        count = self._size // SHARE_ROWS + 1
        limits = np.array([(share << 64) // count for share in range(count)], np.uint64)
        edges = [[*np.searchsorted(run.rows.person, limits), None] for run in self._runs]
        for share in range(count):
            parts = (slice(*own[share : share + 2]) for own in edges)
            yield self.kind.joined(list(map(_Run.live, self._runs, parts)))

    @property
    def spillable_bytes(self) -> int:
        runs = (run for run in self._runs if not run.spilled)
        return sum(column.nbytes for run in runs for column in vars(run.rows).values())

    def spill(self) -> None:
        """Move the rows to a file without a name, which the system reads back as needed."""
        runs = [run for run in self._runs if not run.spilled]
        for run in runs:
            run.spilled = True
        batches = [pa.record_batch(vars(run.rows)) for run in runs]
        try:
            with tempfile.NamedTemporaryFile(prefix="abmon-") as file:
                with pa.ipc.new_stream(file.name, batches[0].schema) as writer:
                    for batch in batches:
                        writer.write(batch)
                with pa.memory_map(file.name) as mapped:
                    for run, batch in zip(runs, pa.ipc.open_stream(mapped), strict=True):
                        run.rows = self.kind.of(batch)
        except OSError as error:
            # A decision matters more than the limit.
            folder = tempfile.gettempdir()
            logger.warning("impressions stay in memory: %s: %s", folder, first_line(error))
