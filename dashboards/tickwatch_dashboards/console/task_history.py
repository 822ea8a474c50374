"""A task's jobs and skipped ticks as one list, newest first, a page at a time."""

import heapq
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice

from msgspec import Struct

from tickwatch.clock import to_instant
from tickwatch.models import Job, Page, Skip
from tickwatch_dashboards.console.visit import Visit

PAGE = 20

_NO_MORE_JOBS = "end"


class TaskHistory(Struct, frozen=True):
    """`next` holds the query values of the following page: one position among the jobs, and one among the skips."""

    entries: list[Job | Skip]
    first: bool
    next: dict[str, str | int | None] | None


def read_history(visit: Visit, task: str) -> TaskHistory:
    app, after, until = visit.app, visit.text("after"), visit.number("until")
    first = after is None and until is None
    jobs: Page[Job] = Page() if after == _NO_MORE_JOBS else app.jobs.list(task=task, limit=PAGE, after=after)
    unrecorded = reversed(app.queries.tasks.unrecorded_skips(task, to_instant(visit.now)))
    skips = [skip for skip in unrecorded if until is None or to_instant(skip.first_tick) <= until]
    skips += app.queries.history.skips(task, PAGE + 1, until)
    sources: list[Sequence[Job | Skip]] = [jobs, skips]
    entries = list(islice(heapq.merge(*sources, key=_moment, reverse=True), PAGE))
    if jobs.next is None and len(jobs) + len(skips) <= PAGE:
        return TaskHistory(entries, first, None)
    shown_jobs = sum(isinstance(entry, Job) for entry in entries)
    if shown_jobs == len(jobs):
        after = jobs.next or _NO_MORE_JOBS
    elif shown_jobs:
        after = app.jobs.list(task=task, limit=shown_jobs, after=after).next or _NO_MORE_JOBS
    if shown_skips := PAGE - shown_jobs:
        until = to_instant(skips[shown_skips - 1].first_tick) - 1
    return TaskHistory(entries, first, {"after": after, "until": until})


def _moment(entry: Job | Skip) -> datetime:
    if isinstance(entry, Skip):
        return entry.first_tick
    return entry.tick or entry.run_at if entry.finished else datetime.max.replace(tzinfo=UTC)
