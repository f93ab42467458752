"""What a worker does for the experiments that it owns: judging, close jobs and upkeep."""

import asyncio
import ctypes
import logging
import time
from collections.abc import Callable
from typing import NoReturn

import pyarrow as pa

from monitor import duck, times
from monitor.engine import close_job
from monitor.engine.judges import Judges
from monitor.engine.loops import Signal, first_to_end, in_thread
from monitor.store import archive
from monitor.store.database import Database
from monitor.store.outbox import Outbox
from monitor.store.registry import Registry

logger = logging.getLogger(__name__)

# How often to look for what other processes have stored, and how often once the log is still.
POLL_SECONDS, STILL_POLL_SECONDS = 0.25, 1
# Between steps, so that many small commits are read together and several looks share a sweep.
REST_SECONDS = 0.2
JOB_POLL_SECONDS = 5
JOB_RETRY_SECONDS = 60
MERGE_SECONDS = 10
EXPIRE_SECONDS = 3600

# Whether an experiment's id is this worker's. The id 0 stands for the upkeep of the log.
Owns = Callable[[int], bool]


class Work:
    def __init__(self, retention: int) -> None:
        self.retention = retention
        # Events were stored; and a decision, an alarm or a close was.
        self.committed, self.recorded = Signal(), Signal()

    async def run(self, database: Database, owns: Owns, readable: Signal) -> None:
        await first_to_end(
            self._judge(database, owns, readable),
            self._close_jobs(database, owns),
            self._upkeep(database, owns),
        )

    async def _judge(self, database: Database, owns: Owns, readable: Signal) -> NoReturn:
        woken, loop = readable.listener(), asyncio.get_running_loop()

        def on_news() -> None:
            loop.call_soon_threadsafe(self.recorded.fire)

        with duck.connect(threads=1) as connection:
            judges = Judges(database, connection, on_news)
            while True:
                if not await in_thread(judges.step, owns):
                    await asyncio.sleep(REST_SECONDS)
                    await woken(STILL_POLL_SECONDS if judges.still else POLL_SECONDS)

    async def _close_jobs(self, database: Database, owns: Owns) -> NoReturn:
        woken, retry_at = self.recorded.listener(), dict[int, float]()
        while True:
            for entry in await in_thread(Registry(database).unfinished_jobs):
                if not owns(entry.id) or time.monotonic() < retry_at.get(entry.id, 0):
                    continue
                try:
                    await in_thread(close_job.run, database, entry.name)
                    logger.info("%s is closed, and its estimates are ready", entry.name)
                    self.recorded.fire()
                except Exception:
                    # The job stays in SQL, and the experiments that are still running matter more.
                    logger.exception("the close job of %s failed, and will run again", entry.name)
                    retry_at[entry.id] = time.monotonic() + JOB_RETRY_SECONDS
            await woken(JOB_POLL_SECONDS)

    async def _upkeep(self, database: Database, owns: Owns) -> NoReturn:
        expire_at = 0.0
        while True:
            await asyncio.sleep(MERGE_SECONDS)
            while owns(0) and await in_thread(archive.merge, database):
                pass
            if owns(0) and time.monotonic() > expire_at:
                await in_thread(archive.expire, database, self.retention)
                await in_thread(Outbox(database).drop_unsent, times.now() - times.DAY)
                expire_at = time.monotonic() + EXPIRE_SECONDS
            await in_thread(_give_memory_back)


def _give_memory_back() -> None:
    """Allocators keep what a burst needed, which can be more than all that is in use."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it, or needs it
        trim(0)
