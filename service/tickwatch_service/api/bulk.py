"""The routes that change many jobs."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from tickwatch import InvalidArgumentError, Scheduler
from tickwatch.jobs.bulk import VERBS, Changeable, Selection
from tickwatch_service.api.endpoints import Endpoints
from tickwatch_service.api.jobs import JobId, Moment, Name

api = Endpoints()

# Few enough that the ids fit the limit on a body when they are sent back.
MOST = 50_000


class _Matching(Struct, forbid_unknown_fields=True, kw_only=True):
    task: Name | None = None
    dry_run: bool = False
    ids: Annotated[list[JobId], Meta(max_length=MOST, description="Only these, as a dry run gave them.")] | None = None
    at: Annotated[Moment, Meta(description="The `at` of that dry run.")] | None = None


class JobsToCancel(_Matching, kw_only=True):
    state: Literal["pending", "running"]


class JobsToRetry(_Matching, kw_only=True):
    state: Literal["failed", "cancelled"]


class BulkChange(Struct, kw_only=True):
    """`ids` are the jobs that matched at the time `at`. `more` says that one request could not take all."""

    changed: int
    ids: list[int]
    at: datetime
    more: bool


@api.add("POST", "/jobs/cancel")
def cancel_jobs(app: Scheduler, body: JobsToCancel) -> BulkChange:
    """Cancel the pending or the running jobs, of one task or of all."""
    return _change(app, body.state, body)


@api.add("POST", "/jobs/retry")
def retry_jobs(app: Scheduler, body: JobsToRetry) -> BulkChange:
    """Run the failed or the cancelled jobs again, of one task or of all."""
    return _change(app, body.state, body)


def _change(app: Scheduler, state: Changeable, body: _Matching) -> BulkChange:
    if body.ids is None and body.at is None:
        selection = app.jobs.select(state, body.task, limit=MOST)
    elif body.ids is None or body.at is None or body.task is not None:
        raise InvalidArgumentError("Give ids and at together, as a dry run returned them, and then no task.", "ids")
    else:
        selection = Selection(state=state, at=body.at, ids=body.ids)
    change = app.jobs.cancel_all if VERBS[state] == "cancel" else app.jobs.retry_all
    changed = 0 if body.dry_run else change(selection)
    return BulkChange(changed=changed, ids=selection.ids, at=selection.at, more=selection.more)
