"""Rows about people, kept as columns, and quick ways to order and match them.

People and events are known by 64-bit hashes of their ids, which are never stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Ints = NDArray[np.int64]
SmallInts = NDArray[np.int32]
Arms = NDArray[np.int8]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Texts: TypeAlias = pa.Array

_DTYPES: dict[object, str] = {
    Hashes: "u8",
    Ints: "i8",
    SmallInts: "i4",
    Arms: "i1",
    Flags: "?",
    Floats: "f8",
}


@dataclass(frozen=True)
class Rows:
    """Subclasses add columns."""

    person: Hashes

    @classmethod
    def none(cls) -> Self:
        kinds = (_DTYPES.get(each.type) for each in fields(cls))
        return cls(*(np.empty(0, kind) if kind else pa.array([], pa.string()) for kind in kinds))

    @classmethod
    def of(cls, table: pa.Table | pa.RecordBatch) -> Self:
        columns = ((table[each.name], each.type in _DTYPES) for each in fields(cls))
        return cls(*(np.asarray(column) if plain else _whole(column) for column, plain in columns))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """All the parts' rows, in order of person if each part is."""
        if len(parts := [part for part in parts if len(part)]) <= 1:
            return parts[0] if parts else cls.none()
        columns: list[Any] = [[vars(part)[each.name] for part in parts] for each in fields(cls)]
        return cls(*map(_concatenated, columns)).by_person()

    def __len__(self) -> int:
        return len(self.person)

    def __getitem__(self, which: slice | Ints | Flags) -> Self:
        columns = vars(self).values()
        if isinstance(which, slice):
            return type(self)(*(column[which] for column in columns))
        rows = np.flatnonzero(which) if which.dtype == bool else which
        return type(self)(*(column.take(rows) for column in columns))

    def by_person(self) -> Self:
        return self if _ascends(self.person) else self[order(self.person)]

    def people(self) -> Hashes:
        """Each person once, from rows in order of person."""
        return self.person[changes(self.person)]


def order(values: Hashes | Ints) -> Ints:
    """A stable argsort. NumPy sorts values ten times faster, so each carries its own index."""
    if not len(values):
        return np.empty(0, np.int64)
    index_bits = len(values).bit_length()
    packed = (values - values.min()).view(np.uint64)
    dropped_bits = max(0, int(packed.max()).bit_length() + index_bits - 64)
    packed >>= dropped_bits
    packed <<= index_bits
    packed |= np.arange(len(values), dtype=np.uint64)
    packed.sort()
    packed &= (1 << index_bits) - 1
    rows: Ints = packed.view(np.int64)
    if dropped_bits and not _ascends(nearly := values.take(rows)):
        return rows.take(np.argsort(nearly, kind="stable"))
    return rows


def changes(values: Hashes | Ints) -> Flags:
    """Which values differ from the one before."""
    differs = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=differs[1:])
    return differs


def locate(ascending: Hashes | Ints, values: Hashes | Ints) -> tuple[Ints, Flags]:
    """Where each value is, if it is there; and whether it is."""
    if not len(ascending):
        return np.zeros(len(values), np.int64), np.zeros(len(values), bool)
    places = np.searchsorted(ascending[:-1], values)
    return places, ascending.take(places) == values


def rows_of(people: Hashes, person: Hashes) -> Ints:
    """The rows that belong to some distinct people. Both are in ascending order."""
    if len(people) > len(person):
        return np.flatnonzero(locate(people, person)[1])
    starts, found = locate(person, people)
    starts = starts[found]
    sizes = np.searchsorted(person, people[found], "right") - starts
    shifts: Ints = np.repeat(starts - (sizes.cumsum() - sizes), sizes)
    return shifts + np.arange(len(shifts))


def paired(person: Hashes, key: Hashes) -> Hashes:
    """One hash of two. The odd factor keeps (a, b) apart from (b, a)."""
    return person * np.uint64(0x9E3779B97F4A7C15) + key


def repeats(person: Hashes, key: Hashes, *rank: NDArray[Any] | Texts) -> tuple[Ints, Ints]:
    """The rows that share a person and a key with one of lower rank, and the lowest for each."""
    rows = order(pairs := paired(person, key))
    alone = changes(pairs.take(rows))
    alone[:-1] &= alone[1:]
    if not len(rows := rows[~alone]):
        return rows, rows
    table = pa.table({str(at): column.take(rows) for at, column in enumerate((person, key, *rank))})
    ranked = pc.sort_indices(table, [(name, "ascending") for name in table.column_names])
    rows = rows[ranked.to_numpy()]
    lowest = changes(person[rows]) | changes(key[rows])
    return rows[~lowest], rows[lowest][lowest.cumsum() - 1][~lowest]


def flagged(rows: Ints, size: int) -> Flags:
    flags = np.zeros(size, bool)
    flags[rows] = True
    return flags


def between(values: Ints, least: Ints | int, most: Ints | int) -> Flags:
    return (values >= least) & (values <= most)


def _ascends(values: Hashes | Ints) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def _whole(texts: pa.Array | pa.ChunkedArray) -> Texts:
    if isinstance(texts, pa.Array):
        return texts
    # An ordinary array of text ends at 2 GB.
    return (texts.cast(pa.large_string()) if texts.type == pa.string() else texts).combine_chunks()


def _concatenated(columns: list[Any]) -> Any:
    return (np.concatenate if isinstance(columns[0], np.ndarray) else pa.concat_arrays)(columns)
