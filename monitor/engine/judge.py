"""The judge of one experiment. Its memory is a cache that the log can always rebuild."""

import logging
from collections.abc import Callable

import pyarrow as pa

from monitor import times
from monitor.counting.gifts import Gifts
from monitor.counting.sliding import Sliding
from monitor.engine import ending, vitals
from monitor.engine.referee import Referee
from monitor.events.span import Span
from monitor.result.value import Health
from monitor.rules import health, provisional
from monitor.store.entries import CloseJob, Entry, Progress, Record
from monitor.store.log import Head
from monitor.store.registry import Registry

logger = logging.getLogger(__name__)

# A sweep costs about as much for one event as for thousands, so the judge puts it off until a
# look is due, the stored figures are stale, or too many events have piled up.
PAUSE = times.SECOND // 2


class Judge:
    def __init__(
        self, registry: Registry, record: Record, gifts: Gifts, on_news: Callable[[], None]
    ) -> None:
        self.registry, self.on_news = registry, on_news
        self.entry = record.entry
        self.referee = Referee(record.entry.experiment, record.looks, record.decision)
        self.users = Sliding(record.entry.experiment, gifts, record.entry.created_position)
        self.counter = self.users.counter
        self.silence = ending.Silence()
        self.tally = record.tally
        self.complete = 0
        self.unswept = 0
        self._stale = True
        self._swept_at = self._heard_at = 0
        self._built_at = times.now()

    @property
    def position(self) -> int:
        return self.counter.position

    def follow(self, entry: Entry) -> None:
        """Take note of a request to close, which may move the experiment's end."""
        if entry != self.entry:
            self.entry, self.counter.experiment = entry, entry.experiment
            self._stale, self._swept_at = True, 0

    def add(self, span: Span, unnamed: pa.Table, gifts_from: int | None) -> None:
        """Take the experiment's own events, the unnamed gifts beside, and their earliest time."""
        clock, named = self.counter.ledger.clock, len(span.events)
        before = clock.time
        self.users.add(span, unnamed)
        self.silence.hear(self.entry.experiment, bool(named), gifts_from)
        self.complete = span.complete
        self.unswept += named
        if named or gifts_from or clock.time != before or any(c.lost for c in span.chunks):
            self._stale, self._heard_at = True, times.now()

    def advance(self, head: Head, hurry: bool, refresh: bool) -> None:
        """Take every look that the events read so far allow, and close if it is time to.

        With `hurry` too many events have piled up, so users settle though no look may be due.
        With `refresh` the stored figures are brought up to date in any case.
        """
        entry, counter = self.entry, self.counter
        if self.position < head.position:
            # Events from before the experiment was created may be in any order.
            if hurry and self.position >= entry.created_position:
                self._sweep(counter.horizon, head)
            return
        if entry.close_now:
            self._sweep(counter.horizon, head, close=True)
            return
        asked = ending.request_is_read(entry, head)
        if self._stale and (hurry or refresh or (asked and self._may_have_ended(head))):
            self._sweep(counter.horizon, head)
        elif self._stale and self.users.can_settle(self.referee.schedule.wanted):
            self._sweep(counter.horizon, head, thorough=False)
        if self.referee.closes_before is None and (
            ending.past_end(entry.experiment, counter.ledger.clock.time)
            or self.silence.outlasts_end(entry, head)
            or (asked and not self._stale and self._may_have_ended(head))
        ):
            self._sweep(times.NEVER, head, close=True)

    def _may_have_ended(self, head: Head) -> bool:
        return ending.windows_ended(self.tally, by=head.complete_at)

    def is_stale(self, now: int, patience: int) -> bool:
        """Whether the stored figures are out of date, and events have paused or will not."""
        paused = now - self._heard_at >= PAUSE and now - self._swept_at >= 2 * PAUSE
        return self._stale and (paused or now - self._swept_at >= patience)

    def _sweep(self, before: int, head: Head, close: bool = False, thorough: bool = True) -> None:
        referee = self.referee
        after, decided = referee.looks, referee.decision
        with vitals.current().sweep_seconds.time():
            looks, tally = referee.take(*self.users.settle(before, thorough))
        self.tally = provisional.marked(tally, self.tally.marks)
        if close:
            referee.close(before)
        job = None
        if referee.closes_before is not None:
            job = CloseJob(head.position, head.complete, referee.closes_before)
        decision = None if decided else referee.decision
        alarms = [] if job else self._alarms(decided is not None)
        progress = Progress(after, self.position, self.tally, looks, decision, job, alarms)
        self.registry.record(self.entry, progress)
        if decision or job or alarms:
            self.on_news()
        if looks and (moved_at := self.counter.ledger.clock.moved_at) > self._built_at:
            vitals.current().look_seconds.observe((times.now() - moved_at) / times.SECOND)
        self.unswept = 0
        if thorough:
            self._stale, self._swept_at = False, times.now()
        if decision:
            winner = decision.winner or "no winner"
            logger.info("%s is decided: %s (%s)", self.entry.name, winner, decision.reason)

    def _alarms(self, decided: bool) -> list[Health]:
        """The health checks that someone should hear of at once."""
        experiment, tally = self.entry.experiment, self.tally
        checks = (
            health.sample_ratio(experiment, [arm.users for arm in tally.arms], (), won=decided),
            *health.data_checks(experiment, tally),
            *provisional.checks(experiment, tally, decided),
        )
        urgent = (c for c in checks if c.check in provisional.URGENT and c.status != "ok")
        return [*health.blocking(checks), *urgent]
