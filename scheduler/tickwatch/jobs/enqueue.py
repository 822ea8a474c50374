"""The one path by which jobs are accepted: check, store, announce."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from contextvars import Context
from datetime import datetime
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

import msgspec
from msgspec.structs import replace

from tickwatch.clock import SECOND, Duration, to_datetime, to_instant, to_seconds
from tickwatch.errors import DuplicateJobError, InvalidArgumentError, StorageError, did_you_mean
from tickwatch.events import TaskDispatched
from tickwatch.jobs.codec import to_plain_json
from tickwatch.models import MAX_PRIORITY, Job
from tickwatch.repository.records import NewJob, Receipt
from tickwatch.runtime.checks import check_name

if TYPE_CHECKING:
    from tickwatch.scheduler import Scheduler

T = TypeVar("T")
Submitted = tuple[Job, bool] | Exception

MAX_KEY_LENGTH = 255
# When to look whether the caller's commit went through, in seconds since the last look.
_COMMIT_CHECKS = (0.02, 0.1, 0.5, 2.0)


class JobOptions(TypedDict, total=False):
    """The keyword arguments of `using`."""

    run_at: datetime | None
    delay: Duration | None
    key: str | None
    priority: int | None
    queue: str | None
    metadata: Mapping[str, Any] | None
    connection: Any


def with_options(job: NewJob, options: JobOptions) -> NewJob:
    """Check the options of `using` and apply all but the connection."""
    changes: dict[str, Any] = {}
    for name in options.keys() - JobOptions.__optional_keys__:
        raise InvalidArgumentError(
            f"There is no job option {name!r}.{did_you_mean(name, JobOptions.__optional_keys__)}", name
        )
    if (run_at := options.get("run_at")) is not None:
        changes["run_at"] = to_instant(run_at)
    if (delay := options.get("delay")) is not None:
        if run_at is not None:
            raise InvalidArgumentError("Give either run_at or delay, not both.", "delay")
        changes["delay"] = round(to_seconds(delay, "delay") * SECOND)
    if (key := options.get("key")) is not None:
        changes["key"] = check_name(key, "key", MAX_KEY_LENGTH)
    if (queue := options.get("queue")) is not None:
        changes["queue"] = check_name(queue, "queue")
    if (priority := options.get("priority")) is not None:
        if type(priority) is not int or abs(priority) > MAX_PRIORITY:
            raise InvalidArgumentError(f"priority must be a whole number within ±{MAX_PRIORITY:,}.", "priority")
        changes["priority"] = priority
    if (metadata := options.get("metadata")) is not None:
        changes["metadata"] = to_plain_json(metadata, "metadata")
    return replace(job, **changes)


def submit(app: "Scheduler", job: NewJob, connection: Any = None) -> tuple[Job, bool]:
    """Store a job. Returns it and True, or the job that already has its key and False."""
    while True:
        with app.around_enqueue(job) if app.around_enqueue else nullcontext() as trace:
            job = replace(job, trace=trace) if trace else job
            receipt = app.repository.intake.add(job, connection)
        if receipt.created:
            _announce_when_stored(app, job, receipt, connection)
            return _as_jobs(job, [job.args], receipt)[0], True
        if answer := _holder(app, job, receipt, connection):
            return answer


def submit_each(app: "Scheduler", requests: Sequence[tuple[NewJob, Context]]) -> list[Submitted]:
    """Store unrelated jobs with one commit. Each gets what `submit` would return, or the error that it would raise.

    A job's context is the one in which its enqueue is traced.
    """
    if not requests:
        return []
    with ExitStack() as spans:
        jobs = [_traced(app, job, context, spans) for job, context in requests]
        receipts = app.repository.intake.add_each(jobs)
    stored = list(zip(jobs, receipts, strict=True))
    _announce(app, *((job, receipt) for job, receipt in stored if isinstance(receipt, Receipt) and receipt.created))
    answers: list[Submitted] = []
    for job, receipt in stored:
        try:
            if isinstance(receipt, Exception):
                answers.append(receipt)
            elif receipt.created:
                answers.append((_as_jobs(job, [job.args], receipt)[0], True))
            else:
                answers.append(_holder(app, job, receipt, None) or submit(app, job))
        except Exception as error:
            answers.append(error)
    return answers


def submit_many(app: "Scheduler", job: NewJob, args: Iterable[str], connection: Any = None) -> list[Job]:
    if job.key is not None:
        raise InvalidArgumentError("A key names one job, so it cannot be used with enqueue_many.", "key")
    encoded = list(args)
    if not encoded:
        return []
    expected, jobs = None, []

    def prepare(receipt: Receipt) -> None:
        nonlocal expected, jobs
        if receipt != expected:
            expected, jobs = receipt, _as_jobs(job, encoded, receipt)

    with app.around_enqueue(job) if app.around_enqueue else nullcontext() as trace:
        job = replace(job, trace=trace)
        receipt = app.repository.intake.add_many(job, encoded, connection, prepare)
    _announce_when_stored(app, job, receipt, connection)
    prepare(receipt)
    return jobs


async def without_blocking(work: Callable[[Any], T], connection: Any) -> T:
    """Call `work` with the blocking form of a connection, or with None, while the event loop goes on."""
    import asyncio

    if hasattr(connection, "run_sync"):
        result: T = await connection.run_sync(work)
        return result
    # A blocking connection belongs to its thread.
    return await asyncio.to_thread(work, None) if connection is None else work(connection)


def _traced(app: "Scheduler", job: NewJob, context: Context, spans: ExitStack) -> NewJob:
    if app.around_enqueue is None:
        return job
    # Each span is opened and closed in a context of its own, or it would become the parent of the next.
    run = context.run
    span = run(app.around_enqueue, job)
    trace = run(span.__enter__)
    spans.push(lambda *error: run(span.__exit__, *error))
    return replace(job, trace=trace) if trace else job


def _holder(app: "Scheduler", job: NewJob, receipt: Receipt, connection: Any) -> tuple[Job, bool] | None:
    """Answer with the job that has the key, or with None if it was pruned just now and the key is free."""
    existing = app.repository.jobs.get(receipt.ids[0], connection) or app.repository.jobs.get(receipt.ids[0])
    if existing is None:
        return None
    if existing.task != job.task or not _same_arguments(app, job, _canonical(existing.args)):
        raise DuplicateJobError(
            f"The key {job.key!r} belongs to job {existing.id}, which has another task or other arguments."
        )
    return existing, False


def _same_arguments(app: "Scheduler", job: NewJob, stored: bytes) -> bool:
    if stored == _canonical(msgspec.json.decode(job.args)):
        return True
    # Each process writes a set in an order of its own.
    with suppress(KeyError, InvalidArgumentError):
        codec = app.registry.handlers[job.handler].codec
        return codec.decode(stored.decode()) == codec.decode(job.args)
    return False


def _canonical(args: object) -> bytes:
    return msgspec.json.encode(args, order="sorted")


def _announce_when_stored(app: "Scheduler", job: NewJob, receipt: Receipt, connection: Any) -> None:
    if app.events.task_dispatched.receivers:
        if connection is None:
            _announce(app, (job, receipt))
        else:
            confirm = threading.Thread(target=_announce_when_visible, args=(app, job, receipt), daemon=True)
            app.repository.intake.after_commit(connection, confirm.start)


def _as_jobs(job: NewJob, args: list[str], receipt: Receipt) -> list[Job]:
    run_at, enqueued_at, decode = to_datetime(receipt.run_at), to_datetime(receipt.enqueued_at), msgspec.json.decode
    # Columns in the order of Job's fields: this loop runs in C, which matters for a large batch.
    shared = ("pending", run_at, enqueued_at, job.queue, job.priority, job.key)
    make = partial(Job, trace=job.trace) if job.trace else Job
    metadata = map(decode, repeat(job.metadata or "{}"))
    return list(map(make, receipt.ids, repeat(job.task), map(decode, args), *map(repeat, shared), metadata))


def _announce(app: "Scheduler", *stored: tuple[NewJob, Receipt]) -> None:
    app.events.publish(
        [
            TaskDispatched(receipt.task_id, job.task, job.handler, each, job.queue)
            for job, receipt in stored
            for each in receipt.ids
        ]
    )


def _announce_when_visible(app: "Scheduler", job: NewJob, receipt: Receipt) -> None:
    """The commit may yet fail, or the job may have been rolled back before it, so only the database can tell."""
    for pause in _COMMIT_CHECKS:
        time.sleep(pause)
        with suppress(StorageError):
            found = app.repository.jobs.get(receipt.ids[0])
            # SQLite hands out the id of a job that was rolled back again.
            if found and found.enqueued_at == to_datetime(receipt.enqueued_at):
                _announce(app, (job, receipt))
                return
