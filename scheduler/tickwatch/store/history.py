"""Read and prune what has happened: executions, skips and their running counts."""

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Text, and_, case, delete, func, null, select, text, true, tuple_

from tickwatch.clock import SECOND, Instant, optional_datetime, to_datetime
from tickwatch.models import FAILURES, WAITS, Activity, Execution, Job, Skip, Totals
from tickwatch.repository import JobStore
from tickwatch.repository.hours import TaskHour
from tickwatch.repository.stretches import Stretches, read_stretches, worked_in
from tickwatch.store.database import Database, Part, peeking, reading, writing
from tickwatch.store.dialects.base import Query
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.hours import SqlHours
from tickwatch.store.jobs import read_error
from tickwatch.store.live_logs import LiveLogs
from tickwatch.store.twins import twin_name

_SHOWN = "job_id task attempts status started_at run_at duration memory peak_memory worker tick error stretches".split()  # noqa: SIM905
# More names than this are cheaper to filter here than to send.
_MOST_NAMES = 2_000


def _execution(row: Any) -> Execution:
    # A run that ended in a wait stands for itself, and the one that ended the attempt for all of it.
    has_earlier = row.stretches and row.status not in WAITS
    first = read_stretches(row.stretches) if has_earlier else Stretches(row.run_at, row.started_at, 0)
    return Execution(
        job_id=row.job_id,
        task=row.task,
        attempt=row.attempts,
        status=row.status,
        started_at=to_datetime(first.started_at),
        finished_at=to_datetime(row.started_at + row.duration),
        duration=(first.worked + row.duration) / SECOND,
        lag=max(0, first.started_at - first.due_at) / SECOND,
        memory=row.memory,
        peak_memory=row.peak_memory,
        worker=row.worker,
        tick=optional_datetime(row.tick),
        error=read_error(row.error),
        log=row.log,
    )


class SqlHistory(Part):
    def __init__(self, db: Database, jobs: Callable[[], JobStore]) -> None:
        super().__init__(db)
        self._jobs = jobs
        self._hours = SqlHours(db)

    @reading
    def executions(
        self, tx: Tx, task: str | None, limit: int, since: Instant | None = None, until: Instant | None = None
    ) -> list[Execution]:
        h = self.t.history.c
        latest = self._latest(task, limit, *(h[name] for name in _SHOWN), null().label("log"))
        latest = latest if until is None else latest.where(h.finished_at < until)
        found = map(_execution, tx(latest if since is None else latest.where(h.finished_at >= since)).all())
        return sorted(found, key=lambda execution: execution.finished_at, reverse=True)

    @reading
    def attempts(self, tx: Tx, job_id: int) -> list[Execution]:
        h = self.t.history.c
        own = self._executions(*(h[name] for name in _SHOWN), h.log).where(h.job_id == job_id)
        return [_execution(row) for row in tx(own.order_by(h.token))]

    @reading
    def live_log(self, tx: Tx, job_id: int) -> str | None:
        j = self.t.jobs.c
        job = tx(select(j.log).where(j.id == job_id, j.app == self.db.app)).first()
        # A worker of schema version 1 saves the whole log in the job's own row.
        return None if job is None else LiveLogs(self.db).read(tx, [job_id]).get(job_id, job.log)

    @reading
    def samples(self, tx: Tx, task: str, limit: int) -> list[tuple[float, int | None, int | None]]:
        h = self.t.history.c
        rows = tx(
            self._latest(task, limit, h.duration, h.stretches, h.memory, h.peak_memory).where(
                h.status.not_in(sorted(WAITS))
            )
        ).all()
        return [((took + worked_in(earlier)) / SECOND, memory, peak) for took, earlier, memory, peak in rows]

    @peeking
    def failed_executions(self, tx: Tx, since: Instant, until: Instant, limit: int) -> list[Execution]:
        h = self.t.history.c
        latest = self._latest(None, limit, *(h[name] for name in _SHOWN), null().label("log"))
        failed = latest.where(h.finished_at >= since, h.finished_at < until, h.status.in_(sorted(FAILURES)))
        return list(map(_execution, tx(failed).all()))

    @reading
    def hours(self, tx: Tx, tasks: Sequence[str], start: Instant, end: Instant) -> list[TaskHour]:
        return self._hours.read(tx, tasks, start, end)

    @reading
    def starts(self, tx: Tx, tasks: Sequence[str], start: Instant, end: Instant) -> list[tuple[Instant, int, int]]:
        return self._hours.starts(tx, tasks, start, end)

    @reading
    def skips(self, tx: Tx, task: str | None, limit: int, until: Instant | None = None) -> list[Skip]:
        s = self.t.skips.c
        skips = select(s.task, s.reason, s.first_tick, s.last_tick, s["count"], s.job_id).where(s.app == self.db.app)
        if until is not None:
            skips = skips.where(s.first_tick <= until)
        skips = (
            skips.order_by(s.last_tick.desc())
            if task is None
            else skips.where(s.task == task).order_by(s.first_tick.desc())
        )
        return [
            Skip(task=name, reason=why, first_tick=to_datetime(first), last_tick=to_datetime(last), count=n, job_id=job)
            for name, why, first, last, n, job in tx(skips.limit(limit))
        ]

    @reading
    def failed_jobs(self, tx: Tx, since: Instant) -> list[tuple[str, str, Instant, int]]:
        h = self.t.history.c
        j, parent = self.t.jobs.c, self.t.history.alias("parent").c
        tasks = (select(j.task).where(j.id == h.parent_id), select(parent.task).where(parent.job_id == h.parent_id))
        above = func.coalesce(*(each.correlate(self.t.history).limit(1).scalar_subquery() for each in tasks))
        jobs = select(
            h.task, h.handler, h.finished_at, h.job_id, case((h.parent_id.is_not(None), above)).label("above")
        )
        # A planner uses the partial index only if its condition is written out.
        failed = (text("job_state <> 'completed'"), h.job_state == "failed")
        f = jobs.where(h.app == self.db.app, *failed, h.finished_at >= since).subquery().c
        # The children of different workflows get a row each, even if their task is the same.
        latest = select(f.task, f.handler, func.max(f.finished_at), func.max(f.job_id))
        return [tuple(row) for row in tx(latest.group_by(f.task, f.handler, f.above))]

    @reading
    def missed_ticks(self, tx: Tx, after: int) -> tuple[int, list[tuple[str, str, Instant, int]]]:
        s, t = self.t.skips.c, self.t.tasks.c
        mark = tx(select(func.max(s.id))).scalar() or 0
        if mark <= after:
            return mark, []
        # Concatenating hides the index on `app`, so the planner reads only the new ids and not all of the app's skips.
        own = s.app.concat("") == self.db.app
        missed = (
            select(s.task, t.handler, func.max(s.last_tick), func.sum(s["count"]))
            .join_from(self.t.skips, self.t.tasks, (t.app == self.db.app) & (t.name == s.task))
            .where(s.id > after, s.id <= mark, own, s.reason == "missed")
        )
        rows = tx(missed.group_by(s.task, t.handler))
        return mark, [(task, handler, tick, int(count)) for task, handler, tick, count in rows]

    @reading
    def made_up(
        self, tx: Tx, tasks: Sequence[str], starts: Sequence[Instant], length: int
    ) -> list[tuple[str, Instant, int]]:
        h, last = self.t.history.c, self.t.history.alias("last").c
        names, spans = self.dialect.rows("names", name=Text), self.dialect.rows(since=BigInteger)
        own = select(last.job_id).where(last.app == self.db.app, last.task == names.c.name)
        within = own.where(last.tick >= spans.c.since, last.tick < spans.c.since + length)
        newest = select(within.order_by(last.tick.desc(), last.job_id.desc()).limit(1).scalar_subquery())
        given = {"names": [{"name": name} for name in tasks], "rows": [{"since": at} for at in starts]}
        ids = [job_id for (job_id,) in tx(newest.select_from(names.join(spans, true())), **given) if job_id]
        done = select(h.task, h.tick, h.job_id).where(h.backfill.is_not(None), h.status == "success")
        return [tuple(row) for row in tx(done.where(self.dialect.among(h.job_id)), ids=ids)] if ids else []

    def job_for_tick(self, task: str, until: Instant) -> Job | None:
        job_id = self._id_for_tick(task, until)
        return None if job_id is None else self._jobs().get(job_id)

    @reading
    def _id_for_tick(self, tx: Tx, task: str, until: Instant) -> int | None:
        found: list[Any] = []
        for columns, job_id in ((self.t.jobs.c, self.t.jobs.c.id), (self.t.history.c, self.t.history.c.job_id)):
            ticks = select(columns.tick, job_id).where(columns.app == self.db.app, columns.task == task)
            found += tx(
                ticks.where(columns.tick.is_not(None), columns.tick <= until)
                .order_by(columns.tick.desc(), job_id.desc())
                .limit(1)
            ).all()
        return max(found)[1] if found else None

    @reading
    def totals(self, tx: Tx, tasks: Sequence[str] | None = None) -> dict[str, Totals]:
        totals = select(self.t.totals).where(self.t.totals.c.app == self.db.app)
        if tasks is None or len(tasks) > _MOST_NAMES:
            wanted = None if tasks is None else set(tasks)
            rows = [row for row in tx(totals).all() if wanted is None or row.task in wanted]
        else:
            rows = list(tx(totals.where(self.dialect.among_names(self.t.totals.c.task)), names=list(tasks)))
        return {
            task: Totals(
                task=task,
                executions=executions,
                successes=successes,
                failures=failures,
                total_duration=seconds,
                expired=expired or 0,
                # A task whose jobs have only ever expired has a row without an execution.
                last_status=status if executions else None,
                last_execution=to_datetime(last_at) if executions else None,
                last_success=optional_datetime(last_success_at),
            )
            for task, _, executions, successes, failures, seconds, status, last_at, last_success_at, expired in rows
        }

    @reading
    def count_failing(self, tx: Tx) -> int:
        t, totals = self.t.tasks.c, self.t.totals.c
        failing = select(totals.task).where(totals.app == self.db.app, totals.last_status.in_(sorted(FAILURES)))
        current = select(func.count()).where(t.app == self.db.app, t.retired_at.is_(None), t.error.is_(None))
        return int(tx(current.where(t.name.in_(failing))).scalar_one())

    @peeking
    def activity(self, tx: Tx, since: Instant) -> list[Activity]:
        a = self.t.activity.c
        return [
            Activity(
                minute=to_datetime(row.minute),
                executions=row.executions,
                successes=row.successes,
                failures=row.failures,
                average_lag=row.lag_seconds / row.executions,
                max_lag=row.max_lag_seconds,
            )
            for row in tx(select(*a).where(a.app == self.db.app, a.minute > since - 60 * SECOND).order_by(a.minute))
        ]

    @reading
    def count_older(self, tx: Tx, seconds: float) -> int:
        s = self.t.skips.c
        old = (self._prunable(seconds), self._older(s.app, s.last_tick, seconds))
        return sum(tx(select(func.count()).where(condition)).scalar_one() for condition in old)

    @writing
    def prune(self, tx: Tx, seconds: float, limit: int) -> int:
        t, h, s = self.t, self.t.history.c, self.t.skips.c
        old = self._prunable(seconds)
        oldest = (
            select(h.job_id, h.token, h.key, h.job_state, h.task, h.unique_text)
            .where(old)
            .order_by(h.finished_at)
            .limit(limit)
        )
        rows = tx(oldest.with_for_update(skip_locked=True)).all()
        if rows:
            exact = tuple_(h.job_id, h.token).in_([(row.job_id, row.token) for row in rows])
            tx(delete(t.history).where(self.dialect.among(h.job_id), exact), ids=[row.job_id for row in rows])
        if ended := [row.job_id for row in rows if row.job_state]:
            tx(delete(t.steps).where(self.dialect.among(t.steps.c.job_id)), ids=ended)
        if keys := [row.key for row in rows if row.key is not None and row.job_state]:
            tx(delete(t.keys).where(t.keys.c.app == self.db.app, self.dialect.among_names(t.keys.c.key)), names=keys)
        if twins := {
            row.job_id: twin_name(row.task, row.unique_text) for row in rows if row.unique_text and row.job_state
        }:
            k = t.keys.c
            unused = delete(t.keys).where(
                k.app == self.db.app, self.dialect.among_names(k.key), self.dialect.among(k.job_id)
            )
            tx(unused, names=list(twins.values()), ids=list(twins))
        skips = select(s.id).where(self._older(s.app, s.last_tick, seconds)).order_by(s.last_tick).limit(limit)
        if ids := tx(skips.with_for_update(skip_locked=True)).scalars().all():
            tx(delete(t.skips).where(self.dialect.among(s.id)), ids=ids)
        # Each execution and each skip may have been the last of its hour.
        self._hours.prune(tx, self.db.time(tx) - round(seconds * SECOND), 2 * limit)
        tx(delete(t.activity).where(self._older(t.activity.c.app, t.activity.c.minute, seconds + 60)))
        tx(delete(t.workers).where(self._older(t.workers.c.app, t.workers.c.seen_at, 86400)))
        return len(rows) + len(ids)

    def _prunable(self, seconds: float) -> ColumnElement[bool]:
        """Match old rows of history, but not those of a child whose parent is unfinished or could be retried."""
        h, j, parent = self.t.history.c, self.t.jobs.c, self.t.history.alias("parent").c
        unfinished = select(j.id).where(j.id == h.parent_id)
        # Concatenating hides the index of unsuccessful jobs, so that the parent is found by its id.
        retriable = select(parent.job_id).where(
            parent.job_id == h.parent_id, parent.job_state.concat("") != "completed"
        )
        # Unlike EXISTS, a scalar subquery is never planned as a pass over the whole table.
        unneeded = [
            each.correlate(self.t.history).limit(1).scalar_subquery().is_(None) for each in (unfinished, retriable)
        ]
        return self._older(h.app, h.finished_at, seconds) & (h.parent_id.is_(None) | and_(*unneeded))

    def _older(self, app: ColumnElement[str], time: ColumnElement[int], seconds: float) -> ColumnElement[bool]:
        return (app == self.db.app) & (time < self.db.now - round(seconds * SECOND))

    def _executions(self, *columns: Any) -> Query:
        h = self.t.history.c
        return select(*columns).where(h.app == self.db.app, h.status.is_not(None))

    def _latest(self, task: str | None, limit: int, *columns: Any) -> Query:
        h = self.t.history.c
        latest = (
            self._executions(*columns)
            .where(h.status != "parked")
            .order_by(h.finished_at.desc(), h.started_at.desc())
            .limit(limit)
        )
        return latest if task is None else latest.where(h.task == task)
