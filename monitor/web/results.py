"""The results that the routes, the pages and the metrics share, worked out once for each change."""

import threading
import time
from dataclasses import dataclass, field

from monitor.engine import summary
from monitor.errors import NotFound
from monitor.result import Look, Result
from monitor.store.database import Database
from monitor.store.entries import Stamp
from monitor.store.registry import Registry

# A verdict also speaks of how long it has been quiet.
_FRESH_SECONDS = 15


@dataclass
class _Kept:
    # Many viewers wait for one answer, and do not each compete with the judge.
    lock: threading.Lock = field(default_factory=threading.Lock)
    stamp: Stamp | None = None
    result: Result | None = None
    look_ahead: bool = False
    at: float = 0
    # They never change, and a long experiment has thousands.
    looks: tuple[Look, ...] = ()


class Results:
    def __init__(self, database: Database) -> None:
        self.registry = Registry(database)
        self._kept: dict[int, _Kept] = {}

    def one(self, name: str, look_ahead: bool = True) -> tuple[Stamp, Result]:
        (stamp,) = self.registry.stamps(name)
        if (result := self._of(stamp, look_ahead)) is None:
            raise NotFound(f'there is no experiment "{name}"')
        return stamp, result

    def all(self, closed_since: int = 0) -> list[Result]:
        """Oldest first, and without the forecast that takes longest."""
        stamps = self.registry.stamps()
        for id_ in self._kept.keys() - {stamp.id for stamp in stamps}:
            self._kept.pop(id_, None)
        recent = (each for each in stamps if (each.closed_at or closed_since) >= closed_since)
        return [result for stamp in recent if (result := self._of(stamp, look_ahead=False))]

    def _of(self, stamp: Stamp, look_ahead: bool) -> Result | None:
        kept = self._kept.setdefault(stamp.id, _Kept())
        with kept.lock:
            if not (
                kept.stamp == stamp
                and (kept.look_ahead >= look_ahead or stamp.decided)
                and (stamp.finished or time.monotonic() - kept.at < _FRESH_SECONDS)
            ):
                if (record := self.registry.reload(stamp.id, kept.looks)) is None:
                    return None
                kept.result, kept.look_ahead = summary.stored(record, look_ahead), look_ahead
                kept.stamp, kept.at = stamp, time.monotonic()
                kept.looks = () if stamp.finished else record.looks
            return kept.result
