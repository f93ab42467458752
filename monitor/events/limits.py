"""The limits on a record, and its bytes as text if it keeps to them."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

MAX_RECORD_BYTES = 1 << 20
MAX_DEPTH = 256
MAX_ID_BYTES = 1024
MAX_RECORD_COVARIATES = 1000

TOO_LARGE = "the record is larger than 1 MiB"
NOT_UTF8 = "the record is not UTF-8"
_TOO_DEEP = f"the record is nested over {MAX_DEPTH} deep"
_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
# What each byte adds to the depth of JSON, outside a string.
STEPS = np.zeros(256, np.int8)
STEPS[list(b"[{")], STEPS[list(b"]}")] = 1, -1


def as_text(records: pa.Array) -> tuple[pa.Array, pa.Array]:
    """JSON records as text, and why any of them cannot be."""
    sizes = pc.binary_length(records).to_numpy()
    fault = pa.nulls(len(records), pa.string())
    # Each level takes two brackets, so short records need no look.
    if sizes.max(initial=0) > 2 * MAX_DEPTH:
        large = sizes > MAX_RECORD_BYTES
        deep = _too_deep(records, np.flatnonzero((sizes > 2 * MAX_DEPTH) & ~large))
        fault = pc.if_else(pa.array(large), TOO_LARGE, pc.if_else(deep, _TOO_DEEP, fault))
    if fault.null_count < len(fault):
        records = pc.if_else(fault.is_null(), records, None)
    text = decoded(records)
    if text.null_count > records.null_count:
        fault = pc.coalesce(fault, pc.if_else(text.is_null(), NOT_UTF8, None))
    return text, fault


def decoded(records: pa.Array) -> pa.Array:
    """Bytes as text, or null where they are not UTF-8."""
    codes = np.frombuffer(records.buffers()[2] or b"", np.uint8)
    # ASCII is told several times faster in one pass than a record at a time.
    if records.type == pa.large_binary() and codes.max(initial=0) < 128:
        return records.view(pa.large_string())
    try:
        return records.cast(pa.large_string())
    except pa.ArrowInvalid:
        return pa.array(map(_utf8, records.to_pylist()), pa.large_string())


def _too_deep(records: pa.Array, rows: NDArray[np.intp]) -> pa.Array:
    long = records.take(rows)
    openers = sum(pc.count_substring(long, bracket).to_numpy() for bracket in "[{")
    deep = np.zeros(len(records), bool)
    for row in rows[openers > MAX_DEPTH]:
        codes = np.frombuffer(_STRINGS.sub(b"", records[row].as_py()), np.uint8)
        deep[row] = STEPS[codes].cumsum().max(initial=0) > MAX_DEPTH
    return pa.array(deep)


def _utf8(record: bytes | None) -> str | None:
    try:
        return None if record is None else record.decode()
    except UnicodeDecodeError:
        return None
