"""Bytes to records, one a line."""

import codecs
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor import duck
from monitor.errors import MonitorError
from monitor.events import items
from monitor.events.items import Rows, between

_PIECE = 1 << 18


class Arrays:
    """Takes JSON arrays apart."""

    def __init__(self, connection: duck.Connection) -> None:
        self._connection = connection
        self._items = duck.Prepared(
            connection,
            """SELECT try(json_array_length(text)) AS size, CASE WHEN size <= $2::VARCHAR::BIGINT
                THEN encode(array_to_string(json_extract(text, '$[*]'), chr(10))) END
            FROM (SELECT $1::VARCHAR AS text)""",
        )

    def listed(self, array: bytes, limit: int) -> tuple[int | None, bytes | None]:
        """How many items there are, if it is undamaged, and up to `limit` of them as lines."""
        try:
            call = self._items.call(array.decode(), str(limit))
        except UnicodeDecodeError:
            return None, None
        return duck.one_row(self._connection, call)


def split(block: bytes) -> tuple[pa.Array, Rows, int]:
    """The lines that are not blank, each with its line feed; their numbers from 0; and how many
    lines there are in all."""
    cuts = starts_of(block)
    return *_filled(block, cuts), len(cuts) - 1


def starts_of(block: bytes) -> Rows:
    """Where each line starts, and then where the last one ends."""
    codes = np.frombuffer(block, np.uint8)
    # A piece at a time, since a mask as large as the block would not stay in the cache.
    starts = [
        np.flatnonzero(codes[:-1][at : at + _PIECE] == ord("\n")) + (at + 1)
        for at in range(0, len(block), _PIECE)
    ]
    return np.concatenate([[0], *starts, [len(block)]])


def from_messages(messages: Sequence[bytes]) -> tuple[pa.Array, Rows]:
    """The records of messages that each hold one event, or several on separate lines.

    Gives each record's message too.
    """
    whole = b"".join(messages)
    if b"\n" not in whole:
        return _filled(whole, _cuts(messages))
    parts = [_records(message) for message in messages]
    every = [each for part in parts for each in part]
    records, rows = _filled(b"".join(every), _cuts(every))
    return records, np.repeat(np.arange(len(parts)), [len(part) for part in parts])[rows]


def from_body(arrays: Arrays, body: bytes, limit: int) -> bytes | None:
    """A request's body as a message, its array as lines. None if it has over `limit` events."""
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    if body.startswith(b"[") and body.endswith(b"]"):
        size, listed = arrays.listed(body, limit)
        if size is not None:
            return None if size > limit else listed or b""
        if items.are_in(body):
            with suppress(MonitorError):  # then the whole body is rejected
                body = _as_lines(body)
    return None if len(body) >= limit and body.count(b"\n") >= limit else body


def _as_lines(array: bytes) -> bytes:
    """A damaged array with an item on each line, so that each stands or falls by itself."""
    blocks = items.read("the body", io.BufferedReader(io.BytesIO(array), len(array)))
    found = [each for records, _ in blocks for each in records.to_pylist()]
    return b"\n".join(each.replace(b"\n", b" ") for each in found)


def _records(message: bytes) -> list[bytes]:
    lines = message.rstrip().split(b"\n")
    if len(lines) == 1:
        return lines
    try:
        json.loads(message)
    except (ValueError, RecursionError):
        return lines
    return [message]  # one event, laid out over several lines


def _cuts(pieces: Sequence[bytes]) -> Rows:
    return np.fromiter(accumulate(map(len, pieces), initial=0), np.intp, len(pieces) + 1)


def _filled(block: bytes, cuts: Rows) -> tuple[pa.Array, Rows]:
    """The pieces between the cuts that are not blank, and their numbers."""
    records, starts = between(block, cuts), cuts[:-1]
    kept = starts < cuts[1:]
    kept[kept] = np.frombuffer(block, np.uint8)[starts[kept]] == ord("{")
    others = np.flatnonzero(~kept)
    if not others.size:
        return records, np.arange(len(records))
    text = pc.match_substring_regex(records.take(others), r"[^ \t\r\n]")
    kept[others] = text.to_numpy(zero_copy_only=False)
    return records.filter(kept), np.flatnonzero(kept)
