"""The ids of an attempt's span. They follow from its claim, so every process arrives at the same ones."""

import secrets
from contextvars import ContextVar
from hashlib import blake2b

import msgspec
from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace.id_generator import IdGenerator

from tickwatch.clock import to_instant
from tickwatch.models import Job
from tickwatch.runtime.hooks import Claim


def store_context() -> str | None:
    """Return the current context as text to keep with a job."""
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return msgspec.json.encode(carrier).decode() if carrier else None


def stored_context(text: str | None) -> Context:
    try:
        return propagate.extract(msgspec.json.decode(text, type=dict[str, str]), Context()) if text else Context()
    except msgspec.DecodeError:
        return Context()


def trace_of(job: Job | Claim, parent: Context | None = None) -> int:
    """A job that was stored with no context, as a tick's is, has one trace of its own for all its attempts."""
    stored = trace.get_current_span(stored_context(job.trace) if parent is None else parent).get_span_context()
    if stored.is_valid:
        return stored.trace_id
    enqueued_at = job.enqueued_at if isinstance(job, Claim) else to_instant(job.enqueued_at)
    return _digest(16, job.task, job.id, enqueued_at)


def span_of(claim: Claim) -> int:
    # The claim's token is left out, because a reaper changes it.
    return _digest(8, claim.task, claim.id, claim.attempt, claim.claimed_at)


def _digest(size: int, *parts: object) -> int:
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=size).digest()) or 1


class SystemIds(IdGenerator):
    """Ids that do not repeat when a handler calls `random.seed`."""

    def generate_span_id(self) -> int:
        return secrets.randbits(64) or 1

    def generate_trace_id(self) -> int:
        return secrets.randbits(128) or 1

    def is_trace_id_random(self) -> bool:
        return True


class GivenIds(IdGenerator):
    """Hands the SDK the trace and span ids last put in `next`, which is its only way to accept them."""

    next: ContextVar[tuple[int, int]] = ContextVar("tickwatch_span_ids")

    def generate_trace_id(self) -> int:
        return self.next.get()[0]

    def generate_span_id(self) -> int:
        return self.next.get()[1]
