"""Running counts by task, by minute and by both task and hour, kept with each outcome so that no read scans history."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import BigInteger, Double, Executable, Insert, Text, case, func, literal, select

from tickwatch.clock import SECOND
from tickwatch.models import FAILURES
from tickwatch.repository.hours import MINUTE, Hours, TaskHour
from tickwatch.repository.records import Outcome
from tickwatch.store.database import Part
from tickwatch.store.dialects.base import param
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.hours import SqlHours

_COUNTS = ("executions", "successes", "failures")


def _count(outcomes: Sequence[Outcome]) -> dict[str, int]:
    others = [outcome.status for outcome in outcomes if outcome.status != "success"]
    failures = sum(status in FAILURES for status in others)
    return {"executions": len(outcomes), "successes": len(outcomes) - len(others), "failures": failures}


def _values(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    by_task = defaultdict(list)
    for outcome in outcomes:
        by_task[outcome.claim.task].append(outcome)
    # In order of name, so that two workers cannot deadlock.
    rows = [
        {
            "task": task,
            "seconds": sum([outcome.duration for outcome in own]),
            "last_status": max(own, key=lambda outcome: outcome.started_at).status,
            **_count(own),
        }
        for task, own in sorted(by_task.items())
    ]
    lags = [outcome.started_at - outcome.claim.run_at for outcome in outcomes]
    lag, max_lag, counts = max(0, sum(lags)) / SECOND, max(0, max(lags)) / SECOND, _count(outcomes)
    return {"rows": rows, "lag": lag, "max_lag": max_lag, "hours": _hours(by_task), **counts}


def _hours(by_task: Mapping[str, Sequence[Outcome]]) -> list[TaskHour]:
    hours = Hours()
    for task, own in by_task.items():
        ends: defaultdict[tuple[int, str], list[float]] = defaultdict(list)
        for outcome in own:
            ends[outcome.started_at // MINUTE, outcome.status].append(outcome.started_at + outcome.duration * SECOND)
        for (minute, status), alike in ends.items():
            hours.add_runs(task, minute * MINUTE, round(max(alike)), status, len(alike))
    return hours.in_order()


class Tallies(Part):
    def add(self, tx: Tx, outcomes: Sequence[Outcome]) -> None:
        """Call last in a transaction: other workers wait for these rows until it commits."""
        values = _values(outcomes)
        for statement in self._statements:
            tx.rows(statement, **values)

    @cached_property
    def _statements(self) -> list[Executable]:
        return self.dialect.together(self._add_totals(), self._add_activity(), SqlHours(self.db).adding)

    def _add_totals(self) -> Insert:
        old, now = self.t.totals.c, self.db.now
        given = self.dialect.rows(task=Text, seconds=Double, last_status=Text, **dict.fromkeys(_COUNTS, BigInteger)).c
        source = select(
            literal(self.db.app).label("app"),
            *given,
            now.label("last_at"),
            case((given.successes > 0, now)).label("last_success_at"),
        )

        def merge(new: Any) -> dict[str, Any]:
            return {name: old[name] + new[name] for name in (*_COUNTS, "seconds")} | {
                "last_status": new.last_status,
                "last_at": new.last_at,
                "last_success_at": func.coalesce(new.last_success_at, old.last_success_at),
            }

        return self.dialect.upsert(self.t.totals, source, merge)

    def _add_activity(self) -> Insert:
        old, now = self.t.activity.c, self.db.now
        source = select(
            literal(self.db.app).label("app"),
            (now - now % (60 * SECOND)).label("minute"),
            *(param(name).label(name) for name in _COUNTS),
            param("lag", Double).label("lag_seconds"),
            param("max_lag", Double).label("max_lag_seconds"),
        )

        def merge(new: Any) -> dict[str, Any]:
            sums = {name: old[name] + new[name] for name in (*_COUNTS, "lag_seconds")}
            return sums | {"max_lag_seconds": self.dialect.greatest(old.max_lag_seconds, new.max_lag_seconds)}

        return self.dialect.upsert(self.t.activity, source, merge)
