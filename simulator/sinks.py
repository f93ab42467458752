"""Where events go: a file, a service or a Kafka topic, at once or at a set speed."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from simulator import encoding, http
from simulator.campaign import SimulatorError

TICK_SECONDS = 0.05


def deliver(tables: Iterable[pa.Table], target: str, access: Mapping[str, Any]) -> int:
    """Send tables of events, as `encoding` describes them, in order. Gives the number sent."""
    filled = (table for table in tables if len(table))
    if target.startswith("kafka://"):
        from simulator import kafka  # a file needs no Kafka client loaded

        return kafka.produce(_lines(filled), target, access)
    if target.startswith(("http://", "https://")):
        return http.post(_lines(filled), target)
    if "://" in target:
        raise SimulatorError(
            "the target must be a file, http://host:port or kafka://host:port/topic"
        )
    try:
        return _write(filled, target)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise SimulatorError(f"cannot write {target}: {cause}") from error


def paced(
    tables: Iterable[pa.Table], speed: float, origin: int | None = None
) -> Iterator[pa.Table]:
    """Hold each event until its time, counted from `origin` or else from the first event."""
    began = None if origin is None else origin / 1e6
    for table in tables:
        sent, done = table["sent"].to_numpy(), 0
        while done < len(sent):
            if origin is None or began is None:
                origin, began = int(sent[0]), time.time()
            ready = int(
                np.searchsorted(sent, origin + (time.time() - began) * 1e6 * speed, "right")
            )
            if ready > done:
                yield table[done:ready]
                done = ready
            if done < len(sent):
                time.sleep(TICK_SECONDS)


def _lines(tables: Iterable[pa.Table]) -> Iterator[list[bytes]]:
    return (encoding.json_lines(table).to_pylist() for table in tables)


def _write(tables: Iterable[pa.Table], path: str) -> int:
    """The file's name gives its format and compression."""
    kinds = {suffix.lower() for suffix in Path(path).suffixes}
    events = 0
    with ExitStack() as stack:
        stream = stack.enter_context(pa.output_stream(path))
        if not kinds & {".csv", ".tsv", ".parquet"}:
            for table in tables:
                lines = encoding.json_lines(table, "\n")
                stream.write(lines.buffers()[2][: lines.total_values_length])
                events += len(lines)
            return events
        writer = None
        for table in map(encoding.columns, tables):
            if writer is None and ".parquet" in kinds:
                writer = stack.enter_context(pa.parquet.ParquetWriter(stream, table.schema))
            elif writer is None:
                options = pa.csv.WriteOptions(delimiter="\t" if ".tsv" in kinds else ",")
                writer = stack.enter_context(
                    pa.csv.CSVWriter(stream, table.schema, write_options=options)
                )
            writer.write_table(table)
            events += len(table)
    return events
