"""A task as a workflow calls it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any

from msgspec.structs import replace

from tickwatch.errors import InvalidArgumentError
from tickwatch.flow.children import Bound
from tickwatch.flow.errors import WorkflowError
from tickwatch.flow.values import Returns, returns_from
from tickwatch.jobs.enqueue import Submitter
from tickwatch.jobs.options import JobOptions
from tickwatch.models import MAX_CHILDREN
from tickwatch.repository.records import NewJob
from tickwatch.tasks.handlers import Handler


class TaskCallee:
    """`job` has the `options` applied, and no arguments yet."""

    def __init__(
        self, submitter: Submitter, handler: Handler, job: NewJob, options: JobOptions, step: str | None
    ) -> None:
        for name in ("key", "unique", "debounce", "connection"):
            if options.get(name) is not None:
                raise InvalidArgumentError(f"A child is stored with its parent, once, so it cannot have {name}.", name)
        self._submitter = submitter
        self._handler = handler
        self._job = replace(job, unique=None, debounce=0)
        self.task = handler.name
        self.aliases = handler.options.aliases
        self.names = [step] if step else [handler.name, *self.aliases]

    @property
    def app(self) -> str:
        return self._submitter.app_name()

    @cached_property
    def returns(self) -> Returns:
        return returns_from(self._handler.codec.signature, self.task)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Bound[Any]:
        return Bound(self, "call", [self._handler.codec.by_name(args, kwargs)])

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Bound[Any]:
        bound, codec = self.call(args, kwargs), self._handler.codec
        # A copy, so that changing a value before `gather` does not change the child's.
        bound.args = [codec.decode(codec.encode(bound.args[0]))]
        return bound

    def map(self, args: Iterable[Mapping[str, Any]]) -> list[Bound[Any]]:
        if not isinstance(args, Iterable) or isinstance(args, Mapping):
            raise InvalidArgumentError("Give an iterable with a mapping of arguments for each child.")
        # Copied, since a generator may yield one dict again and again with other values.
        each = [dict(one) if isinstance(one, Mapping) else one for one in islice(args, MAX_CHILDREN + 1)]
        if len(each) > MAX_CHILDREN:
            raise WorkflowError(f"One call can start {MAX_CHILDREN:,} children. Give each child a batch of the work.")
        return [Bound(self, "map", each)]

    def jobs(self, args: Sequence[Mapping[str, Any]]) -> list[tuple[NewJob, list[str]]]:
        # An annotation that cannot be used should stop the parent before its children run, not after.
        _ = self.returns
        encoded = list(self._handler.codec.encode_each(args))
        job = self._submitter.traced(self._job)
        if not self._handler.has_templates:
            return [(job, encoded)]
        with_texts = self._handler.with_texts
        return [(replace(with_texts(replace(job, args=text)), args="{}", unique=None), [text]) for text in encoded]

    def in_place(self, args: Mapping[str, Any]) -> Callable[[], Any]:
        codec = self._handler.codec
        return partial(self._handler.call, **codec.decode(codec.encode(args)))
