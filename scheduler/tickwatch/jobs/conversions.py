"""The types that msgspec leaves to us: paths, subclasses of plain types, and Pydantic models."""

import inspect
import typing
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from functools import cache, partial
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import msgspec

from tickwatch.jobs.signature import Annotation

# Takes JSON, and raises a ValueError for a value that does not fit.
Decode = Callable[[Any], Any]

# Each with the function that copies an instance of a subclass, whatever that subclass overrides.
PLAIN_BASES: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
    datetime: lambda moment: datetime.fromisoformat(datetime.isoformat(moment)),
    date: lambda day: date.fromordinal(day.toordinal()),
}


def to_builtin(value: Any) -> Any:
    """Convert a value that is only going to be shown, such as a result."""
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    for base, copy in PLAIN_BASES.items():
        if isinstance(value, base):
            return copy(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


def to_readable_builtin(value: Any) -> Any:
    """Convert a value that a handler will read back. A model must come back equal, so a masked secret is refused."""
    if not hasattr(value, "model_dump"):
        return to_builtin(value)
    changed: list[str] = []
    for by_alias in (True, False):
        with suppress(ValueError):
            dumped = value.model_dump(mode="json", by_alias=by_alias, round_trip=True)
            if (again := _from_builtin(type(value), dumped)) == value:
                return dumped
            changed = [name for name, field in value if getattr(again, name, None) != field]
    part = f"the field {changed[0]!r} of " if changed else ""
    raise TypeError(f"{part}a {type(value).__name__} would not come back from JSON as it is")


def resolve(annotation: Annotation) -> Any:
    """Return the type that an annotation names. Raises NameError or another error if its text cannot be evaluated."""
    holder = SimpleNamespace(__annotations__={"value": annotation.written})
    return typing.get_type_hints(holder, annotation.scope, include_extras=True)["value"]


def decoder_for(kind: Any) -> Decode:
    """Raises TypeError for a type that JSON cannot be read into."""
    try:
        return msgspec.json.Decoder(kind, dec_hook=_from_builtin).decode
    except TypeError:
        if not _has_model(kind):
            raise
    # msgspec cannot choose between the models of a union, and Pydantic can.
    from pydantic import TypeAdapter

    validate = _accepting_names(TypeAdapter(kind).validate_json)
    return lambda data: validate(data if isinstance(data, str) else bytes(data))


def _from_builtin(kind: Any, value: Any) -> Any:
    if kind is object:
        return value
    if hasattr(kind, "model_validate_json"):
        # From JSON text, since a strict model takes a date as text only there.
        return _validator(kind)(msgspec.json.encode(value))
    cls = typing.get_origin(kind) or kind
    if isinstance(cls, type):
        if issubclass(cls, PurePath):
            return cls(value)
        for base in (str, int, float, bytes, list, dict):
            if issubclass(cls, base):
                arguments = typing.get_args(kind)
                plain = base[arguments] if arguments else base  # type: ignore[index]
                converted: Any = msgspec.convert(value, plain, str_keys=True, dec_hook=_from_builtin)
                return cls(converted)
    raise TypeError(f"a {getattr(kind, '__name__', kind)} cannot be read from JSON")


@cache
def _validator(model: Any) -> Decode:
    return _accepting_names(model.model_validate_json)


def _accepting_names(validate: Callable[..., Any]) -> Decode:
    """Let fields be given by name as well as by alias, which Pydantic can do from version 2.11."""
    return partial(validate, by_name=True) if "by_name" in inspect.signature(validate).parameters else validate


def _has_model(kind: Any) -> bool:
    return hasattr(kind, "model_validate_json") or any(map(_has_model, typing.get_args(kind)))
