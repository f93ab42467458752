"""Tables as the bytes that the log stores."""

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


def decode(parquet: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(parquet)).read(use_threads=False)
