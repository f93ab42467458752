"""The items of a JSON array, or objects that take several lines each, told apart unparsed.

DuckDB's own reader gives up on an array at its first damaged item.
"""

import io
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from monitor.errors import MonitorError
from monitor.events import limits

Rows = NDArray[np.intp]

BLOCK_BYTES = 6 << 20
# A list on the first line with an object below it is a damaged line, and not an array.
_ARRAY = re.compile(rb"\s*\[(?![^\n]*\]\s*\n\s*\{)(?=\s*\]\s*\Z|\s*\{|\s*\n|[^\n]*,\s*\{)")
_SPREAD = re.compile(rb'\s*\{\s*\n\s*"')
_RETURNS = re.compile(rb"[^\n]*\}\r+\{")  # lines that end in a carriage return alone
# The indent of the first item, if nothing inside an item can have the same.
_INDENT = re.compile(rb'(?:\s*\n)?(?:([ \t]+)\{|\{(?![ \t\r]*\n"))')
_MARKS = np.isin(np.arange(256), list(b'"[]{},'))


def are_in(head: bytes) -> bool:
    """Whether JSON that begins so is laid out otherwise than as one record a line."""
    return bool(_ARRAY.match(head) or _SPREAD.match(head) or _RETURNS.match(head))


def read(name: str, stream: io.BufferedReader) -> Iterator[tuple[pa.Array, Rows]]:
    """Blocks of items as bytes, and the line that each begins on."""
    array = _ARRAY.match(stream.peek())
    line = 1 + stream.read(array.end() if array else 0).count(b"\n")
    fresh_line, rest = _fresh_line(stream.peek()), b""
    while block := rest + stream.read(BLOCK_BYTES):
        last = not stream.peek(1)
        if last and array:
            block = block.rstrip().removesuffix(b"]")
        restarts = [each.start() for each in fresh_line.finditer(block)] if fresh_line else []
        cuts, unmatched = _cuts(block, np.array(restarts, np.intp))
        rest = b"" if last else block[cuts[-1] :]
        feeds = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
        reached = line + int(np.searchsorted(feeds, cuts[-1]))
        if (last and unmatched and not fresh_line) or len(rest) > 64 * limits.MAX_RECORD_BYTES:
            raise MonitorError(
                f"{name} is damaged after line {reached}, where its items cannot be told apart; "
                "mend it, or save it as JSON Lines"
            )
        pieces = between(block, np.append(cuts, len(block)) if last else cuts)
        starts = pc.find_substring_regex(pieces, r"[^ \t\r\n,]").to_numpy()
        filled = np.flatnonzero(starts >= 0)
        records = pc.ascii_trim(pieces.take(filled).view(pa.large_string()), " \t\r\n,")
        numbers = line + np.searchsorted(feeds, cuts[filled] + starts[filled])
        yield records.view(pa.large_binary()), numbers
        line = reached


def _fresh_line(head: bytes) -> re.Pattern[bytes] | None:
    """What begins an item, if they each begin a line."""
    if not (indent := _INDENT.match(head)):
        return None
    pattern = re.compile(b"\n" + (indent[1] or b"") + rb"\{")
    return pattern if pattern.search(head) else None


def _cuts(block: bytes, restarts: Rows) -> tuple[Rows, bool]:
    """Where items end, and whether brackets or quotes are left unmatched.

    At each of `restarts` an item begins, however the one before it ended.
    """
    codes = np.frombuffer(block.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    places = np.flatnonzero(_MARKS[codes])
    marks = codes[places]
    sections = np.searchsorted(places, np.append(0, restarts))
    sizes = np.diff(sections, append=len(places))

    def running(steps: Rows) -> Rows:
        totals = np.append(0, np.cumsum(steps))
        return np.asarray(totals[1:] - np.repeat(totals[sections], sizes))

    outside = running(marks == ord('"')) % 2 == 0
    depth = running(limits.STEPS[marks] * outside)
    ends = places[outside & (depth == 0) & (marks != ord('"')) & (limits.STEPS[marks] <= 0)] + 1
    unmatched = len(places) and (depth[-1] or depth.min() < 0 or not outside[-1])
    return np.union1d(np.append(0, restarts), ends), bool(unmatched)


def between(block: bytes, cuts: Rows) -> pa.Array:
    """The bytes from each cut to the next, without a copy."""
    buffers = [None, pa.py_buffer(cuts), pa.py_buffer(block)]
    return pa.Array.from_buffers(pa.large_binary(), len(cuts) - 1, buffers)
