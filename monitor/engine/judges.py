"""A worker's judges, which share one reading of the log and one set of unnamed gifts."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import duckdb
import pyarrow.compute as pc

from monitor import duck, times
from monitor.counting import shelf
from monitor.counting.gifts import Gifts
from monitor.engine import vitals
from monitor.engine.judge import Judge
from monitor.errors import Unreachable
from monitor.events.span import UNNAMED, by_experiment
from monitor.store import reading
from monitor.store.database import Database
from monitor.store.entries import Entry
from monitor.store.log import Head, Log
from monitor.store.position import Overtaken
from monitor.store.registry import Registry

logger = logging.getLogger(__name__)

RETRY = times.MINUTE
STILL = 5 * times.SECOND
# What all judges together may put off: events not yet enrolled, and events not yet swept.
BUFFER_ROWS = 600_000
PILE = 2_000_000
# How old stored figures may grow while events flow: at least this, and this for each judge.
STATUS_AGE, STATUS_AGE_EACH = 10 * times.SECOND, times.SECOND // 2
# How long a step goes on refreshing figures before it looks for decisions again.
REFRESHING = times.SECOND // 8


class Judges:
    def __init__(
        self,
        database: Database,
        connection: duck.Connection,
        on_news: Callable[[], None] | None = None,
    ) -> None:
        """A service gives `on_news`, to hear when a decision, an alarm or a close is stored."""
        self.database, self.serving = database, on_news is not None
        self.on_news = on_news or (lambda: None)
        self._failed: dict[int, int] = {}
        self.log, self.registry = Log(database), Registry(database)
        self.gifts = Gifts(connection)
        self._judges: dict[int, Judge] = {}
        self._fed_at = 0

    @property
    def still(self) -> bool:
        """Whether the log has had nothing new for some time."""
        return times.now() - self._fed_at > STILL

    def step(self, owns: Callable[[int], bool] = lambda _: True) -> bool:
        """Read on and advance each open experiment that is ours. True if more is waiting."""
        # In this order, no event is read that arrived after a request to close that was not.
        began, head = times.now(), self.log.head()
        judges = self._convened([e for e in self.registry.entries(only_open=True) if owns(e.id)])
        behind = defaultdict(list)
        for judge in judges:
            if judge.position < head.position or head.complete != judge.complete:
                behind[judge.position].append(judge)
        for position, readers in behind.items():
            self._feed(readers, position, head)

        while sum(judge.counter.buffered for judge in judges) > BUFFER_ROWS:
            max(judges, key=lambda judge: judge.counter.buffered).users.absorb()
        windows = [judge.users.window for judge in judges]
        while sum(window.spillable_bytes for window in windows) > shelf.MEMORY_BYTES:
            max(windows, key=lambda window: window.spillable_bytes).spill()
        piled = sum(judge.unswept for judge in judges) > PILE
        pile = sorted(judges, key=lambda judge: -judge.unswept)[: piled * (1 + len(judges) // 4)]
        patience = max(STATUS_AGE, STATUS_AGE_EACH * len(judges))
        stale = [judge for judge in judges if judge.is_stale(began, patience)]
        until = times.now() + REFRESHING
        # The least work first, so that a flood for one experiment does not hold up the others.
        for judge in sorted(judges, key=lambda judge: judge.unswept):
            refresh = judge in stale and (judge is stale[0] or times.now() < until)
            # A judge that could not store its findings is ahead of the record, so is rebuilt.
            if self._judges.pop(judge.entry.id, None):
                with self._apart(judge.entry), suppress(Overtaken):
                    judge.advance(head, judge in pile, refresh)
                    self._judges[judge.entry.id] = judge
        return len(self._judges) < len(judges) or any(
            judge.position < head.position or judge.is_stale(began, patience) for judge in judges
        )

    def _convened(self, entries: list[Entry]) -> list[Judge]:
        sitting = self._judges
        self._judges = {entry.id: sitting[entry.id] for entry in entries if entry.id in sitting}
        for id_, retry_at in list(self._failed.items()):
            if times.now() > retry_at:
                del self._failed[id_], vitals.current().troubles["judge", id_]
        for entry in entries:
            if entry.id not in sitting and entry.id not in self._failed:
                with self._apart(entry):
                    if record := self.registry.reload(entry.id):
                        self._judges[entry.id] = Judge(
                            self.registry, record, self.gifts, self.on_news
                        )
            if judge := self._judges.get(entry.id):
                judge.follow(entry)
        return list(self._judges.values())

    @contextmanager
    def _apart(self, entry: Entry) -> Iterator[None]:
        """In a service, a fault in one experiment's judge must not stop intake or the others."""
        try:
            yield
        except (Unreachable, duckdb.FatalException):
            raise
        except Exception:
            if not self.serving:
                raise
            logger.exception("the judge of %s failed, and will start again", entry.name)
            self._judges.pop(entry.id, None)
            self._failed[entry.id] = times.now() + RETRY
            vitals.current().troubles["judge", entry.id] = f"the judge of {entry.name} failed"

    def _feed(self, judges: list[Judge], after: int, head: Head) -> None:
        self._fed_at = times.now()
        names = [judge.entry.name for judge in judges]
        adjusting = any(judge.entry.experiment.live_covariates for judge in judges)
        span = reading.read(self.database, after, head, names, () if adjusting else ["covariates"])
        events, nothing = by_experiment(span.events), span.events[:0]
        gifts_from = None
        if unnamed := events.get(UNNAMED, nothing):
            self.gifts.add(unnamed)
            gifts_from = pc.min(unnamed["stamped"]).as_py() or times.NEVER
        self.gifts.position = max(self.gifts.position, span.position)
        for judge in judges:
            with self._apart(judge.entry):
                own = replace(span, events=events.get(judge.entry.name, nothing))
                judge.add(own, unnamed, gifts_from)
