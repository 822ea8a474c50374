"""The one path by which jobs are accepted: store, then announce."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from contextvars import Context, copy_context
from functools import partial
from itertools import repeat
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from tickwatch.clock import to_datetime
from tickwatch.errors import DuplicateJobError, InvalidArgumentError, KeyHeldError, StorageError
from tickwatch.jobs.announcer import Announcer
from tickwatch.jobs.codec import Codec
from tickwatch.jobs.digits import decode_arguments, have_same_values, text_of
from tickwatch.jobs.grouping import Groups, Request, Submitted
from tickwatch.jobs.postponed import must_wait, postponed
from tickwatch.jobs.requests import Answer, Channel, Enqueue
from tickwatch.models import Job
from tickwatch.repository import ScheduleRepository, fast_paths
from tickwatch.repository.records import NewJob, Receipt
from tickwatch.runtime.bus import Events
from tickwatch.runtime.hooks import Hooks

T = TypeVar("T")

_NO_HOOKS = nullcontext()


class Submitter:
    """`codec_of` gives the codec of a handler, if this program has that handler."""

    def __init__(
        self,
        app_name: Callable[[], str],
        repository: Callable[[], ScheduleRepository],
        events: Events,
        hooks: Hooks,
        codec_of: Callable[[str], Codec | None],
    ) -> None:
        self.app_name = app_name
        self._repository = repository
        self._hooks = hooks
        self._codec_of = codec_of
        self._announce = Announcer(repository, events).announce
        # Set in a worker's child, whose new jobs then share the worker's commits.
        self.channel: Channel | None = None
        self._groups = Groups(self.submit_each, asyncio.to_thread)
        # How many calls of `aprepare_and_submit` are under way on each event loop.
        self._calls: Counter[asyncio.AbstractEventLoop] = Counter()

    def submit(self, job: NewJob, connection: Any = None) -> tuple[Job, bool]:
        """Store a job. Returns it and True, or False with the job that has its key or is its waiting twin."""
        if must_wait(connection := self._or_current(connection)):
            return postponed(connection, [job], lambda: [self.submit(job)[0]])[0], True
        with ExitStack() if self._hooks.around_enqueue else _NO_HOOKS as hooks:
            job = job if hooks is None else self._enter_hooks(job, hooks)
            channel = self._channel_for(job, connection)
            receipt = channel and _receipt_in(channel.ask(Enqueue(job)))
            receipt = receipt or self._repository().intake.add(job, connection)
        return self._accepted(job, receipt, connection)

    async def asubmit(self, job: NewJob, connection: Any) -> Job:
        """Like `submit`. A handler's call needs no thread, since it waits only for its worker."""
        if self._hooks.transactions.follows_coroutines or not (channel := self._channel_for(job, connection)):
            return await self.aprepare_and_submit(lambda: job, connection)
        with ExitStack() as hooks:
            job = self._enter_hooks(job, hooks)
            receipt = _receipt_in(await channel.aask(Enqueue(job)))
            receipt = receipt or await asyncio.to_thread(lambda: self._repository().intake.add(job, None))
        return self._accepted(job, receipt, None)[0]

    async def aprepare_and_submit(self, prepare: Callable[[], NewJob], connection: Any) -> Job:
        """`prepare` is called off the loop. A call that finds others under way on its loop shares their commit."""

        def alone(given: Any) -> Job:
            return self.submit(prepare(), given)[0]

        if connection is not None or self.channel or self._hooks.transactions.follows_coroutines:
            return await self.without_blocking(alone, connection)
        loop = asyncio.get_running_loop()
        self._calls[loop] += 1
        try:
            if self._calls[loop] > 1:
                # A job whose key an open transaction holds goes on to wait for that alone.
                with suppress(KeyHeldError):
                    return (await self._groups.submit(Request(prepare, copy_context())))[0]
            return await asyncio.to_thread(alone, None)
        finally:
            self._calls[loop] -= 1
            if not self._calls[loop]:
                del self._calls[loop]

    def submit_each(self, requests: Sequence[tuple[NewJob, Context]]) -> list[Submitted]:
        """Store unrelated jobs with one commit. Each gets what `submit` would return, or the error that it would raise.

        Each job's hooks run in the context given with it, or its span would become the parent of the next job's.
        """
        answers: dict[int, Submitted] = {}
        jobs: dict[int, NewJob] = {}
        with ExitStack() as all_hooks:
            for at, (job, context) in enumerate(requests):
                try:
                    jobs[at] = self._enter_hooks_in(context, job, all_hooks) if self._hooks.around_enqueue else job
                except Exception as error:
                    answers[at] = error
            receipts = fast_paths.add_each(self._repository().intake, list(jobs.values())) if jobs else []
        for (at, job), receipt in zip(jobs.items(), receipts, strict=True):
            try:
                run = requests[at][1].run
                answers[at] = receipt if isinstance(receipt, Exception) else run(self._accepted, job, receipt, None)
            except Exception as error:
                answers[at] = error
        return [answers[at] for at in range(len(requests))]

    def submit_many(self, job: NewJob, args: Iterable[str], connection: Any = None) -> list[Job]:
        encoded = list(args)
        if not encoded:
            return []
        if must_wait(connection := self._or_current(connection)):
            each = [replace(job, args=text) for text in encoded]
            return postponed(connection, each, lambda: self.submit_many(job, encoded))
        expected, jobs = None, []

        def prepare(receipt: Receipt) -> None:
            nonlocal expected, jobs
            if receipt != expected:
                expected, jobs = receipt, _as_jobs(job, encoded, receipt)

        with ExitStack() as hooks:
            job = self._enter_hooks(job, hooks)
            receipt = self._repository().intake.add_many(job, encoded, connection, prepare)
        self._announce([(job, receipt)], connection)
        prepare(receipt)
        return jobs

    def submit_all(self, jobs: Sequence[NewJob], connection: Any = None) -> list[Job]:
        """Like `submit` for each of these jobs of one task: all of them, or none if a key belongs to another job."""
        if not jobs:
            return []
        if must_wait(connection := self._or_current(connection)):
            return postponed(connection, jobs, lambda: self.submit_all(jobs))
        self._check_keys(jobs, connection)
        repository = self._repository()
        with ExitStack() as hooks:
            if trace := self._enter_hooks(jobs[0], hooks).trace:
                jobs = [replace(job, trace=trace) for job in jobs]
            stored = list(zip(jobs, repository.intake.add_all(jobs, connection), strict=True))
        self._announce([(job, receipt) for job, receipt in stored if receipt.created], connection)
        earlier = list({receipt.ids[0] for _, receipt in stored if not receipt.created})
        found = repository.jobs.get_many(earlier, connection) if earlier else {}
        return [
            found[receipt.ids[0]] if receipt.ids[0] in found else self._answer(job, receipt, connection)[0]
            for job, receipt in stored
        ]

    async def without_blocking(self, work: Callable[[Any], T], connection: Any) -> T:
        """Call `work` with the blocking form of a connection, or with None, while the event loop goes on."""
        if hasattr(connection, "run_sync"):
            result: T = await connection.run_sync(work)
            return result
        # A blocking connection belongs to its thread.
        return await self._hooks.transactions.in_thread(partial(work, None)) if connection is None else work(connection)

    def _or_current(self, connection: Any) -> Any:
        return self._hooks.transactions.current() if connection is None else connection

    def _check_keys(self, jobs: Sequence[NewJob], connection: Any) -> None:
        first: dict[str, NewJob] = {}
        for job in jobs:
            other = job if job.key is None else first.setdefault(job.key, job)
            if other is not job and not self._same_arguments(job, other.args):
                raise DuplicateJobError(f"The key {job.key!r} is given twice, with different arguments.")
        if first:
            store = self._repository().jobs
            for holder in store.get_many(
                list(store.ids_for_keys(list(first), connection).values()), connection
            ).values():
                self._check_same(first[holder.key or ""], holder)

    def _check_same(self, job: NewJob, holder: Job) -> None:
        # A later request may have replaced the arguments of a debounced job.
        same_arguments = job.debounce or self._same_arguments(job, text_of(holder.args))
        if not (self._same_task(holder.task, job.task) and same_arguments):
            raise DuplicateJobError(
                f"The key {job.key!r} belongs to job {holder.id}, which has another task or other arguments."
            )

    def traced(self, job: NewJob) -> NewJob:
        """Pass a child through the hooks. It is stored later, together with its parent's outcome."""
        if not self._hooks.around_enqueue:
            return job
        with ExitStack() as hooks:
            return self._enter_hooks(job, hooks)

    def _channel_for(self, job: NewJob, connection: Any) -> Channel | None:
        # A key may be held by an open transaction, and only its own job should wait for that.
        return self.channel if connection is None and job.key is None and job.unique is None else None

    def _same_task(self, *names: str) -> bool:
        """One name may be an alias of the other."""
        find = self._repository().tasks.get
        return len(set(names)) == 1 or len({task.name if (task := find(name)) else name for name in names}) == 1

    def _enter_hooks(self, job: NewJob, entered: ExitStack) -> NewJob:
        for hook in self._hooks.around_enqueue:
            if trace := entered.enter_context(hook(job)):
                job = replace(job, trace=trace)
        return job

    def _enter_hooks_in(self, context: Context, job: NewJob, entered: ExitStack) -> NewJob:
        hooks = ExitStack()
        entered.push(partial(_exit_in, context, hooks))
        return context.run(self._enter_hooks, job, hooks)

    def _accepted(self, job: NewJob, receipt: Receipt, connection: Any) -> tuple[Job, bool]:
        if receipt.created:
            self._announce([(job, receipt)], connection)
        return self._answer(job, receipt, connection)

    def _answer(self, job: NewJob, receipt: Receipt, connection: Any) -> tuple[Job, bool]:
        if receipt.created:
            return _as_jobs(job, [job.args], receipt, decode_arguments)[0], True
        jobs = self._repository().jobs
        holder = jobs.get(receipt.ids[0], connection) or jobs.get(receipt.ids[0])
        if holder is None:
            # The job that had the key was pruned just now, so the key is free.
            return self.submit(job, connection)
        if not receipt.twin:
            self._check_same(job, holder)
        return holder, False

    def _same_arguments(self, job: NewJob, stored: str) -> bool:
        if have_same_values(stored, job.args):
            return True
        # Each process writes a set's items in an order of its own, so compare what the handler would receive.
        if codec := self._codec_of(job.handler):
            with suppress(InvalidArgumentError):
                return codec.decode(stored) == codec.decode(job.args)
        return False


def _receipt_in(answer: Answer | None) -> Receipt | None:
    """Return None if the worker could not be asked."""
    if answer and answer.error:
        raise StorageError(answer.error)
    return answer.receipt if answer else None


def _exit_in(context: Context, hooks: ExitStack, *error: Any) -> bool | None:
    return context.run(hooks.__exit__, *error)


def _as_jobs(
    job: NewJob, args: list[str], receipt: Receipt, decode: Callable[[str], Any] = msgspec.json.decode
) -> list[Job]:
    run_at, enqueued_at = to_datetime(receipt.run_at), to_datetime(receipt.enqueued_at)
    # Columns in the order of Job's fields: this loop runs in C, which matters for a large batch.
    shared = ("pending", run_at, enqueued_at, job.queue, job.priority, job.key)
    make = partial(Job, trace=job.trace) if job.trace else Job
    if job.has_rules:
        expires_at = None if job.expires is None else to_datetime(receipt.run_at + job.expires)
        make = partial(make, concurrency_key=job.concurrency_key, unique=job.unique, expires_at=expires_at)
    metadata = map(msgspec.json.decode, repeat(job.metadata or "{}"))
    return list(
        map(make, receipt.ids, repeat(job.task), map(decode, args), *map(repeat, shared), metadata, repeat(job.handler))
    )
