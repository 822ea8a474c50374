"""The steps, messages and children of workflows. Only jobs that use `tickwatch.flow` need this part."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import msgspec
from msgspec import Struct

from tickwatch.clock import Instant
from tickwatch.models import JobState
from tickwatch.repository.records import SavedStep

# Consecutive ids: the first, and how many there are.
IdRun = tuple[int, int]

_decode_runs = msgspec.json.Decoder(list[IdRun]).decode


class Checkpoint(Struct, frozen=True, array_like=True, tag=0, gc=False):
    """Steps to save for a running job. One whose number is taken replaces the step that has it."""

    job_id: int
    token: int
    steps: Sequence[SavedStep]


class Child(Struct, frozen=True, array_like=True, gc=False):
    """How far a child job has come. `result` and `error` are JSON."""

    id: int
    state: JobState
    finished_at: Instant | None = None
    task: str = ""
    result: str | None = None
    error: str | None = None

    @property
    def finished(self) -> bool:
        return self.finished_at is not None


class ChildTally(NamedTuple):
    """Some children in one state: how many, the lowest id, and when the last ended, or 0."""

    jobs: int
    first_id: int
    ended_at: Instant


class ChildTime(NamedTuple):
    """When a job's latest attempt started, and the seconds for which it ran, if it has ended."""

    started_at: Instant | None
    duration: float | None


class StepStore(Protocol):
    def save(self, checkpoints: Sequence[Checkpoint]) -> set[tuple[int, int]]:
        """Save the checkpoints whose claims still hold, and return the ids and tokens of those claims."""

    def load(self, since: Mapping[int, int]) -> dict[int, list[SavedStep]]:
        """For each job's id, return the steps and messages that were written while its token was at least this."""

    def send(self, job_id: int, name: str, value: str) -> bool:
        """Keep a message for a job, and make the job due if it waits for one of this name. False if it is finished."""

    def children(self, ids: Sequence[int], details: bool) -> dict[int, Child]:
        """Return those of these jobs that are stored. Without `details`, leave out `task`, `result` and `error`."""

    def tally(self, runs: Sequence[IdRun]) -> dict[JobState, ChildTally]:
        """Count those of these jobs that are stored, by state."""

    def pick(self, runs: Sequence[IdRun], state: JobState, task: str | None, limit: int) -> list[int]:
        """Return the lowest ids of those of these jobs that are in this state and, if one is given, of this task."""

    def times(self, ids: Sequence[int]) -> dict[int, ChildTime]: ...

    def having_steps(self, ids: Sequence[int]) -> set[int]: ...

    def stalled(self, seconds: float) -> list[int]:
        """Return jobs that have been parked this long, and still are although all their children have ended.

        Each call examines a bounded number of jobs, and the next goes on after them.
        """

    def resume_stalled(self, seconds: float) -> int:
        """Make the jobs that `stalled` finds due, and return how many."""


def pack_ids(ids: Sequence[int]) -> str:
    """Write ids as the first and the length of each run. The children of one step are usually a single run."""
    runs: list[list[int]] = []
    following = None
    for each in ids:
        if each == following:
            runs[-1][1] += 1
        else:
            runs.append([each, 1])
        following = each + 1
    return msgspec.json.encode(runs).decode()


def id_runs(packed: str | None) -> list[IdRun]:
    return _decode_runs(packed) if packed else []


def ids_in(runs: Sequence[IdRun]) -> list[int]:
    return [each for first, count in runs for each in range(first, first + count)]


def unpack_ids(packed: str | None) -> list[int]:
    return ids_in(id_runs(packed))
