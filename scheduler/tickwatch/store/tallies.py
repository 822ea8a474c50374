"""Running counts by task, by minute and by both task and hour, kept with each outcome so that no read scans history."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import BigInteger, Double, Executable, Insert, Text, case, func, literal, select

from tickwatch.clock import SECOND
from tickwatch.models import FAILURES
from tickwatch.repository.hours import MINUTE, Hours
from tickwatch.repository.records import Outcome
from tickwatch.repository.stretches import whole_attempt
from tickwatch.store.database import Part
from tickwatch.store.dialects.base import param
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.hours import SqlHours

_COUNTS = ("executions", "successes", "failures")


def _values(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    by_task, lags, hours = defaultdict(list), [], Hours()
    for outcome in outcomes:
        whole = outcome
        if outcome.claim.stretches:
            whole = whole_attempt(outcome)
            # A workflow counts in the hour of its first stretch, which must be kept for as long as its last.
            ended_at = outcome.started_at + round(outcome.duration * SECOND)
            hours.add_runs(outcome.claim.task, whole.started_at, ended_at, outcome.status, 0)
        by_task[whole.claim.task].append(whole)
        lags.append(whole.started_at - whole.claim.run_at)
    # In order of name, so that two workers cannot deadlock.
    rows = [_tally(task, own, hours) for task, own in sorted(by_task.items())]
    lag, max_lag = max(0, sum(lags)) / SECOND, max(0, max(lags)) / SECOND
    counts = {name: sum([row[name] for row in rows]) for name in _COUNTS}
    return {"rows": rows, "lag": lag, "max_lag": max_lag, "hours": hours.in_order(), **counts}


def _tally(task: str, outcomes: Sequence[Outcome], hours: Hours) -> dict[str, Any]:
    """Add one task's outcomes to `hours`, and return what they add to its totals."""
    starts, durations = [each.started_at for each in outcomes], [each.duration for each in outcomes]
    others = [each.status for each in outcomes if each.status != "success"]
    last = max(starts)
    if not others and min(starts) // MINUTE == last // MINUTE:
        # The usual batch needs no sorting. Its end is overstated by under a minute, which only delays its pruning.
        hours.add_runs(task, last, last + round(max(durations) * SECOND), "success", len(outcomes))
    else:
        ends = defaultdict(list)
        for each in outcomes:
            ends[each.started_at // MINUTE, each.status].append(each.started_at + each.duration * SECOND)
        for (minute, status), alike in ends.items():
            hours.add_runs(task, minute * MINUTE, round(max(alike)), status, len(alike))
    return {
        "task": task,
        "seconds": sum(durations),
        "last_status": outcomes[starts.index(last)].status if others else "success",
        "executions": len(outcomes),
        "successes": len(outcomes) - len(others),
        "failures": sum(status in FAILURES for status in others),
    }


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
