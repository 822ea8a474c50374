"""What `@app.task` returns: the function, with ways to enqueue it."""

from collections.abc import Callable, Iterable, Mapping
from functools import update_wrapper
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, Unpack

from msgspec.structs import replace

from tickwatch.errors import InvalidArgumentError
from tickwatch.jobs.enqueue import JobOptions, submit, submit_many, with_options, without_blocking
from tickwatch.models import Job
from tickwatch.repository.records import NewJob
from tickwatch.tasks.handlers import Handler
from tickwatch.tasks.options import Options

if TYPE_CHECKING:
    from tickwatch.scheduler import Scheduler

P = ParamSpec("P")
R = TypeVar("R")


def plain_job(handler: Handler) -> NewJob:
    return NewJob(
        task=handler.name, handler=handler.name, queue=handler.options.queue, priority=handler.options.priority
    )


class Enqueuer(Generic[P]):
    """Enqueues one task's jobs with fixed options."""

    def __init__(self, app: "Scheduler", handler: Handler, options: JobOptions) -> None:
        self._app = app
        self._handler = handler
        self._options = options
        self._job = with_options(plain_job(handler), options)
        self._connection = options.get("connection")

    def using(self, **options: Unpack[JobOptions]) -> "Enqueuer[P]":
        return Enqueuer(self._app, self._handler, self._options | options)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        return submit(self._app, self._with_args(args, kwargs), self._connection)[0]

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        job = self._with_args(args, kwargs)
        return await without_blocking(lambda connection: submit(self._app, job, connection)[0], self._connection)

    def enqueue_many(self, args: Iterable[Mapping[str, Any]]) -> list[Job]:
        """Store one job for each mapping of arguments: all of them, or none if any is refused."""
        return submit_many(self._app, self._job, self._encoded(args), self._connection)

    async def aenqueue_many(self, args: Iterable[Mapping[str, Any]]) -> list[Job]:
        encoded = self._encoded(args)
        return await without_blocking(lambda given: submit_many(self._app, self._job, encoded, given), self._connection)

    def _encoded(self, args: Iterable[Mapping[str, Any]]) -> Iterable[str]:
        if not isinstance(args, Iterable) or isinstance(args, Mapping):
            raise InvalidArgumentError("Give an iterable with a mapping of arguments for each job.")
        return self._handler.codec.encode_each(args)

    def _with_args(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NewJob:
        codec = self._handler.codec
        return replace(self._job, args=codec.encode(codec.by_name(args, kwargs) if args else kwargs))


class Task(Enqueuer[P], Generic[P, R]):
    """Calling it runs the function here and now, as if it had not been decorated."""

    def __init__(self, app: "Scheduler", handler: Handler) -> None:
        update_wrapper(self, handler.call, updated=())
        super().__init__(app, handler, {})
        self.name: str = handler.name
        self.options: Options = handler.options
        self._function: Callable[P, R] = handler.call

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Task {self.name}>"
