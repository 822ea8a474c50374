"""Decide whether a value that went through JSON is still the one that was sent."""

import dataclasses
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import Enum
from typing import Any, NamedTuple

import msgspec

from tickwatch.errors import InvalidArgumentError
from tickwatch.jobs.conversions import PLAIN_BASES

PLAIN = frozenset({int, str, bool, type(None)})
SEQUENCES = (list, tuple, set, frozenset)
_JSON_FORMS = PLAIN | {float, msgspec.Raw}


class Leeway(NamedTuple):
    # Whether an annotation chose the type, so that a handler which gets a `str` for an enum's member asked for that.
    annotated: bool = False
    # Whether values may be given as JSON has them, such as a date as text, for the annotation to convert.
    json_forms: bool = False


def check_arrival(sent: Any, arrived: Any, leeway: Leeway, subject: str, field: str, advice: str) -> None:
    if not (type(sent) is type(arrived) and type(sent) in PLAIN) and not _same(sent, arrived, leeway):
        raise InvalidArgumentError(f"{subject} is {sent!r:.80} but would arrive as {arrived!r:.80}. {advice}", field)


def check_finite(value: Any) -> None:
    """JSON would turn such a number into null, whatever the annotation."""
    if isinstance(value, float) and value - value != 0:
        raise InvalidArgumentError(f"args holds {value}, which JSON cannot express.")
    for item in value.values() if isinstance(value, Mapping) else value if isinstance(value, SEQUENCES) else ():
        check_finite(item)
    for name in _fields(value):
        check_finite(getattr(value, name))


def _same(sent: Any, arrived: Any, leeway: Leeway) -> bool:
    def all_same(ours: Iterable[Any], theirs: Iterable[Any]) -> bool:
        return all(_same(one, other, leeway) for one, other in zip(ours, theirs, strict=True))

    if not _keeps_type(sent, arrived, leeway):
        if not leeway.json_forms:
            return False
        if not (type(sent) is list and isinstance(arrived, tuple) and len(sent) == len(arrived)):
            return type(sent) in _JSON_FORMS or type(sent) in (list, dict)
    if isinstance(sent, dict):
        return len(sent) == len(arrived) and all_same(sent, arrived) and all_same(sent.values(), arrived.values())
    if isinstance(sent, list | tuple):
        return len(sent) == len(arrived) and all_same(sent, arrived)
    if isinstance(sent, datetime):
        # Equality across zones is always false inside a repeated hour.
        return bool(sent.isoformat() == arrived.isoformat())
    if names := _fields(sent):
        return all_same((getattr(sent, name) for name in names), (getattr(arrived, name) for name in names))
    return bool(sent == arrived)


def _keeps_type(sent: Any, arrived: Any, leeway: Leeway) -> bool:
    kind = type(arrived)
    # As in type checking, an int will do for a float.
    if type(sent) is kind or (type(sent) is int and kind is float):
        return True
    if type(sent) is bool or not isinstance(sent, kind) or (kind not in PLAIN_BASES and kind not in (dict, *SEQUENCES)):
        return False
    # Unannotated code may test a member with `is`. Django's choices, known by their label, stand for their values.
    return not isinstance(sent, Enum) or leeway.annotated or hasattr(sent, "label")


def _fields(value: Any) -> list[str]:
    is_instance = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return [field.name for field in dataclasses.fields(value)] if is_instance else []
