"""A handler is a task's code with its options. Functions, classes and runner specs all become one."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tickwatch.errors import ConfigurationError, InvalidArgumentError
from tickwatch.jobs.codec import Codec, to_json, to_plain_json
from tickwatch.jobs.retries import hook_retries
from tickwatch.models import HOOK_SUFFIX, ErrorInfo, ExecutionError, Options, Origin, Status
from tickwatch.repository.records import NewJob, TaskRow
from tickwatch.runtime.checks import check_name
from tickwatch.scheduling.rules import with_fixed_rules, with_texts
from tickwatch.tasks.options import build_options
from tickwatch.tasks.runners import Runner
from tickwatch.tasks.template_defaults import template_defaults

OnFailure = Callable[[ExecutionError], Any]


@dataclass(frozen=True, eq=False)
class Handler:
    name: str
    options: Options
    call: Callable[..., Any]
    codec: Codec
    is_async: bool = False
    # The decorated function itself. `call` may be an adapter, since it takes every argument by name.
    function: Callable[..., Any] | None = None
    description: str = ""
    on_failure: OnFailure | None = None
    # How a child process comes by it: by importing the module, and the class in it, or from a runner and its spec.
    module: str | None = None
    class_name: str | None = None
    runner: str = "python"
    spec: Mapping[str, Any] | None = None
    # The config file or crontab that defines it. None means the app's code.
    source: str | None = None
    origin: Origin | None = None
    template_defaults: str | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if (self.options.cron or self.options.every) and self.codec.required:
            raise ConfigurationError(
                f"Task {self.name!r} has a schedule, so its parameter {min(self.codec.required)!r} needs a default."
            )
        object.__setattr__(self, "template_defaults", template_defaults(self.name, self.options, self.codec))

    @property
    def line(self) -> int | None:
        """Return the function's line, by which a child tells it from a namesake in another app of the same module."""
        return getattr(getattr(inspect.unwrap(self.call), "__code__", None), "co_firstlineno", None)

    @property
    def has_on_failure(self) -> bool:
        return self.on_failure is not None

    def new_job(self) -> NewJob:
        job = NewJob(task=self.name, handler=self.name, queue=self.options.queue, priority=self.options.priority)
        return with_fixed_rules(job, self.options)

    @property
    def has_templates(self) -> bool:
        return self.options.concurrency_key is not None or self.options.unique is not None

    def with_texts(self, job: NewJob, json_forms: bool = False, options: Options | None = None) -> NewJob:
        """Fill the templates, which are the handler's unless a stored task's `options` are given.

        With `json_forms` the arguments were not written by this codec, and a UUID, say, may be spelled differently.
        """
        options = options or self.options
        respell = json_forms and (options.concurrency_key or options.unique)
        args = to_json(self.codec.decode(job.args), "args") if respell else None
        return with_texts(job, options, self.template_defaults, args)

    def definition(self) -> TaskRow:
        return TaskRow(
            name=self.name,
            handler=self.name,
            description=self.description,
            runner=self.runner,
            origin=msgspec.json.encode(self.origin).decode() if self.origin else None,
            has_on_failure=self.has_on_failure,
            options=self.options,
            template_defaults=self.template_defaults,
        )

    def hook(self) -> "Handler | None":
        """Return the handler that calls this one's `on_failure`."""
        on_failure = self.on_failure
        if on_failure is None:
            return None

        def call(task: str, job_id: int, attempt: int, status: Status, cause: ErrorInfo) -> object:
            result = on_failure(ExecutionError(task, job_id, attempt, status, cause))
            return result if inspect.iscoroutine(result) else None

        options = Options(
            queue=self.options.queue,
            timeout=max(60.0, self.options.timeout or 0),
            run_in_maintenance_mode=self.options.run_in_maintenance_mode,
            **hook_retries(self.options),
        )
        name = self.name + HOOK_SUFFIX
        is_async = codec_for(name, on_failure).signature.gives == "coroutine"
        return Handler(name, options, call, Codec(call), is_async, module=self.module, class_name=self.class_name)


def from_function(
    function: Callable[..., Any],
    module: str,
    name: str | None,
    on_failure: OnFailure | None,
    *options: Mapping[str, Any],
) -> Handler:
    """`module` is the one that makes the function a task, which need not be the one that defines it."""
    name = checked_name(getattr(function, "__name__", None) if name is None else name)
    if on_failure is not None and not callable(on_failure):
        raise ConfigurationError(f"Task {name!r}: on_failure must be a function that takes the error.")
    codec = codec_for(name, function)
    return Handler(
        name,
        build_options(name, *options),
        codec.taking_names(function),
        codec,
        is_async=codec.signature.gives == "coroutine",
        function=function,
        description=first_paragraph(function.__doc__),
        on_failure=on_failure,
        module=module,
    )


def from_spec(
    name: str, runner: Runner, spec: Mapping[str, Any], description: str, *options: Mapping[str, Any]
) -> Handler:
    name = checked_name(name)
    try:
        spec = msgspec.json.decode(to_plain_json(spec, "spec"))
        runner.check(spec)
    except (ConfigurationError, InvalidArgumentError) as error:
        raise ConfigurationError(f"Task {name!r}: {error}") from None

    def call(**args: Any) -> Any:
        return runner.run(spec, args)

    checked = build_options(name, *options)
    return Handler(name, checked, call, Codec(call), description=description, runner=runner.name, spec=spec)


def check_task_name(name: Any) -> str:
    if check_name(name).endswith(HOOK_SUFFIX):
        raise InvalidArgumentError(f"A task's name cannot end in {HOOK_SUFFIX!r}.", "name")
    return str(name)


def checked_name(name: Any) -> str:
    try:
        return check_task_name(name)
    except InvalidArgumentError as error:
        raise ConfigurationError(f"Task {name!r:.80}: {error}") from None


def codec_for(name: str, function: Callable[..., Any], skip_self: bool = False) -> Codec:
    codec = Codec(function, skip_self)
    if codec.signature.gives == "generator":
        raise ConfigurationError(f"Task {name!r} is a generator, so calling it would run none of its code.")
    return codec


def first_paragraph(docstring: str | None) -> str:
    return " ".join(inspect.cleandoc(docstring or "").split("\n\n")[0].split())
