"""The two forms of a task: what `@app.task` returns, and the class to subclass."""

from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import cached_property, update_wrapper
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, ParamSpec, TypeVar, Unpack, overload

from msgspec.structs import replace

from tickwatch.errors import ConfigurationError, InvalidArgumentError
from tickwatch.flow import Bound, ChildFailed
from tickwatch.flow.children import Errors
from tickwatch.flow.gathering import aresults_of, results_of
from tickwatch.jobs.enqueue import Submitter
from tickwatch.jobs.options import JobOptions, with_keys, with_options
from tickwatch.models import ExecutionError, Job, Options
from tickwatch.repository.records import NewJob
from tickwatch.runtime import celery_names
from tickwatch.runtime.checks import check_name
from tickwatch.scheduling.rules import checked
from tickwatch.tasks.callee import TaskCallee
from tickwatch.tasks.handlers import Handler, OnFailure, checked_name, codec_for, first_paragraph
from tickwatch.tasks.options import TaskOptions, build_options

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")
Each = Iterable[Mapping[str, Any]]


class Enqueuer(Generic[P, R]):
    """Enqueues one task's jobs with fixed options, or runs them as children of a workflow."""

    def __init__(self, submitter: Submitter, handler: Handler, options: JobOptions, step: str | None = None) -> None:
        self._step = None if step is None else check_name(step, "step")
        self._submitter = submitter
        self._handler = handler
        self._options = options
        self._job = with_options(handler.new_job(), options)
        self._connection = options.get("connection")
        self._has_rules = self._job.has_rules or self._job.debounce > 0 or handler.has_templates

    def using(self, *, step: str | None = None, **options: Unpack[JobOptions]) -> "Enqueuer[P, R]":
        """`step` names a child's step, in place of its task's name."""
        return Enqueuer(self._submitter, self._handler, self._options | options, self._step if step is None else step)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        return self._submitter.submit(self._with_args(args, kwargs), self._connection)[0]

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        return await self._submitter.asubmit(self._with_args(args, kwargs), self._connection)

    def enqueue_many(self, args: Iterable[Mapping[str, Any]], *, keys: Iterable[str | None] | None = None) -> list[Job]:
        """Store one job for each mapping of arguments: all of them, or none if any is refused.

        `keys` has a `key` for each. The answer has what `enqueue` would have returned for each.
        """
        return self._submit_many(self._encoded(args), keys, self._connection)

    async def aenqueue_many(
        self, args: Iterable[Mapping[str, Any]], *, keys: Iterable[str | None] | None = None
    ) -> list[Job]:
        encoded = self._encoded(args)
        return await self._submitter.without_blocking(
            lambda given: self._submit_many(encoded, keys, given), self._connection
        )

    @overload
    def call(self: "Enqueuer[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    def call(self: "Enqueuer[P, T]", /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the task as a child job, and return its result. The calling job is parked meanwhile."""
        return results_of([self._callee.call(args, kwargs)])[0]

    @overload
    async def acall(self: "Enqueuer[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def acall(self: "Enqueuer[P, T]", /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    async def acall(self, /, *args: Any, **kwargs: Any) -> Any:
        return (await aresults_of([self._callee.call(args, kwargs)]))[0]

    @overload
    def map(
        self: "Enqueuer[P, Coroutine[Any, Any, T]]", args: Each, *, errors: Literal["raise"] = "raise"
    ) -> list[T]: ...
    @overload
    def map(
        self: "Enqueuer[P, Coroutine[Any, Any, T]]", args: Each, *, errors: Literal["return"]
    ) -> list[T | ChildFailed]: ...
    @overload
    def map(self: "Enqueuer[P, T]", args: Each, *, errors: Literal["raise"] = "raise") -> list[T]: ...
    @overload
    def map(self: "Enqueuer[P, T]", args: Each, *, errors: Literal["return"]) -> list[T | ChildFailed]: ...
    def map(self, args: Each, *, errors: Errors = "raise") -> list[Any]:
        """Run a child job for each mapping of arguments, and return the results in order."""
        return results_of(self._callee.map(args), errors)

    @overload
    async def amap(
        self: "Enqueuer[P, Coroutine[Any, Any, T]]", args: Each, *, errors: Literal["raise"] = "raise"
    ) -> list[T]: ...
    @overload
    async def amap(
        self: "Enqueuer[P, Coroutine[Any, Any, T]]", args: Each, *, errors: Literal["return"]
    ) -> list[T | ChildFailed]: ...
    @overload
    async def amap(self: "Enqueuer[P, T]", args: Each, *, errors: Literal["raise"] = "raise") -> list[T]: ...
    @overload
    async def amap(self: "Enqueuer[P, T]", args: Each, *, errors: Literal["return"]) -> list[T | ChildFailed]: ...
    async def amap(self, args: Each, *, errors: Errors = "raise") -> list[Any]:
        return await aresults_of(self._callee.map(args), errors)

    @overload
    def bind(self: "Enqueuer[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs) -> Bound[T]: ...
    @overload
    def bind(self: "Enqueuer[P, T]", /, *args: P.args, **kwargs: P.kwargs) -> Bound[T]: ...
    def bind(self, /, *args: Any, **kwargs: Any) -> Bound[Any]:
        """Give the task its arguments, for `flow.gather`."""
        return self._callee.bind(args, kwargs)

    @cached_property
    def _callee(self) -> TaskCallee:
        return TaskCallee(self._submitter, self._handler, self._job, self._options, self._step)

    def _submit_many(self, encoded: Iterable[str], keys: Iterable[str | None] | None, connection: Any) -> list[Job]:
        if self._job.key is not None:
            raise InvalidArgumentError("A key names one job. Give enqueue_many a key for each, as keys=[…].", "key")
        if keys is None and not self._has_rules:
            return self._submitter.submit_many(self._job, encoded, connection)
        jobs = [self._with_rules(replace(self._job, args=text)) for text in encoded]
        return self._submitter.submit_all(jobs if keys is None else with_keys(jobs, keys), connection)

    def _with_rules(self, job: NewJob) -> NewJob:
        return checked(self._handler.with_texts(job))

    def _encoded(self, args: Iterable[Mapping[str, Any]]) -> Iterable[str]:
        if not isinstance(args, Iterable) or isinstance(args, Mapping):
            raise InvalidArgumentError("Give an iterable with a mapping of arguments for each job.")
        return self._handler.codec.encode_each(args)

    def _with_args(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NewJob:
        codec = self._handler.codec
        job = replace(self._job, args=codec.encode(codec.by_name(args, kwargs)))
        return self._with_rules(job) if self._has_rules else job


class Task(Enqueuer[P, R]):
    """Calling it runs the function here and now, as if it had not been decorated."""

    def __init__(self, submitter: Submitter, handler: Handler) -> None:
        function = handler.function or handler.call
        update_wrapper(self, function, updated=())
        super().__init__(submitter, handler, {})
        self.name: str = handler.name
        self.options: Options = handler.options
        self._function: Callable[P, R] = function

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    # Hidden from type checkers, which would otherwise accept any attribute.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise AttributeError(f"A task has no {name!r}.{celery_names.hint_for(name, celery_names.METHODS)}")


class ScheduledTask:
    """Subclass it, define `handle`, and pass the class to `Scheduler.register`.

    The attributes are read from the class; those left at None take the app's defaults. Each job gets a new instance.
    """

    name: ClassVar[str | None] = None
    cron_expression: ClassVar[str | None] = None
    priority: ClassVar[int | None] = None
    group: ClassVar[str | None] = None
    run_in_maintenance_mode: ClassVar[bool | None] = None
    without_overlapping: ClassVar[bool | None] = None
    options: ClassVar[TaskOptions] = {}

    # A `def` or an `async def` method, whose parameters are the job's arguments.
    handle: ClassVar[Callable[..., Any]]

    def __init__(self) -> None:
        self.initialize()

    def initialize(self) -> None:
        """Prepare the instance before `handle` or `failed` is called."""

    def failed(self, error: ExecutionError) -> Any:
        """Called after the last attempt at a job has failed. If it raises, it is retried as the task is."""


def from_class(cls: type[ScheduledTask], defaults: Mapping[str, Any]) -> Handler:
    if not (isinstance(cls, type) and issubclass(cls, ScheduledTask) and hasattr(cls, "handle")):
        raise ConfigurationError(f"{cls!r} is not a subclass of ScheduledTask with a handle() method.")
    name = checked_name(cls.name or cls.__name__)
    codec = codec_for(name, cls.handle, skip_self=True)
    attributes = {
        "cron": cls.cron_expression,
        "priority": cls.priority,
        "group": cls.group,
        "run_in_maintenance_mode": cls.run_in_maintenance_mode,
        "without_overlapping": cls.without_overlapping,
    }
    return Handler(
        name,
        build_options(name, defaults, cls.options, {key: v for key, v in attributes.items() if v is not None}),
        codec.taking_names(lambda *args, **kwargs: cls().handle(*args, **kwargs)),
        codec,
        is_async=codec.signature.gives == "coroutine",
        description=first_paragraph(cls.__doc__),
        on_failure=None if cls.failed is ScheduledTask.failed else _on_failure(cls, name),
        module=cls.__module__,
        class_name=cls.__qualname__,
    )


def _on_failure(cls: type[ScheduledTask], name: str) -> OnFailure:
    async def awaited(error: ExecutionError) -> None:
        await cls().failed(error)

    is_async = codec_for(name, cls.failed).signature.gives == "coroutine"
    return awaited if is_async else lambda error: cls().failed(error)
