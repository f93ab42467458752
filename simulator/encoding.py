"""Tables of events in the public event format.

A table has `sent` and `stamped` in epoch microseconds, and any of the other fields of an event,
with `covariates` as JSON text. Where it has a value in `raw`, those bytes are the record.
"""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_TEXT = ("type", "experiment", "user_id", "arm", "timestamp", "event_id", "currency", "refund_of")


def columns(events: pa.Table) -> pa.Table:
    """The events with one column a field, for CSV and Parquet."""
    stamped = events["stamped"].cast(pa.timestamp("us")).cast(pa.string())
    iso = pc.binary_replace_slice(pc.binary_join_element_wise(stamped, "Z", ""), 10, 11, "T")
    events = events.append_column("timestamp", iso)
    present = [name for name in (*_TEXT, "amount", "covariates") if name in events.column_names]
    return events.select(present)


def json_lines(events: pa.Table, ending: str = "") -> pa.Array:
    """Each event as the bytes of one JSON object, and then `ending`."""
    fields = columns(events)
    # Joining costs by the part, so each text's closing quote begins the part after it.
    parts = [_text('{"type":"'), _escaped(_whole(fields["type"]))]
    for name in fields.column_names[1:]:
        if name in _TEXT:
            parts += _pair(f'","{name}":"', _escaped(_whole(fields[name])))
    parts.append(_text('"'))
    for name in fields.column_names:
        if name not in _TEXT:
            parts += _pair(f',"{name}":', _whole(fields[name]))
    lines = _joined(*parts, _text("}" + ending))
    if "raw" in events.column_names:
        raw = events["raw"].combine_chunks().cast(pa.large_binary())
        return pc.if_else(raw.is_valid(), _joined(raw, _text(ending)), lines)
    return lines


def _pair(label: str, values: pa.Array) -> list[pa.Array | pa.Scalar]:
    """A field is left out of the events that lack it."""
    if not values.null_count:
        return [_text(label), values]
    if values.null_count == len(values):
        return []
    return [pa.array([label, ""], values.type).take(values.is_null().cast(pa.int8())), values]


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.cast(pa.large_string()).combine_chunks()


def _escaped(texts: pa.Array) -> pa.Array:
    codes = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    if not ((codes < ord(" ")) | (codes == ord('"')) | (codes == ord("\\"))).any():
        return texts
    coded = texts.dictionary_encode()
    spelt = [json.dumps(each, ensure_ascii=False)[1:-1] for each in coded.dictionary.to_pylist()]
    return pa.array(spelt, texts.type).take(coded.indices)


def _joined(*parts: pa.Array | pa.Scalar) -> pa.Array:
    as_bytes = (each.cast(pa.large_binary()) for each in (*parts, _text("")))
    return pc.binary_join_element_wise(*as_bytes, null_handling="replace")


def _text(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())
