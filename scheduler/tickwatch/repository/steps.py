"""The steps, messages and children of workflows. Only jobs that use `tickwatch.flow` need this part."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import msgspec
from msgspec import Struct

from tickwatch.clock import Instant
from tickwatch.models import JobState
from tickwatch.repository.records import SavedStep

_decode_runs = msgspec.json.Decoder(list[tuple[int, int]]).decode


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


class StepStore(Protocol):
    def save(self, checkpoints: Sequence[Checkpoint]) -> set[tuple[int, int]]:
        """Save the checkpoints whose claims still hold, and return the ids and tokens of those claims."""

    def load(self, since: Mapping[int, int]) -> dict[int, list[SavedStep]]:
        """For each job's id, return the steps and messages that were written while its token was at least this."""

    def send(self, job_id: int, name: str, value: str) -> bool:
        """Keep a message for a job, and make the job due if it waits for one of this name. False if it is finished."""

    def children(self, ids: Sequence[int], details: bool) -> dict[int, Child]:
        """Return those of these jobs that are stored. Without `details`, leave out `task`, `result` and `error`."""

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


def unpack_ids(packed: str | None) -> list[int]:
    return [each for first, count in _decode_runs(packed) for each in range(first, first + count)] if packed else []
