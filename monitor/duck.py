"""In-memory DuckDB, set up alike wherever it is used."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from importlib import resources
from itertools import count
from typing import Any

import duckdb
import pyarrow as pa

Connection = duckdb.DuckDBPyConnection
Relation = duckdb.DuckDBPyRelation


@contextmanager
def connect(threads: int | None = None, hoards: bool = False) -> Iterator[Connection]:
    """A private database that downloads nothing and spills to a private folder.

    One that `hoards` a whole log spills early, or it would take most of the machine's memory.
    """
    with tempfile.TemporaryDirectory(prefix="abmon-") as spill:
        config: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": spill}
        if threads:
            config["threads"] = threads
        if hoards:
            # Each thread needs room of its own to sort.
            config["threads"], config["memory_limit"] = min(os.cpu_count() or 1, 4), "1500MB"
        with duckdb.connect(config=config) as connection:
            connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield connection


@contextmanager
def view(connection: Connection, name: str, table: pa.Table) -> Iterator[None]:
    """Let SQL read an Arrow table, and let go of its memory afterwards."""
    connection.register(name, table)
    try:
        yield
    finally:
        connection.unregister(name)


def query(connection: Connection, sql: str, arriving: pa.Table) -> pa.Table:
    """The answer to a query on a table that it calls `arriving`, in the order of its rows."""
    with view(connection, "arriving", arriving.combine_chunks()):
        return connection.sql(sql).to_arrow_table()


class Prepared:
    """A statement that is planned once, when it is first called."""

    _numbers = count()

    def __init__(self, connection: Connection, sql: str) -> None:
        self._connection, self._sql = connection, sql

    @cached_property
    def _name(self) -> str:
        name = f"prepared_{next(self._numbers)}"
        self._connection.execute(f"PREPARE {name} AS {self._sql}")
        return name

    def call(self, *texts: str) -> str:
        """SQL that runs it. SQL cannot hold NUL, so that becomes the next control character."""
        values = ", ".join(literal(text.replace("\0", "\x01")) for text in texts)
        return f"EXECUTE {self._name}({values})"


@cache
def statement(package: str, name: str) -> str:
    return resources.files(package).joinpath(f"{name}.sql").read_text(encoding="utf-8")


def literal(text: str) -> str:
    # Finding is many times faster than replacing, and the text may be a whole batch.
    return "'" + (text.replace("'", "''") if "'" in text else text) + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def one_row(connection: Connection, sql: str, parameters: object = None) -> tuple[Any, ...]:
    (row,) = connection.execute(sql, parameters).fetchall()
    return row
