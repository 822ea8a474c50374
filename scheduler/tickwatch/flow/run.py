"""One run of a handler that has steps: what it finds in its journal, and what it has yet to save."""

import asyncio
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import cached_property
from operator import attrgetter
from random import SystemRandom
from typing import NoReturn

from msgspec.structs import replace

from tickwatch.clock import Instant
from tickwatch.execution import context
from tickwatch.execution.context import CurrentJob
from tickwatch.execution.describe import describe_error
from tickwatch.execution.results import Ending, Parked, Raised, Returned, Stopped
from tickwatch.execution.steering import JobParked, JobStopped
from tickwatch.flow.errors import StepError, StepFailed, WorkflowError
from tickwatch.flow.journals import Entry, read_journal
from tickwatch.jobs.requests import Answer
from tickwatch.models import MAX_STEPS, StepKind
from tickwatch.repository.records import Park, SavedStep
from tickwatch.repository.steps import Checkpoint

# How long to wait before a checkpoint is sent again. The waits are random, so that a checkpoint which the database
# refuses does not keep failing the others that were committed with it.
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 2.0

# What matches a step to its saved self: its kind, its name, and how many of those came before it.
Key = tuple[StepKind, str, int]

# The name of the step whose function is running.
inside_step: ContextVar[str | None] = ContextVar("tickwatch_step", default=None)
# Set in a worker's child on SQLite. It says whether the calling thread has a transaction open on the jobs' database.
holds_write_lock: Callable[[], bool] | None = None
_starting = threading.Lock()
_NUMBER = attrgetter("number")


def current_run() -> "Run | None":
    """Return None outside a job."""
    job = context.running_job.get(context.only_job)
    if job is None:
        return None
    if job._workflow is None:
        with _starting:
            job._workflow = job._workflow or Run(job)
    assert isinstance(job._workflow, Run)
    return job._workflow


def _caller() -> object:
    return (asyncio._get_running_loop() and asyncio.current_task()) or threading.get_ident()


class Run:
    def __init__(self, job: CurrentJob) -> None:
        self.claim = job.claim
        self.app = job._app
        self._job = job
        self.is_async = isinstance(job._home, asyncio.Task)
        self._lock = threading.Lock()
        self._saved: dict[Key, Entry] = {}
        self._last_number = 0
        # Oldest first.
        self.messages: list[SavedStep] = []
        if job.claim.journal:
            self._read(job.claim.journal)
        # For each kind and name: how often it has been used, and by which task or thread.
        self._uses: dict[tuple[StepKind, str], tuple[int, object]] = {}
        # What the handler has been told but is not saved yet, by number. It is saved when the handler goes on.
        self._unsaved: dict[int, SavedStep] = {}
        # The names of the steps whose functions are running.
        self.running: list[str] = []
        self._park: Park | None = None
        # Why the handler may take no further step, even if it catches the exception.
        self._halt: BaseException | None = None

    def _read(self, journal: str) -> None:
        for entry in read_journal(journal):
            if (step := entry.step).number < 0:
                self.messages.append(step)
            else:
                self._saved[step.kind, step.name, step.occurrence] = entry
                if step.number > self._last_number:
                    self._last_number = step.number
        self.messages.sort(key=_NUMBER, reverse=True)

    def take_message(self, name: str, deadline: Instant | None) -> SavedStep | None:
        """Return the oldest message of this name that no step has received, if it was sent in time."""
        inbox = self._inbox[name]
        return inbox.popleft() if inbox and (deadline is None or (inbox[0].started_at or 0) <= deadline) else None

    @cached_property
    def _inbox(self) -> dict[str, deque[SavedStep]]:
        steps = (entry.step for entry in self._saved.values())
        received = {step.data for step in steps if step.kind == "receive" and step.state == "done"}
        inbox: dict[str, deque[SavedStep]] = defaultdict(deque)
        for message in self.messages:
            if str(-message.number) not in received:
                inbox[message.name].append(message)
        return inbox

    def has(self, kind: StepKind, name: str) -> bool:
        return (kind, name, 0) in self._saved

    def find(self, kind: StepKind, name: str) -> tuple[Key, Entry | None]:
        """Count one more use of a name, and return what was saved for that use."""
        self.check()
        caller, use = _caller(), (kind, name)
        with self._lock:
            count, user = self._uses.get(use) or (0, caller)
            self._uses[use] = count + 1, caller
        if user != caller:
            self.refuse(
                f"Two tasks or threads both use the step name {name!r}. They could take turns differently when the job "
                "resumes, and get each other's results. Give each a name of its own."
            )
        key = kind, name, count
        return key, self._saved.get(key)

    def new_step(self, key: Key, earlier: Entry | None = None) -> SavedStep:
        """Return an open step, which takes the place of the `earlier` try if there is one."""
        if earlier:
            return SavedStep(earlier.step.number, *key, "open")
        with self._lock:
            number = self._last_number = self._last_number + 1
        if number > MAX_STEPS:
            self.refuse(f"A job can have {MAX_STEPS:,} steps. Use map for many children, or go on in a new job.")
        return SavedStep(number, *key, "open")

    def note(self, step: SavedStep) -> None:
        self._unsaved[step.number] = step

    def check(self) -> None:
        if self._halt:
            raise self._halt

    def refuse(self, why: str) -> NoReturn:
        self._halt = WorkflowError(why)
        raise self._halt

    def check_may_wait(self) -> None:
        self.check()
        if name := inside_step.get():
            self.refuse(f"Step {name!r} cannot wait for a child, a sleep or a message. Do that between steps.")
        if _caller() != self._job._home:
            self.refuse(
                "Only the handler itself can wait for a child, a sleep or a message, not a task or thread that it "
                "starts, as asyncio.gather, wait_for and TaskGroup do. For several children use flow.gather or map."
            )
        if self.running:
            self.refuse(f"The job cannot wait while step {self.running[0]!r} is still running. Await that step first.")

    def park(self, steps: Sequence[SavedStep], park: Park) -> NoReturn:
        for step in steps:
            self.note(step)
        self._park, self._halt = park, JobParked()
        raise self._halt

    def save(self, *steps: SavedStep) -> None:
        """Commit these steps, and what has been noted."""
        checkpoint, pause = self._checkpoint(list(steps)), FIRST_PAUSE
        while checkpoint and not self._accepted(self._job._channel.ask(checkpoint)):
            time.sleep(SystemRandom().uniform(0, pause))
            pause = min(2 * pause, LONGEST_PAUSE)

    async def asave(self, *steps: SavedStep) -> None:
        checkpoint, pause = self._checkpoint(list(steps)), FIRST_PAUSE
        while checkpoint and not self._accepted(await self._job._channel.aask(checkpoint)):
            await asyncio.sleep(SystemRandom().uniform(0, pause))
            pause = min(2 * pause, LONGEST_PAUSE)

    def end(self, ending: Ending, error: BaseException | None) -> Ending:
        """Say how the attempt really ended, given how the handler did."""
        halt, self._halt = self._halt, WorkflowError("A step was begun after its job's handler had ended.")
        unsaved = list(self._unsaved.values())
        if isinstance(ending, Stopped):
            return ending
        if self._park:
            return Parked(self._park, unsaved)
        if halt:
            return Stopped(describe_error(halt)) if isinstance(halt, JobStopped) else Raised(describe_error(halt), True)
        if isinstance(ending, Returned):
            return replace(ending, steps=unsaved)
        # The handler did not go on from these failures, so their steps are tried again.
        steps = [replace(step, state="failed") if step.state == "caught" else step for step in unsaved]
        steps += [replace(step, state="failed") for each in _escaped(error) for step in each.steps]
        if not isinstance(ending, Raised):
            # A step that snoozed its job has not failed.
            steps = [
                replace(step, state="open", data=None) if step.kind == "step" and step.state == "failed" else step
                for step in steps
            ]
        return replace(ending, steps=steps)

    def _checkpoint(self, steps: list[SavedStep]) -> Checkpoint | None:
        self.check()
        if holds_write_lock and holds_write_lock():
            self.refuse(
                "On SQLite a step cannot run inside a transaction such as atomic(), which has the only write lock, so "
                "the step could never be saved. Open the transaction inside the step's function."
            )
        # Steps that run side by side each take what is there, so that none is sent twice.
        with self._lock:
            while self._unsaved:
                steps.append(self._unsaved.popitem()[1])
        return Checkpoint(self.claim.id, self.claim.token, steps) if steps else None

    def _accepted(self, answer: Answer | None) -> bool:
        if answer is None:
            self.refuse("A step cannot be saved from a forked process, or after its job has ended.")
        if not answer.held:
            self._halt = JobStopped("The worker no longer holds the job's lease.")
        self.check()
        return not answer.error


def _escaped(error: BaseException | None) -> Iterator[StepError]:
    """Yield the failures of steps that ended an attempt, whether themselves or as the cause of what was raised."""
    waiting, seen = [error], set()
    while waiting:
        if (each := waiting.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            if isinstance(each, StepError):
                yield each
            if not isinstance(each, StepFailed):
                waiting += [each.__cause__, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ())]
