"""A covariate's text, as numbers or as levels."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from monitor import duck
from monitor.events.documents import pointer

Floats = NDArray[np.float64]
# Given distinct texts, each as a number or NULL, and as a word, as `number_and_word` has them.
Parse = Callable[[pa.Array], pa.Table]

MISSING = "('', 'na', 'n/a', 'nan', 'null', 'none', '-', '.', '#n/a')"
# A column of numbers may hold this share of stray words, such as #DIV/0!, which count as missing.
_STRAY_SHARE = 0.05
# Among this few values, a word such as "4+" is one of a segment's levels and no stray.
_FEW_VALUES = 50
# Squares of anything larger would overflow.
LARGEST = 1e100
_DATE = r"^\d{4}-\d\d-\d\d"


class Column(NamedTuple):
    """Numbers with NaN where missing; or each row's place in `levels`, where "" is missing."""

    values: NDArray[Any]
    levels: list[str] | None = None


def number_and_word(text: str) -> tuple[str, str]:
    """SQL for a value as a number (yes/no too), or else as a word, which is '' if missing."""
    cast = f"try_cast({text} AS DOUBLE)"
    number = f"""CASE WHEN abs({cast}) < {LARGEST} THEN {cast}
        WHEN {cast} IS NULL AND len({text}) > 1 THEN try_cast({text} AS BOOLEAN)::DOUBLE END"""
    word = f"""CASE WHEN {number} IS NOT NULL THEN NULL
        WHEN {cast} IS NULL AND lower(trim({text})) NOT IN {MISSING} THEN {text} ELSE '' END"""
    return number, word


def extracted(connection: duck.Connection, objects: pa.Array, names: Sequence[str]) -> pa.Table:
    """A column of text for each name, from JSON objects."""
    found = f"try(json_extract_string(text, [{', '.join(map(pointer, names))}]))"
    columns = ", ".join(f"found[{place}]" for place, _ in enumerate(names, 1))
    sql = f"SELECT {columns} FROM (SELECT {found} AS found FROM arriving)"
    texts = duck.query(connection, sql, pa.table({"text": objects})).columns
    return pa.table([each.cast(pa.large_string()) for each in texts], list(names))


def numbers_and_words(connection: duck.Connection, texts: pa.Table) -> pa.Table:
    """Two columns for each column of text, as `number_and_word` has them."""
    names = [f"text{place}" for place in range(texts.num_columns)]
    columns = (sql for name in names for sql in number_and_word(name))
    sql = f"SELECT {', '.join(f'{sql} AS c{at}' for at, sql in enumerate(columns))} FROM arriving"
    return duck.query(connection, sql, texts.rename_columns(names))


def parse(connection: duck.Connection, texts: pa.Array) -> pa.Table:
    return numbers_and_words(connection, pa.table({"text": texts}))


def tidied(texts: pa.Array) -> pa.Array:
    """Texts that look alike, spelt alike: one kind of space, and one way to write an accent."""
    spaced = pc.replace_substring_regex(texts, r"[\s\pZ]+", " ")
    return pc.utf8_normalize(pc.utf8_trim_whitespace(spaced), "NFC")


def coded(column: pa.ChunkedArray) -> tuple[NDArray[np.int32], pa.Array]:
    """Each row's place among the column's distinct values, as tidied text. Missing is ""."""
    if pa.types.is_integer(column.type):
        with suppress(pa.ArrowInvalid):
            column = column.cast(pa.int8())  # bytes are encoded in a third of the time
    encoded = column.dictionary_encode()
    encoded = encoded.chunk(0) if encoded.num_chunks == 1 else encoded.combine_chunks()
    values, places = encoded.dictionary, encoded.indices
    if pa.types.is_dictionary(column.type):  # it may list values that no row has
        used = places.dictionary_encode()
        values, places = values.cast(pa.large_string()).take(used.dictionary), used.indices
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    texts = tidied(values.cast(pa.large_string()).fill_null(""))
    if places.null_count:
        places = places.fill_null(len(texts))
        texts = pa.concat_arrays([texts, pa.array([""], texts.type)])
    distinct = texts.dictionary_encode()
    if len(distinct.dictionary) < len(texts):
        places = distinct.indices.take(places)
    return places.to_numpy(), distinct.dictionary


def plain_numbers(text: pa.ChunkedArray) -> Floats | None:
    """The column as numbers, if each is written as a program would. That is far quicker."""
    try:
        text[:100].cast(pa.float64())  # a cast goes on to the end, however early it fails
        return np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def typed(text: pa.ChunkedArray, parse: Parse, segment: bool = False) -> Column:
    """A column of text as what it holds. A segment keeps any spelling that tells levels apart."""
    codes, texts = coded(text)
    if not (segment and _any(pc.match_substring_regex(texts, r"^0\d|^(?i:true|false|yes|no)$"))):
        numbers, words = parse(texts).columns
        if not segment and _any(pc.match_substring_regex(texts[:100], _DATE)):
            numbers = pc.coalesce(numbers, _epoch_seconds(texts))
        values, rows = np.asarray(numbers), np.bincount(codes, minlength=len(texts))
        known = ~np.isnan(values)
        strays = rows[np.asarray(pc.not_equal(words, "").fill_null(False)) & ~known].sum()
        allowed = 0 if segment and len(texts) <= _FEW_VALUES else _STRAY_SHARE
        if strays <= allowed * (strays + rows[known].sum()):
            return Column(values[codes])
    return Column(codes, texts.to_pylist())


def _any(flags: pa.Array) -> bool:
    return bool(pc.any(flags).as_py())


def _epoch_seconds(texts: pa.Array) -> pa.ChunkedArray:
    with duck.connect(1) as connection, duck.view(connection, "texts", pa.table({"text": texts})):
        seconds = f"if(regexp_matches(text, '{_DATE}'), epoch(try(text::TIMESTAMPTZ)), NULL)"
        return connection.sql(f"SELECT {seconds} FROM texts").to_arrow_table()[0]
