"""A stretch of the event log, as the store gives it and counting takes it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# Stands for the experiment of gifts that name none. No experiment has an empty name.
UNNAMED = ""
# Up to this many, a pass over the events for each name is quicker than sorting them.
_FEW_NAMES = 4


@dataclass(frozen=True)
class Chunk:
    position: int
    # The position up to which the log was known to be complete when this chunk was appended.
    complete: int
    received_at: int
    # Offsets that Kafka had deleted, unread, before this chunk.
    lost: int = 0


@dataclass(frozen=True)
class Span:
    """Successive chunks. `events` has the columns of a batch, and each event's `position`."""

    events: pa.Table
    chunks: tuple[Chunk, ...]
    # How far the log has now been read, and how far a reader who is there may trust it.
    position: int
    complete: int

    def chunk_of(self, events: pa.Table) -> NDArray[np.intp]:
        """The place in `chunks` of each of some of its events."""
        positions = np.array([chunk.position for chunk in self.chunks])
        return positions.searchsorted(np.asarray(events["position"]))

    @classmethod
    def of_file(cls, events: pa.Table) -> Self:
        """In a file row order means nothing, so all of it arrives at once and nothing is late."""
        return cls(positioned(events, 1), (Chunk(1, 0, 0),), position=1, complete=0)


def positioned(events: pa.Table, position: int) -> pa.Table:
    return events.append_column("position", pa.repeat(pa.scalar(position, pa.int64()), len(events)))


def by_experiment(events: pa.Table) -> dict[str, pa.Table]:
    """The events that name each experiment, still in order."""
    coded = events["experiment"].fill_null(UNNAMED).combine_chunks().dictionary_encode()
    names, codes = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    if len(names) <= 1:
        return dict.fromkeys(names, events)
    if len(names) <= _FEW_NAMES:
        return {name: events.filter(codes == code) for code, name in enumerate(names)}
    rows = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    return {name: events.take(own) for name, own in zip(names, rows, strict=True)}
