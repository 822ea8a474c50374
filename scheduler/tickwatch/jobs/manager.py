"""`app.jobs`: find, wait for and change jobs."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import Context
from datetime import datetime
from itertools import takewhile
from typing import Any, Protocol, Unpack, get_args

import msgspec

from tickwatch.clock import Duration, to_instant
from tickwatch.errors import (
    ConflictError,
    InvalidArgumentError,
    JobCancelledError,
    UnknownJobError,
    did_you_mean,
)
from tickwatch.events import TaskDispatched
from tickwatch.jobs.bulk import BulkChanges, Changeable, Changed, Selection, Verb
from tickwatch.jobs.codec import to_json, to_plain_json
from tickwatch.jobs.enqueue import Submitter
from tickwatch.jobs.following import JobFollower
from tickwatch.jobs.grouping import Submitted
from tickwatch.jobs.options import MAX_KEY_LENGTH, JobOptions
from tickwatch.jobs.tree import Tree, TreeRow
from tickwatch.jobs.waiting import Waiting
from tickwatch.jobs.workflows import StepReader
from tickwatch.models import ErrorInfo, Execution, ExecutionError, Job, JobState, Page, Step
from tickwatch.monitoring.explain_jobs import explain_job
from tickwatch.monitoring.explanation import Explanation
from tickwatch.monitoring.queries.jobs import JobQueries
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import NewJob, TaskRow
from tickwatch.runtime.bus import Events
from tickwatch.runtime.checks import check_limit, check_name, is_id

Executions = list[Execution]
Steps = list[Step]
TreeRows = list[TreeRow]


class Tasks(Protocol):
    """What jobs need to know about tasks."""

    def named(self, name: str) -> TaskRow | None: ...

    def new_job(self, name: str, args: Mapping[str, Any], options: JobOptions) -> NewJob: ...


class JobManager:
    def __init__(
        self,
        repository: Callable[[], ScheduleRepository],
        events: Events,
        submitter: Submitter,
        tasks: Tasks,
        queries: JobQueries,
    ) -> None:
        self._queries = queries
        self._repository = repository
        self._events = events
        self._submitter = submitter
        self._tasks = tasks
        self._bulk = BulkChanges(repository, events)

    def submit(
        self, task: str, args: Mapping[str, Any] | None = None, **options: Unpack[JobOptions]
    ) -> tuple[Job, bool]:
        """Enqueue by name. Also says whether the job is new, and not one that has its `key` or `unique` text."""
        return self._submitter.submit(self.prepare(task, args, options), options.get("connection"))

    def prepare(self, task: str, args: Mapping[str, Any] | None, options: JobOptions) -> NewJob:
        """Check a request to enqueue by name, and return the job to store."""
        return self._tasks.new_job(task, {} if args is None else args, options)

    def submit_each(self, requests: Sequence[tuple[NewJob, Context]]) -> list[Submitted]:
        """Store prepared jobs with one commit. Each gets what `submit` would return, or the error it would raise."""
        return self._submitter.submit_each(requests)

    def get(self, id: int | None = None, *, key: str | None = None, connection: Any = None) -> Job:
        """With a `connection`, this also finds a job that its transaction has not yet committed."""
        if (id is None) == (key is None):
            raise InvalidArgumentError("Give either a job's id or its key.", "id")
        jobs = self._repository().jobs
        job_id = id
        if key is not None:
            check_name(key, "key", MAX_KEY_LENGTH)
            job_id = jobs.id_for_key(key) if connection is None else jobs.ids_for_keys([key], connection).get(key)
        job = jobs.get(job_id, connection) if job_id and is_id(job_id) else None
        if job is None:
            what = f"id {id!r}" if key is None else f"key {key!r}"
            raise UnknownJobError(f"No job has the {what}. Finished jobs are kept only as long as history.")
        return job

    def list(
        self,
        state: JobState | None = None,
        task: str | None = None,
        *,
        parent: int | None = None,
        step: int | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> Page[Job]:
        """Return unfinished jobs, newest first, and then finished ones, last finished first.

        With `parent`, return its children, or those of the step with the number `step`: the failed ones first, then
        cancelled, running, pending and completed ones, each in the order in which they were given.
        """
        states = get_args(JobState)
        if state is not None and state not in states:
            hint = did_you_mean(str(state), states) or f" Choose from {', '.join(states)}."
            raise InvalidArgumentError(f"There is no state {state!r}.{hint}", "state")
        task = self._current_name(task)
        limit, after = check_limit(limit), None if after is None else str(after)
        if parent is not None:
            return StepReader(self._repository(), self.get(parent)).children(step, state, task, limit, after)
        if step is not None:
            raise InvalidArgumentError("step picks among the children of a job, so give parent too.", "step")
        return self._repository().jobs.page(state, task, limit, after)

    def steps(self, id: int) -> Steps:
        """Return a job's steps in the order in which they began, and then the messages that it has not received."""
        return StepReader(self._repository(), self.get(id)).steps()

    def tree(self, id: int) -> TreeRows:
        """Return a job's steps with the first children of each, as the console and the CLI show them."""
        return list(Tree(self._repository()).rows(self.get(id)))

    def child_rows(self, children: Sequence[Job]) -> TreeRows:
        """Return the rows that `tree` would have for these children."""
        return list(Tree(self._repository()).child_rows(children))

    def send(self, id: int, name: str, value: Any = None) -> None:
        """Give an unfinished job a message for `flow.receive`. It is kept until the job asks for it."""
        to_plain_json({"value": value}, "message")
        if not self._repository().steps.send(self.get(id).id, check_name(name), to_json(value, "value")):
            raise self._conflict(id, "a pending or running job can be sent a message")

    def explain(self, id: int) -> Explanation:
        """Say what became of a job, or what it waits for. Times are written in UTC."""
        return explain_job(self._repository(), self._queries, self.get(id))

    def executions(self, id: int) -> Executions:
        """Return the attempts that have ended, in order, with their logs."""
        return self._repository().history.attempts(self.get(id).id)

    def log(self, id: int) -> str:
        """Return what the running attempt has printed so far, or else what the last one printed."""
        job, history = self.get(id), self._repository().history
        if job.state == "running":
            return history.live_log(id) or ""
        runs = history.attempts(id)[::-1]
        # The runs of a workflow between its waits belong to one attempt.
        runs[1:] = takewhile(lambda run: run.status == "parked", runs[1:])
        return "".join(run.log or "" for run in reversed(runs))

    def follow(self, id: int, *, all_attempts: bool = False) -> JobFollower:
        """Follow a job's output through its retries, from the running or last attempt, or from the first."""
        return JobFollower(self._repository, lambda: self.get(id), all_attempts)

    def wait(self, id: int, timeout: Duration | None = None) -> Job:
        """Return the job once it is completed, failed or cancelled."""
        with Waiting(timeout) as waiting:
            while not (job := self.get(id)).finished:
                time.sleep(waiting.next_pause(job))
        return job

    def result(self, id: int, timeout: Duration | None = None) -> Any:
        """Wait for the job and return its result. Raises `ExecutionError` if it failed, or `JobCancelledError`."""
        return self._result_of(self.wait(id, timeout))

    async def aresult(self, id: int, timeout: Duration | None = None) -> Any:
        """Like `result`. It holds a thread only while it reads, so any number of them can wait at once."""
        with Waiting(timeout) as waiting:
            while not (job := await asyncio.to_thread(self.get, id)).finished:
                await asyncio.sleep(waiting.next_pause(job))
        return job.result if job.state == "completed" else await asyncio.to_thread(self._result_of, job)

    def cancel(self, id: int) -> Job:
        """Cancel a pending job at once. A running one is stopped by its worker within two seconds."""
        job = self.get(id)
        if job.state != "cancelled" and not self._repository().jobs.cancel(id):
            raise self._conflict(id, "a pending or running job can be cancelled")
        return self.get(id)

    def retry(self, id: int) -> Job:
        """Run a failed or cancelled job again. One that has used all its attempts gets one more."""
        if not self._repository().jobs.retry(self.get(id).id):
            raise self._conflict(id, "a failed or cancelled job can be retried")
        job = self.get(id)
        row = self._tasks.named(job.task)
        self._events.publish(
            [TaskDispatched(row.id if row else None, job.task, row.handler if row else job.task, id, job.queue)]
        )
        return job

    def select(self, state: Changeable, task: str | None = None, *, limit: int | None = None) -> Selection:
        """Fix which jobs `cancel_all` or `retry_all` will change: those in this state now, or the newest `limit`."""
        return self._bulk.select(state, self._current_name(task), limit)

    def cancel_all(self, selection: Selection) -> int:
        """Cancel the selected jobs, and return how many of them are cancelled. A repeated call returns the same."""
        return max((step.changed for step in self.change_in_steps("cancel", selection)), default=0)

    def retry_all(self, selection: Selection) -> int:
        """Retry the selected jobs, and return how many of them have been retried. No call retries one twice."""
        return max((step.changed for step in self.change_in_steps("retry", selection)), default=0)

    def change_in_steps(self, verb: Verb, selection: Selection) -> Iterator[Changed]:
        """Cancel or retry the selected jobs in order of id, and yield the counts so far after each commit."""
        return self._bulk.steps(verb, selection)

    def reschedule(self, id: int, run_at: datetime | None = None, metadata: Mapping[str, Any] | None = None) -> Job:
        """Move a pending job, and merge `metadata` into what it has."""
        instant = None if run_at is None else to_instant(run_at)
        added = None if metadata is None else msgspec.json.decode(to_plain_json(metadata, "metadata"))

        def merge(stored: str | None) -> str | None:
            return stored if added is None else to_json(msgspec.json.decode(stored or "{}") | added, "metadata")

        if not self._repository().jobs.reschedule(self.get(id).id, instant, merge):
            if self.get(id).wait:
                raise ConflictError(f"Job {id} is parked, and only the end of its wait can make it due.")
            raise self._conflict(id, "a pending job can be rescheduled")
        return self.get(id)

    def _current_name(self, task: str | None) -> str | None:
        """Check the name by which jobs are filtered, and follow it if it is an alias."""
        row = None if task is None else self._tasks.named(check_name(task, "task", 200))
        return row.name if row else task

    def _result_of(self, job: Job) -> Any:
        if job.state == "completed":
            return job.result
        if job.state == "cancelled":
            raise JobCancelledError(f"Job {job.id} ({job.task}) was cancelled, so it has no result.")
        attempts = self._repository().history.attempts(job.id)
        status = attempts[-1].status if attempts else "failed"
        raise ExecutionError(job.task, job.id, job.attempts, status, job.error or ErrorInfo(status, ""))

    def _conflict(self, id: int, rule: str) -> ConflictError:
        return ConflictError(f"Job {id} is {self.get(id).state}, and only {rule}.")
