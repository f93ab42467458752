"""Tables as the bytes that the log stores."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.parquet as pq

_REPEATING = ("type", "experiment", "arm", "currency", "covariates", "reason")
# With fewer rows than these, compression and dictionaries cost time and save next to no space.
_COMPRESSED_ROWS = 8
_DICTIONARY_ROWS = 2000


def encode(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    rising = (field.name for field in table.schema if field.type == pa.int64())
    compressed = len(table) >= _COMPRESSED_ROWS
    repeating = _REPEATING if len(table) >= _DICTIONARY_ROWS else ()
    pq.write_table(
        table,
        sink,
        compression="zstd" if compressed else "none",
        compression_level=1 if compressed else None,
        use_dictionary=[name for name in repeating if name in table.column_names],
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_statistics=False,
        store_schema=False,
    )
    return bytes(sink.getvalue())


def decode(parquet: bytes, skipping: Collection[str] = ()) -> pa.Table:
    """The columns that are skipped come back empty."""
    file = pq.ParquetFile(pa.BufferReader(parquet))
    table = file.read(
        [name for name in file.schema.names if name not in skipping], use_threads=False
    )
    for name in skipping:
        table = table.append_column(name, pa.nulls(len(table)))
    return table
