"""Run other tasks as child jobs. The parent is parked until they have all ended."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, Protocol, TypeVar

import msgspec
from msgspec.structs import replace

from tickwatch.errors import InvalidArgumentError
from tickwatch.flow.errors import ChildFailed
from tickwatch.flow.journals import Entry
from tickwatch.flow.run import Run
from tickwatch.flow.values import Returns, digest_of
from tickwatch.models import MAX_PRIORITY, ErrorInfo
from tickwatch.repository.records import Children, NewJob, Park, SavedStep
from tickwatch.repository.steps import Child, pack_ids, unpack_ids

R_co = TypeVar("R_co", covariant=True)
Errors = Literal["raise", "return"]

_CANCELLED = ErrorInfo("Cancelled", "The job was cancelled.")
_RETRIED = ErrorInfo("Retried", "It was retried only after its parent had gone on without it.")


class Callee(Protocol):
    """A task, with the options of `using`."""

    @property
    def task(self) -> str: ...

    @property
    def app(self) -> str: ...

    @property
    def aliases(self) -> Sequence[str]:
        """The task's former names."""

    @property
    def names(self) -> Sequence[str]:
        """The step's name, and then those that it had before its task was renamed."""

    @property
    def returns(self) -> Returns: ...

    def jobs(self, args: Sequence[Mapping[str, Any]]) -> list[tuple[NewJob, list[str]]]:
        """Return the jobs to store, in order: each as a model, and the arguments of its copies."""

    def in_place(self, args: Mapping[str, Any]) -> Callable[[], Any]:
        """Return a function that calls the handler with these arguments, as a job would get them."""


class Bound(Generic[R_co]):
    """A task with its arguments, for `flow.gather`. Nothing runs until then."""

    __slots__ = ("args", "callee", "digest", "kind")

    def __init__(self, callee: Callee, kind: Literal["call", "map"], args: Sequence[Mapping[str, Any]]) -> None:
        self.callee = callee
        self.kind = kind
        self.args = args
        self.digest = self._digest_as(callee.task)

    def matches(self, step: SavedStep) -> bool:
        """Say whether the step was started with these arguments, and with this task under any of its names."""
        return step.digest == self.digest or any(step.digest == self._digest_as(old) for old in self.callee.aliases)

    def _digest_as(self, task: str) -> str:
        # Under a name of its own, a step could be given another task.
        return digest_of(self.args if self.callee.names[0] == task else [task, self.args])


def check_errors(errors: object) -> None:
    if errors not in ("raise", "return"):
        raise InvalidArgumentError(f"errors must be 'raise' or 'return'. Got {errors!r}.", "errors")


def wait_for(run: Run, calls: Sequence[Bound[Any]], errors: Errors) -> list[Any]:
    """Return the results of all the children of these calls, or park the job if some are still to come."""
    run.check_may_wait()
    steps, children, unfinished, ended = [], [], [], []
    for call in calls:
        if call.callee.app != run.app:
            run.refuse(
                f"Child {call.callee.task} belongs to the app {call.callee.app!r}, and its parent to {run.app!r}. "
                "Define both on one app, or enqueue it in a step and have it answer with a message."
            )
        names = call.callee.names
        name = names[0] if len(names) == 1 else next((each for each in names if run.has(call.kind, each)), names[0])
        key, entry = run.find(call.kind, name)
        if entry is None:
            if call.args:
                steps.append(replace(run.new_step(key), digest=call.digest))
                children += _children(run, call, steps[-1])
            continue
        if not call.matches(entry.step):
            run.refuse(
                f"Child step {name!r} (use {key[2] + 1}) now has other arguments than when it was started. "
                "Compute them in a step, so that they are saved, or give a new call its own name with using(step=…)."
            )
        if entry.others and entry.step.state != "caught":
            unfinished += [child.id for child in entry.others.values() if not child.finished]
        ended.append((call, entry))
    if children or unfinished:
        run.park(steps, Park(children=children, unfinished=unfinished))
    failures: list[ChildFailed] = []
    results: list[Any] = []
    for call, entry in ended:
        results += _results(run, call, entry, failures)
    return settle(results, failures, errors)


def settle(results: list[Any], failures: Sequence[ChildFailed], errors: Errors) -> list[Any]:
    if failures and errors == "raise":
        first = failures[0]
        first.failures = failures
        first.steps = list({step.number: step for each in failures for step in each.steps}.values())
        raise first
    return results


def _children(run: Run, call: Bound[Any], step: SavedStep) -> list[Children]:
    claim = run.claim
    keys = msgspec.json.decode(claim.parent_keys) if claim.parent_keys else []
    keys += [claim.concurrency_key] if claim.concurrency_key else []
    changes: dict[str, Any] = {
        "parent_id": claim.id,
        "parent_keys": msgspec.json.encode(keys).decode() if keys else None,
    }
    if claim.priority == -MAX_PRIORITY:
        # A worker that was told to run one task takes only jobs of this priority.
        changes["priority"] = claim.priority
    groups = call.callee.jobs(call.args)
    if keys and any(job.concurrency_key in keys for job, _ in groups):
        run.refuse(
            f"Child {call.callee.task} needs a concurrency key that its parent, or a job above that, holds while it "
            "waits, so it could never start. Give it another key."
        )
    return [Children(step.number, replace(job, **changes), args) for job, args in groups]


def _results(run: Run, call: Bound[Any], entry: Entry, failures: list[ChildFailed]) -> list[Any]:
    step, task, read = entry.step, call.callee.task, call.callee.returns.read
    if not entry.others and step.state != "caught":
        return [read(text, "child", task) for text in entry.results or ()]
    ids, others = unpack_ids(step.children), entry.others or {}
    if step.state != "caught":
        # Once the handler has gone on, it must see these same children fail, even if someone retries them.
        step = replace(step, state="caught", data=pack_ids([child.id for child in others.values()]))
        run.note(step)
    failed, results = set(unpack_ids(step.data)), []
    for at, (job_id, text) in enumerate(zip(ids, entry.results or (), strict=True)):
        if job_id in failed:
            failures.append(_failure(task, job_id, others.get(at), step))
        results.append(failures[-1] if job_id in failed else read(text, "child", task))
    return results


def _failure(task: str, job_id: int, child: Child | None, step: SavedStep) -> ChildFailed:
    if child and child.finished:
        cause = msgspec.json.decode(child.error, type=ErrorInfo) if child.error else _CANCELLED
        failure = ChildFailed(task, job_id, child.state, cause)
    else:
        failure = ChildFailed(task, job_id, "failed", _RETRIED)
    failure.steps = [step]
    return failure
