"""What a handler really takes and what calling it gives, seen through its decorators."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter
from types import FunctionType, MethodType
from typing import Any, Literal, NamedTuple

from tickwatch.jobs.wrappers import Forwarding, forwarding_of

# From Python 3.14 annotations are evaluated when they are first read, which may be too early.
_LAZY_ANNOTATIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _LAZY_ANNOTATIONS["annotation_format"] = Format.FORWARDREF

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

Gives = Literal["value", "coroutine", "generator"]


class Annotation(NamedTuple):
    """An annotation as it was written, with the globals in which to look its names up."""

    written: Any
    scope: dict[str, Any]


UNANNOTATED = Annotation(Any, {})


@dataclass(frozen=True)
class Signature:
    """Each parameter's `annotation` is an `Annotation`."""

    parameters: list[Parameter]
    returns: Annotation
    gives: Gives
    # The parameters without a default that a decorator may supply.
    optional: frozenset[str] = frozenset()

    def without(self, count: int) -> "Signature":
        """Leave out the first positional parameters, which something else supplies."""
        supplied = [each for each in self.parameters if each.kind in POSITIONAL][:count]
        return replace(self, parameters=[each for each in self.parameters if each not in supplied])


def signature_of(function: Callable[..., Any]) -> Signature:
    if isinstance(function, MethodType):
        return signature_of(function.__func__).without(1)
    if isinstance(function, partial):
        inner = signature_of(function.func).without(len(function.args))
        return replace(inner, optional=inner.optional | function.keywords.keys())
    wrapped = getattr(function, "__wrapped__", None)
    if wrapped is None:
        call = type(function).__call__
        return signature_of(MethodType(call, function)) if isinstance(call, FunctionType) else _written(function)
    inner, forwarding = signature_of(wrapped), forwarding_of(function, wrapped)
    if isinstance(function, FunctionType):
        outer = _written(function)
    elif isinstance(call := type(function).__call__, FunctionType):
        outer = _written(call).without(1)
    else:
        return inner
    gives = _gives(outer.gives, inner.gives, forwarding)
    if getattr(function, "__signature__", None):
        return replace(_written(function, inner.returns.scope), gives=gives)
    return _merged(outer, inner, forwarding, gives)


def _written(function: Callable[..., Any], scope: dict[str, Any] | None = None) -> Signature:
    signature = inspect.signature(function, follow_wrapped=False, **_LAZY_ANNOTATIONS)
    names = getattr(function, "__globals__", {}) if scope is None else scope

    def annotation(written: Any) -> Annotation:
        return Annotation(Any if written is Parameter.empty else written, names)

    generator = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    return Signature(
        [each.replace(annotation=annotation(each.annotation)) for each in signature.parameters.values()],
        annotation(signature.return_annotation),
        "generator" if generator else "coroutine" if inspect.iscoroutinefunction(function) else "value",
    )


def _gives(outer: Gives, inner: Gives, forwarding: Forwarding) -> Gives:
    if outer != "value":
        return outer
    # A wrapper that cannot be read may call `asyncio.run`, which must not happen on the shared loop.
    if forwarding.returns_result is None:
        return "generator" if inner == "generator" else "value"
    return inner if forwarding.returns_result else "value"


def _merged(outer: Signature, inner: Signature, forwarding: Forwarding, gives: Gives) -> Signature:
    """Combine a wrapper's own parameters with those of the wrapped function that its `*args` and `**kwargs` reach."""
    inherited = {each.name: each.annotation for each in inner.parameters}
    own = [
        each.replace(
            annotation=each.annotation._replace(written=forwarding.annotations[each.name])
            if each.name in forwarding.annotations
            else inherited.get(each.name, UNANNOTATED)
        )
        for each in outer.parameters
        if each.kind not in VARIADIC
    ]
    variadic = {each.kind: each for each in outer.parameters if each.kind in VARIADIC}
    has_args, has_kwargs = (kind in variadic for kind in VARIADIC)
    taken = {each.name for each in own} | forwarding.keywords
    rest = [each for each in inner.without(forwarding.leading).parameters if each.name not in taken]
    if forwarding.trailing:
        last = [each for each in rest if each.kind in POSITIONAL][-forwarding.trailing :]
        rest = [each for each in rest if each not in last]
    by_position = has_args and (forwarding.indexes_args or forwarding.trailing > 0 or not has_kwargs)
    reached = []
    for each in rest:
        if each.kind is Parameter.POSITIONAL_OR_KEYWORD and (has_args or has_kwargs):
            kind = Parameter.POSITIONAL_ONLY if by_position else each.kind if has_args else Parameter.KEYWORD_ONLY
            reached.append(each.replace(kind=kind))
        elif has_args if each.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL) else has_kwargs:
            reached.append(each)
    optional = inner.optional - taken
    if has_kwargs and not forwarding.exact:
        optional |= {each.name for each in reached}
        if not any(each.kind is Parameter.VAR_KEYWORD for each in reached):
            reached.append(Parameter("_keywords", Parameter.VAR_KEYWORD, annotation=UNANNOTATED))
    return Signature(own + reached, inner.returns, gives, optional)
