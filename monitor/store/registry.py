"""Experiments, and the looks, decisions and estimates recorded for them."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from monitor import times
from monitor.errors import Conflict, MonitorError, NotFound, require, suggest
from monitor.experiment import Experiment, load_experiment
from monitor.result import Arm, Decision, Look, Tally
from monitor.result.estimates import Findings
from monitor.settings import MAX_NAME
from monitor.store import outbox, tables
from monitor.store.database import Database
from monitor.store.entries import CloseJob, Entry, Progress, Record, Stamp
from monitor.store.position import Overtaken, advance
from monitor.store.tables import close_jobs, decisions, experiments, log_head

_REVISIONS = sa.select(*experiments.c[tuple(Entry.__annotations__)]).order_by(experiments.c.id)
_ENTRIES = _REVISIONS.where(~experiments.c.replaced)
_OPEN = _ENTRIES.where(experiments.c.open)
_UNFINISHED = _ENTRIES.join(close_jobs).where(close_jobs.c.findings.is_(None))
_STAMPS = (
    sa.select(
        *experiments.c["id", "name", "tally_position", "last_look", "close_position", "closed_at"],
        close_jobs.c.findings.is_not(None),
        decisions.c.reason.is_not(None),
        decisions.c.winner,
        experiments.c.sweeps,
    )
    .select_from(experiments.outerjoin(close_jobs).outerjoin(decisions))
    .where(~experiments.c.replaced)
    .order_by(experiments.c.id)
)


class Registry:
    def __init__(self, database: Database) -> None:
        self.database = database

    def create(self, experiment: Experiment, replace: bool = False) -> None:
        """Register an experiment. The same one again does nothing, unless it is to `replace`."""
        with self.database.write() as connection:
            row = _lock_and_find(connection, experiment.name)
            if row is None:
                _insert(connection, experiment)
            elif replace:
                _replace(connection, Entry(*row), experiment)
            elif changed := _differences(load_experiment(row.spec), experiment):
                raise Conflict(
                    f'"{experiment.name}" is already registered with different {changed}; '
                    "give the new experiment another name, or recount it with --replace"
                )

    def adopt(self, experiment: Experiment, progress: Progress, findings: Findings) -> None:
        """Register an experiment together with what a replay found."""
        with self.database.write() as connection:
            if _lock_and_find(connection, experiment.name):
                raise MonitorError(f'"{experiment.name}" is already registered')
            id_ = _insert(connection, experiment)
            _record(connection, id_, progress)
            if progress.job:
                _finish(connection, id_, progress.tally, findings)

    def entries(self, *, only_open: bool = False) -> list[Entry]:
        with self.database.read() as connection:
            return [Entry(*row) for row in connection.execute(_OPEN if only_open else _ENTRIES)]

    def unfinished_jobs(self) -> list[Entry]:
        with self.database.read() as connection:
            return [Entry(*row) for row in connection.execute(_UNFINISHED)]

    def load(self, name: str) -> Record:
        with self.database.read() as connection:
            return _load(connection, self._revisions(connection, name)[-1])

    def reload(self, id_: int, known: tuple[Look, ...] = ()) -> Record | None:
        """None if the experiment has been deleted. Its `known` first looks are not read again."""
        with self.database.read() as connection:
            row = connection.execute(_REVISIONS.where(experiments.c.id == id_)).one_or_none()
            return _load(connection, Entry(*row), known) if row else None

    def revisions(self, name: str) -> list[Record]:
        with self.database.read() as connection:
            return [_load(connection, entry) for entry in self._revisions(connection, name)]

    def stamps(self, name: str | None = None) -> list[Stamp]:
        """Where every experiment stands, or the one named, in one light query."""
        query = _STAMPS
        with self.database.read() as connection:
            if name is not None:
                query = query.where(experiments.c.id == self._revisions(connection, name)[-1].id)
            rows: Sequence[Sequence[Any]] = connection.execute(query).all()
        return [Stamp(*row) for row in rows]

    def delete(self, name: str) -> int:
        """Forget every revision of an experiment, and give their number."""
        with self.database.write() as connection:
            _lock_and_find(connection, name)
            ids = [entry.id for entry in self._revisions(connection, name)]
            mine = experiments.c.id.in_(ids)
            # Closed first, so that a judge is either done writing or cannot begin.
            connection.execute(experiments.update().where(mine).values(open=False))
            for table in (close_jobs, tables.looks, decisions, tables.notices):
                connection.execute(table.delete().where(table.c.experiment_id.in_(ids)))
            connection.execute(experiments.delete().where(mine))
        return len(ids)

    def _revisions(self, connection: sa.Connection, name: str) -> list[Entry]:
        # PostgreSQL raises on a NUL, which no name holds.
        query = _REVISIONS.where(experiments.c.name == name.replace("\0", "\1"))
        if not (rows := connection.execute(query).all()):
            hint = suggest(name[:MAX_NAME], connection.scalars(sa.select(experiments.c.name)))
            raise NotFound(f'{self.database.name} has no experiment "{name}"{hint}')
        return [Entry(*row) for row in rows]

    def record(self, entry: Entry, progress: Progress) -> None:
        """Store a judge's findings whole, or raise `Overtaken` if another judge got there first."""
        with self.database.write() as connection:
            if _record(connection, entry.id, progress) and progress.alarms:
                outbox.raise_alarms(connection, entry.id, progress.alarms)
            if progress.decision and progress.decision.reason != "closed":
                outbox.post(connection, entry.id, "experiment.decided")

    def ask_to_close(self, entry: Entry, now: bool) -> None:
        with self.database.write() as connection:
            position, _ = advance(connection)
            connection.execute(
                experiments.update()
                .filter_by(id=entry.id, open=True)
                .values(
                    close_asked_at=sa.func.coalesce(experiments.c.close_asked_at, times.now()),
                    close_position=position,
                    close_now=experiments.c.close_now | now,
                )
            )

    def finish(self, entry: Entry, tally: Tally, findings: Findings) -> None:
        """Store a close job's answer, unless another run of it already has."""
        with self.database.write() as connection:
            if _finish(connection, entry.id, tally, findings):
                outbox.post(connection, entry.id, "experiment.closed")


def _lock_and_find(connection: sa.Connection, name: str) -> Any:
    connection.execute(sa.select(log_head.c.id).with_for_update())
    return connection.execute(_ENTRIES.where(experiments.c.name == name)).one_or_none()


def _insert(connection: sa.Connection, experiment: Experiment, revision: int = 1) -> int:
    if callable(getattr(experiment.stopping, "cost", None)):
        raise MonitorError(
            "an experiment with a cost function cannot be stored; replay it without db"
        )
    require(
        experiment.name.strip(".") and not experiment.name.endswith("/decision"),
        f'"{experiment.name}" cannot be a name, since no URL could lead to it',
    )
    load_experiment(spec := experiment.model_dump(mode="json"))  # or no worker could read it
    insert = experiments.insert().values(
        name=experiment.name,
        spec=spec,
        created_at=times.now(),
        created_position=sa.select(log_head.c.position).scalar_subquery(),
        close_now=False,
        open=True,
        revision=revision,
        replaced=False,
        erased=False,
        alarms={},
        sweeps=0,
        last_look=0,
        tally_position=0,
    )
    return int(connection.execute(insert.returning(experiments.c.id)).scalar_one())


def _replace(connection: sa.Connection, old: Entry, experiment: Experiment) -> None:
    old.require_events()
    connection.execute(experiments.update().filter_by(id=old.id).values(replaced=True, open=False))
    id_ = _insert(connection, experiment, old.revision + 1)
    # The banners came down when it was closed, unless the new file says otherwise.
    if old.close_asked_at and experiment.end == load_experiment(old.spec).end:
        request = {"close_asked_at": old.close_asked_at, "close_position": advance(connection)[0]}
        connection.execute(experiments.update().filter_by(id=id_).values(request))


def _differences(old: Experiment, new: Experiment) -> str:
    return ", ".join(key for key, value in old if value != getattr(new, key))


def _record(connection: sa.Connection, id_: int, progress: Progress) -> bool:
    """True if the tally was the newest, and so was kept."""
    claim = experiments.update().filter_by(id=id_, open=True, last_look=progress.after)
    claim = claim.values(
        last_look=progress.after + len(progress.looks),
        open=not progress.job,
        closed_at=times.now() if progress.job else None,
        sweeps=experiments.c.sweeps + 1,
    )
    if not connection.execute(claim).rowcount:
        raise Overtaken
    # A judge that is still rebuilding must not set the stored figures back.
    newest = connection.execute(
        experiments.update()
        .where(experiments.c.id == id_, experiments.c.tally_position <= progress.position)
        .values(tally=progress.tally.to_dict(), tally_position=progress.position)
    )
    key = {"experiment_id": id_}
    if progress.looks:
        rows = [
            {**key, **look.to_dict(), "at": look.at and times.micros(look.at)}
            for look in progress.looks
        ]
        connection.execute(tables.looks.insert(), rows)
    if progress.decision:
        connection.execute(decisions.insert(), {**key, **progress.decision.to_dict()})
    if progress.job:
        connection.execute(close_jobs.insert(), {**key, **asdict(progress.job)})
    return bool(newest.rowcount)


def _finish(connection: sa.Connection, id_: int, tally: Tally, findings: Findings) -> bool:
    job = close_jobs.update().where(
        close_jobs.c.experiment_id == id_, close_jobs.c.findings.is_(None)
    )
    if first := bool(connection.execute(job.values(findings=findings.to_dict())).rowcount):
        connection.execute(experiments.update().filter_by(id=id_).values(tally=tally.to_dict()))
    return first


def _load(connection: sa.Connection, entry: Entry, known: tuple[Look, ...] = ()) -> Record:
    def rows(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> Sequence[Any]:
        query = sa.select(table).where(table.c.experiment_id == entry.id, *conditions)
        return connection.execute(query.order_by(*table.primary_key)).mappings().all()

    tally = connection.scalar(sa.select(experiments.c.tally).filter_by(id=entry.id))
    nothing_yet = Tally(arms=tuple(Arm(arm=arm) for arm in entry.experiment.arms))
    job = next(iter(rows(close_jobs)), None)
    looks = rows(tables.looks, tables.looks.c.number > len(known))
    return Record(
        entry=entry,
        tally=Tally.model_validate(tally) if tally else nothing_yet,
        looks=(*known, *(Look(**{**row, "at": times.instant(row.at)}) for row in looks)),
        decision=next((Decision(**row) for row in rows(decisions)), None),
        job=CloseJob(job.position, job.complete, job.entered_before) if job else None,
        findings=Findings.model_validate(job.findings) if job and job.findings else None,
    )
