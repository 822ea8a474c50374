"""One pass over the store and this process's view of health, which fires and resolves alerts in the journal."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from tickwatch.clock import SECOND, to_datetime
from tickwatch.scheduler import Scheduler
from tickwatch.scheduling.clock_steps import SMALL_STEP
from tickwatch_health.alerts import findings
from tickwatch_health.alerts.alert import Alert, Kind, Severity
from tickwatch_health.alerts.clock_jumps import ClockJumps
from tickwatch_health.alerts.findings import Finding
from tickwatch_health.alerts.journal import JOURNAL, KEPT_FOR, QUIET_PERIOD, Journal, Quota
from tickwatch_health.alerts.overruns import RunTimer

# Each pass reads this far back into the last, because a row is stamped some time before its commit makes it visible.
OVERLAP = 5 * SECOND
# How far back the very first pass looks.
FIRST_LOOK = 3600 * SECOND
# When passes change nothing, the journal is still saved this often, to record how far history has been read.
SAVE_EVERY = 60 * SECOND
# Processes can disagree on health. The worst grade stands until none has reported it for this long.
HEALTH_HOLD = 15 * SECOND
# More tasks than this that miss ticks at once share an alert.
MISSED_APART = 3


class Unhealthy(NamedTuple):
    severity: Severity
    summary: str


Condition = Unhealthy | Literal["healthy", "unknown"]


class Evaluation:
    def __init__(self, app: Scheduler, run_timer: RunTimer | None = None, jumps: ClockJumps | None = None) -> None:
        self._jumps = jumps
        self._run_timer = run_timer or RunTimer()
        self._name = app.name
        self._queries = app.queries
        self._notes = app.notes
        self._journal, self._revision = self._notes.read(JOURNAL, Journal)
        self._now = self._queries.now()
        self._first_number = self._journal.number

    @property
    def has_news(self) -> bool:
        return self._journal.number > self._first_number

    def run(self, condition: Condition) -> bool:
        """Return false if another process wrote the journal first, so that this pass counts for nothing."""
        journal, now = self._journal, self._now
        before = msgspec.json.encode(journal)
        # While the clock stands behind the records, their times cannot be compared with it.
        tasks_can_be_judged = self._queries.clock_setback() is None
        if tasks_can_be_judged:
            self._judge_tasks()
        self._judge_health(condition)
        read_until = now if tasks_can_be_judged else journal.read_until
        if msgspec.json.encode(journal) == before and 0 <= read_until - journal.read_until < SAVE_EVERY:
            return True
        journal.read_until = read_until
        return self._notes.write(JOURNAL, journal, self._revision)

    def _judge_tasks(self) -> None:
        journal, queries, now = self._journal, self._queries, self._now
        since = journal.read_until - OVERLAP if journal.read_until else now - FIRST_LOOK
        if journal.read_until > now:
            # The clock has stepped back, so new rows are stamped earlier than the last pass.
            since = now - SMALL_STEP
        if journal.read_until > now + SMALL_STEP:
            journal.rewind(now)
        earlier = set(journal.firing)
        self._fire("failure", "critical", findings.failures(queries, since))
        self._fire("missed", "warning", self._missed_ticks())
        self._fire("duration", "warning", findings.unusual_runs(queries, since))
        self._fire("duration", "warning", self._run_timer.overruns(queries, now))
        self._resolve(earlier)

    def _missed_ticks(self) -> list[Finding]:
        """Return the misses that are new, and move the journal's marks past them."""
        journal, now = self._journal, self._now
        in_doubt = self._jumps is not None and self._jumps.jumped_lately(now)
        mark, missed = findings.missed_ticks(self._queries, journal.skips_mark)
        if not journal.read_until:
            journal.skips_mark = journal.next_skips_mark = mark
            return [each for each in missed if now - each.seen < KEPT_FOR]
        if in_doubt or any(each.seen > now for each in missed):
            # If the clock is put right these skips are deleted, and otherwise a later pass reads them again.
            return []
        # A skip can be committed after one with a higher id, so each range of ids is read by two passes.
        journal.skips_mark, journal.next_skips_mark = min(mark, journal.next_skips_mark), mark
        return missed

    def _fire(self, kind: Kind, severity: Severity, found: Iterable[Finding]) -> None:
        quota = Quota(self._journal, kind, self._now)
        covered = defaultdict(list)
        news = [each for each in found if quota.is_news(each.task, each.handler, each.seen)]
        # Ticks that are missed together have one cause, which is that no scheduler was up.
        together = kind == "missed" and (len(news) > MISSED_APART or quota.is_flooded)
        # Tasks that code declares come first, so that a flood of stored ones cannot take their places.
        for finding in sorted(news, key=lambda each: (each.task != each.handler, each.seen)):
            covered[(None, None) if together else quota.cover(finding.task, finding.handler)].append(finding)
        for (task, handler), group in covered.items():
            last = max(group, key=lambda each: each.seen)
            alert = replace(self._alert(kind, severity, ""), task=task, handler=handler, job_id=last.job_id)
            if entry := self._journal.firing.get(alert.id):
                self._journal.see(entry, last.seen)
            elif quota.is_news(task, handler, last.seen):
                # A child that failed says more than the parents that failed because of it.
                cause = min(
                    (each for each in group if each.job_id == last.job_id),
                    key=lambda each: (each.child_id is None, each.seen),
                )
                summary = findings.describe(self._queries, kind, cause if cause.child_id else last)
                if task is None:
                    summary = f"This alert stands for many tasks, {len(group):,} so far. The latest: {summary}"
                self._journal.record(replace(alert, summary=summary), last.seen, self._now)

    def _resolve(self, ids: set[str]) -> None:
        entries = [entry for key, entry in self._journal.firing.items() if key in ids and entry.alert.kind != "health"]
        names = [entry.alert.task for entry in entries if entry.alert.task]
        totals = self._queries.history.totals(names)
        for entry in entries:
            task, quiet = entry.alert.task, self._now - max(entry.seen, entry.at) >= QUIET_PERIOD
            if (task is None or entry.relapse) and not quiet:
                continue
            if task is None or findings.is_over(self._queries, entry, totals[task], self._now):
                self._journal.resolve(entry, self._now)

    def _judge_health(self, condition: Condition) -> None:
        entry = next((entry for entry in self._journal.firing.values() if entry.alert.kind == "health"), None)
        unseen = self._now - entry.seen if entry else 0
        if not isinstance(condition, Unhealthy):
            if entry and condition == "healthy" and unseen >= (QUIET_PERIOD if entry.relapse else HEALTH_HOLD):
                self._journal.resolve(entry, self._now)
        elif entry and entry.alert.severity == condition.severity:
            self._journal.see(entry, self._now)
        elif entry is None or condition.severity == "critical" or unseen >= QUIET_PERIOD:
            self._journal.record(self._alert("health", *condition), self._now, self._now)

    def _alert(self, kind: Kind, severity: Severity, summary: str) -> Alert:
        return Alert(app=self._name, kind=kind, severity=severity, summary=summary, since=to_datetime(self._now))
