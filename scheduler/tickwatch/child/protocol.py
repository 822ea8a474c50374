"""What a worker says to its fork server and its children, and what they answer."""

import struct
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from tickwatch.child.sources import Sources
from tickwatch.execution.results import Ending
from tickwatch.jobs.requests import Answer, Request
from tickwatch.models import ErrorInfo, Options, Progress
from tickwatch.repository.records import Claim

# To and from the fork server: an operation, the number of a child, and a value.
ORDER = struct.Struct("=cqd")
SPAWN, END, GUARD = b"s", b"e", b"g"
SPAWNED, EXITED, EXPIRED = b"p", b"x", b"l"

# How long a job that is being stopped has for its `finally` blocks before it is killed.
KILL_AFTER = 1.0


class Pipes(NamedTuple):
    """The descriptors that a child is given. One that is to become a fork server is also given a socket, after them.

    `control` is the shared page for an async child. For any other it is a pipe of tickets: the child takes one before
    each job of a batch but the first, and the worker takes back unstarted jobs by emptying the pipe.
    `requests` is a socket to the worker's committer, for each `Ask` and its `Reply`.
    """

    inbox: int
    outbox: int
    control: int
    requests: int
    stdout_reader: int
    stdout: int
    stderr_reader: int
    stderr: int


class Boot(Struct, frozen=True, kw_only=True):
    """A child's first message. `main` is the module or file that the worker's process was started from."""

    app: str
    database: str | None
    config: str | None
    modules: list[str]
    main: str | None
    argv: list[str]
    settings: dict[str, str]
    is_async: bool
    around_attempt: list[str]
    # The names of the app's own middleware and child hooks.
    hooks: list[str]
    # None for a child whose fork server has imported the app.
    sources: Sources | None


class Recipe(Struct, frozen=True):
    name: str
    module: str | None
    line: int | None
    class_name: str | None
    runner: str
    spec: dict[str, Any] | None
    options: Options


class Batch(Struct, frozen=True, tag=0, array_like=True):
    """Jobs to run, numbered from `first`, with the recipes of handlers that this child has not met."""

    first: int
    recipes: list[Recipe]
    claims: list[Claim]
    # On the monotonic clock. A `def` child takes no ticket after this time.
    start_by: float | None = None


class Stop(Struct, frozen=True, tag=1, array_like=True):
    number: int


class Ready(Struct, frozen=True, tag=0, array_like=True):
    """The app has been imported, or could not be. A child that `serves` runs no jobs: it is now a fork server."""

    memory: int
    error: ErrorInfo | None = None
    code_changed: bool = False
    serves: bool = False
    # Why a child that was asked to serve cannot.
    leftovers: list[str] = []


class Output(Struct, frozen=True, tag=1, array_like=True):
    """Text from a job, for standard output (1), standard error (2), or only the execution's log (0)."""

    number: int
    stream: int
    data: bytes


class Result(Struct, frozen=True, tag=2, array_like=True, gc=False):
    """Times are in nanoseconds on the monotonic clock, which all processes share."""

    number: int
    started: int
    ended: int
    memory: int
    peak_memory: int
    ending: Ending


class Subprocess(Struct, frozen=True, tag=9, array_like=True):
    """An async job has started this process."""

    number: int
    pid: int


class Progressed(Struct, frozen=True, tag=4, array_like=True):
    job_id: int
    progress: Progress


class Ask(Struct, frozen=True, array_like=True, gc=False):
    """A running job's request, with a number of the child's choosing."""

    ticket: int
    request: Request


class Reply(Struct, frozen=True, array_like=True, gc=False):
    ticket: int
    answer: Answer


class TooLate(Struct, frozen=True, tag=10, array_like=True):
    """The batch's `start_by` has passed, so the child has left the rest of its tickets for the worker to take back."""


class JobWait(Struct, frozen=True, tag=11, array_like=True):
    """A job's handler has begun to wait for another job without parking, or has stopped."""

    job_id: int
    awaited: int
    begins: bool


Report = JobWait | Ready | Output | Progressed | Result | Subprocess | TooLate

_encode = msgspec.json.Encoder().encode
decode_orders = msgspec.json.Decoder(Batch | Stop).decode_lines
decode_reports = msgspec.json.Decoder(Report).decode_lines
decode_asks = msgspec.json.Decoder(Ask).decode_lines
decode_replies = msgspec.json.Decoder(Reply).decode_lines


def line(message: Struct) -> bytes:
    return _encode(message) + b"\n"


class Lines:
    """Collects what is read from a pipe and gives it back in whole lines."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, data: bytes) -> bytes:
        head, newline, tail = data.rpartition(b"\n")
        if not newline:
            self._partial += data
            return b""
        whole = b"".join((self._partial, head))
        self._partial = bytearray(tail)
        return whole
