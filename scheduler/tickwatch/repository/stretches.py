"""A workflow's attempt runs in stretches, between its waits. It is counted once, without the time that it waited."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tickwatch.clock import SECOND, Instant
from tickwatch.repository.records import Outcome


class Stretches(Struct, frozen=True, array_like=True, gc=False):
    """When an attempt was first due and first started, and for how many microseconds its handler has run."""

    due_at: Instant
    started_at: Instant
    worked: int


read_stretches = msgspec.json.Decoder(Stretches).decode


def worked_in(stretches: str | None) -> int:
    return read_stretches(stretches).worked if stretches else 0


def whole_attempt(outcome: Outcome) -> Outcome:
    """Give an outcome the start and the lag of its attempt's first stretch, and the duration of all of them."""
    if (text := outcome.claim.stretches) is None:
        return outcome
    earlier = read_stretches(text)
    return replace(
        outcome,
        claim=replace(outcome.claim, run_at=earlier.due_at),
        started_at=earlier.started_at,
        duration=outcome.duration + earlier.worked / SECOND,
    )


def stretches_after(outcome: Outcome) -> str:
    """Return what to keep with a job that parks."""
    whole = whole_attempt(outcome)
    return msgspec.json.encode(Stretches(whole.claim.run_at, whole.started_at, round(whole.duration * SECOND))).decode()
