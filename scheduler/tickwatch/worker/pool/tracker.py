"""Follow jobs through their children: what has started, what has ended and how, and what must be stopped."""

import os
import signal
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from tickwatch.child.protocol import JobWait, Output, Progressed, Ready, Result, Stop, Subprocess, TooLate
from tickwatch.events import ChildReplaced
from tickwatch.execution.results import Stopped
from tickwatch.models import Status
from tickwatch.repository.records import Outcome
from tickwatch.runtime.bus import Events
from tickwatch.tasks.runners import describe_exit
from tickwatch.worker.pool.assignment import Assignment
from tickwatch.worker.pool.durations import AHEAD, Durations
from tickwatch.worker.pool.output import Echo, Log
from tickwatch.worker.pool.process import Child
from tickwatch.worker.pool.suspects import Suspects

# A child that is still on its batch after this long was given too much, even if no single job in it is slow.
OVERDUE = 2 * AHEAD

_REASONS: dict[Status | None, str] = {
    "interrupted": "The worker shut down before the job ended.",
    "lost": "The worker no longer held the job's lease.",
}


class Tracker:
    def __init__(
        self,
        events: Events,
        max_growth: int,
        ended: Callable[[list[Outcome], bool], None],
        hand_back: Callable[[list[Assignment]], None],
    ) -> None:
        self._events = events
        self._max_growth = max_growth
        self._ended = ended
        self._hand_back = hand_back
        self.echo = Echo()
        self.suspects = Suspects()

    def give(self, child: Child, jobs: Sequence[Assignment], now: float) -> None:
        child.give(jobs)
        self._begin(jobs if child.is_async else jobs[:1], now)

    def read(self, child: Child, now: float) -> bool:
        """Take in a child's reports. False if it can report no more."""
        reports = child.read()
        results = []
        for report in reports or ():
            if type(report) is Result:
                if (job := child.jobs.get(report.number)) is None:
                    child.loop.abandoned.pop(report.number, None)
                    continue
                if not child.is_async and _was_stopped(job, report):
                    job.stop_report, child.retiring = report, True
                else:
                    results.append((child.jobs.pop(report.number), report))
            elif type(report) is Output:
                self._print(
                    child.jobs.get(report.number) if child.is_async else child.current, report.stream, report.data
                )
            elif type(report) is Subprocess:
                if job := child.jobs.get(report.number):
                    job.subprocesses = (*job.subprocesses[-999:], report.pid)
            elif type(report) is Progressed:
                for job in child.jobs.values():
                    if job.claim.id == report.job_id:
                        job.progress = report.progress
            elif type(report) is TooLate:
                self._hand_back(child.take_back())
            elif type(report) is JobWait:
                (child.job_waits.add if report.begins else child.job_waits.discard)((report.job_id, report.awaited))
            elif type(report) is Ready:
                child.greeted(report, now)
        if results:
            self._conclude(child, results, now)
        return reports is not None

    def read_raw(self, child: Child, stream: int, now: float) -> bool:
        """Take in what was written straight to a descriptor. False if nothing more can be."""
        # A child reports no result while output is unread. So once its reports are in, the current job wrote this.
        self.read(child, now)
        try:
            data = os.read(child.raw[stream], 1 << 17)
        except BlockingIOError:
            return True
        if data:
            alone = not child.is_async or len(child.jobs) == 1
            self._print(child.current if alone else child.marked(), stream, data)
        return bool(data)

    def stop(self, child: Child, job: Assignment, status: Status, now: float) -> list[Assignment]:
        """Stop a job that has started, and return any that were waiting behind it."""
        if job.stop is not None:
            return []
        job.stop, job.stopped_at = status, now
        if child.is_async:
            child.send(Stop(next(number for number, each in child.jobs.items() if each is job)))
            return []
        behind = child.take_back()
        child.end()
        return behind

    def check(self, child: Child, now: float) -> list[Assignment]:
        """Enforce timeouts, and return the jobs that should not wait in this child any longer."""
        behind: list[Assignment] = []
        for job in list(child.jobs.values()) if child.is_async else filter(None, [child.current]):
            delays_others = job.weight < 1 or (not child.is_async and len(child.jobs) > 1)
            if delays_others and now - (job.began or now) > AHEAD + 2 * job.durations.seconds:
                job.weight = 1.0
                job.durations.turned_slow()
                behind += child.take_back()
            if now >= job.deadline:
                behind += self.stop(child, job, "timeout", now)
        if not child.is_async and len(child.jobs) > 1 and now - child.given_at > OVERDUE:
            behind += child.take_back()
        return behind

    def child_ended(self, child: Child, status: int, expired: bool, closing: bool, now: float) -> list[Assignment]:
        """Give outcomes to the jobs of a child that has ended, and return those that had not started."""
        for stream in child.raw:
            self.read_raw(child, stream, now)
        unstarted = [child.jobs.pop(number) for number in child.unstarted()] if child.is_async else child.take_back()
        # A child takes the next job's ticket just before it reports a result, so a second job here has not started.
        while not child.is_async and len(child.jobs) > 1:
            unstarted.insert(0, child.jobs.popitem()[1])
        ours = child.ending or expired or (closing and status == -signal.SIGTERM)
        suspects = [] if ours else _suspects(child)
        # A thread may crash the process while another job's code is on the loop, so only a job that was alone is
        # certainly to blame. But one that has a single attempt gains nothing from the doubt.
        certain = len(suspects) == 1 and (len(child.jobs) == 1 or suspects[0].single_attempt)
        if child.is_async:
            self.suspects.split([job.claim.id for job in suspects])
        outcomes = []
        for job in child.jobs.values():
            if job.stop is not None:
                outcomes.append(job.cut_short(job.stop, now, _REASONS.get(job.stop, "")))
            elif expired and job.limited:
                why = "Its lease could not be renewed, so it was stopped before another worker could start it."
                outcomes.append(job.cut_short("lost", now, why))
            elif certain and job is suspects[0]:
                outcomes.append(job.cut_short("lost", now, f"The job's process {describe_exit(status)}.", status))
            elif ours:
                why = _REASONS["interrupted"] if closing else "Another job brought down the process that it ran in."
                outcomes.append(job.cut_short("interrupted", now, why))
            else:
                why = f"The process that it shared with other jobs {describe_exit(status)}."
                outcomes.append(job.cut_short("interrupted", now, why))
        self._close_logs(child.jobs.values())
        child.jobs.clear()
        if outcomes:
            self._ended(outcomes, True)
        return unstarted

    def abandon(self, child: Child, number: int, now: float) -> None:
        """Store a stopped async job's outcome without its report, if it can do nothing more but unwind."""
        job = child.jobs[number]
        if job.stop is not None and child.loop.abandon(number, child.pid, job.subprocesses, now):
            self._close_logs([child.jobs.pop(number)])
            child.update_guard()
            self._ended([job.cut_short(job.stop, now, _REASONS.get(job.stop, ""))], True)

    def replace(self, child: Child, reason: str) -> None:
        if not child.retiring:
            child.retiring = True
            self._events.publish([ChildReplaced(child.pid, reason)])

    def _conclude(self, child: Child, results: list[tuple[Assignment, Result]], now: float) -> None:
        if self._events.has_subscribers("task.started"):
            self._events.publish([job.started_event(r.started / 1e9) for job, r in results if job.began is None])
        outcomes = []
        taken: dict[Durations, list[float]] = defaultdict(list)
        urgent = False
        for job, result in results:
            if job.stop is not None and result.ended / 1e9 >= job.stopped_at:
                job.stop_report = result
                outcome = job.cut_short(job.stop, now, _REASONS.get(job.stop, ""))
            else:
                outcome = job.reported(result)
            outcomes.append(outcome)
            taken[job.durations].append(outcome.duration)
            # Another job waits for each of these: for its place, for it to prove harmless, or as its parent or child.
            if (job.limited and not job.followed) or job.claim.lost or job.claim.parent_id or outcome.park:
                urgent = True
        for job, _ in results if self.suspects.groups else ():
            self.suspects.clear(job.claim.id)
        for durations, seconds in taken.items():
            durations.observe(sum(seconds), len(seconds))
        self._close_logs([job for job, _ in results if job.log])
        last = results[-1][1]
        if last.memory > child.growth.highest or child.growth.loading:
            child.growth.observe(last.memory, [job.handler.name for job, _ in results], now)
            if (leaked := child.growth.leaked(last.memory)) > self._max_growth:
                why = f"it has grown by {leaked >> 20:,} MB, and max_memory_growth is {self._max_growth >> 20:,}"
                self.replace(child, f"{why}. Its last job was of {results[-1][0].claim.task}.")
        if not child.is_async and (following := child.current):
            self._begin([following], last.ended / 1e9)
        if child.guarded:
            child.update_guard()
        child.idle_since = now
        self._ended(outcomes, urgent and (child.is_async or not child.jobs))

    def _begin(self, jobs: Sequence[Assignment], now: float) -> None:
        if self._events.has_subscribers("task.started"):
            self._events.publish([job.started_event(now) for job in jobs if job.began is None])
        for job in jobs:
            job.begin(now)

    def _print(self, job: Assignment | None, stream: int, data: bytes) -> None:
        if job is not None:
            job.log = job.log or Log()
            data = job.log.add(stream, data)
        if stream and data:
            self.echo.put(stream, data)

    def _close_logs(self, jobs: Iterable[Assignment]) -> None:
        for job in jobs:
            for stream, rest in job.log.unfinished.items() if job.log else ():
                if stream and rest:
                    self.echo.put(stream, rest + b"\n")


def _suspects(child: Child) -> list[Assignment]:
    """Return the jobs that may have ended a child's process."""
    running = child.marked() if child.is_async else child.current
    return [running] if running else list(child.jobs.values())


def _was_stopped(job: Assignment, result: Result) -> bool:
    """Either sign is enough: a handler may swallow `JobStopped`, and someone else may have sent the SIGTERM."""
    return type(result.ending) is Stopped or (job.stop is not None and result.ended / 1e9 >= job.stopped_at)
