"""What is stored about an experiment, as files to pass on."""

import os

from monitor import duck
from monitor.engine import exports, summary
from monitor.errors import require
from monitor.render import html, sheets
from monitor.result import Written
from monitor.store.database import Address, Database
from monitor.store.registry import Registry


def report(name: str, *, out: str | os.PathLike[str], db: Address = None) -> Written:
    """Write an experiment's result as one HTML file that needs no network."""
    with html.output(out) as write, Database(db) as database:
        write("report.html", result=summary.stored(Registry(database).load(name)))
    return Written(path=os.fspath(out))


def export(name: str, *, what: str, out: str | os.PathLike[str], db: Address = None) -> Written:
    """Write an experiment's users, looks, events or rejected records.

    The name of `out` gives the format: CSV, TSV, JSON Lines, JSON or Parquet.
    """
    require(what in exports.TABLES, f"what must be one of {', '.join(exports.TABLES)}")
    sheets.options_for(out)
    with Database(db) as database, duck.connect(hoards=True) as connection:
        table = exports.TABLES[what](connection, database, Registry(database).load(name))
        return Written(path=os.fspath(out), rows=sheets.write(table, out))
