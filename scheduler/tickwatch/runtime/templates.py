"""Fill the templates of `concurrency_key` and `unique` from a job's arguments.

The syntax is that of `str.format`. The values are the arguments' JSON forms, so every route gives the same text, and
`{order.tenant}` can only look up a field. No error here quotes a value, since values may be customers' data.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from string import Formatter
from typing import Any, NamedTuple

import msgspec

from tickwatch.errors import ConfigurationError, InvalidArgumentError

MAX_TEXT_LENGTH = 255

_FIELD = re.compile(r"([^\W\d]\w*)((?:\.[^\W\d_]\w*|\[[^\[\]]+\])*)")
_STEP = re.compile(r"\.(\w+)|\[([^\]]+)\]")
# Widths and precisions have at most three digits, so that no template can ask for a huge text.
_FORMAT = re.compile(r"(?:[^{}]?[<>=^])?[-+ ]?z?#?0?\d{0,3}[,_]?(?:\.\d{1,3})?[bdeEfFgGosxX%]?")
_CONVERSIONS = {"s": str, "r": repr, "a": ascii}


class _Field(NamedTuple):
    written: str
    path: list[str]
    conversion: str | None
    format: str


class Template:
    def __init__(self, option: str, text: str) -> None:
        self._option = option
        self._pieces: list[str | _Field] = []
        try:
            for literal, name, spec, conversion in Formatter().parse(text):
                self._pieces.append(literal)
                if name is not None:
                    self._pieces.append(_field(name, conversion, spec or ""))
        except ValueError as error:
            raise ConfigurationError(f"{option}={text!r} cannot be used: {error}.") from None
        if not 0 < len(text) <= MAX_TEXT_LENGTH:
            raise ConfigurationError(f"{option} must have 1 to {MAX_TEXT_LENGTH} characters.")
        self.parameters = {piece.path[0] for piece in self._pieces if isinstance(piece, _Field)}

    def fill(self, args: Mapping[str, Any]) -> str:
        pieces = [piece if isinstance(piece, str) else self._text(piece, args) for piece in self._pieces]
        return _storable(self._option, "".join(pieces))

    def _text(self, field: _Field, args: Mapping[str, Any]) -> str:
        value: Any = args
        try:
            for step in field.path:
                value = value[int(step)] if isinstance(value, list) else value[step]
        except (LookupError, TypeError, ValueError):
            problem = f"{self._option} is filled from {field.written}, which the arguments do not have."
            raise InvalidArgumentError(problem, f"args.{field.path[0]}") from None
        if isinstance(value, dict | list):
            value = msgspec.json.encode(value, order="sorted").decode()
        elif isinstance(value, float) and value.is_integer() and not field.format:
            # JSON has one kind of number, and clients differ on whether they write 7 or 7.0.
            value = int(value)
        try:
            return format(_CONVERSIONS[field.conversion](value) if field.conversion else value, field.format)
        except (ValueError, TypeError, OverflowError):
            problem = f"{self._option} cannot format {field.written} as {field.format!r}, given its type in JSON."
            raise InvalidArgumentError(problem, f"args.{field.path[0]}") from None


def own_text(option: str, text: object) -> str:
    """Check the text that is given for one job in place of a template."""
    if not isinstance(text, str) or not text:
        raise InvalidArgumentError(f"{option} must be text of 1 to {MAX_TEXT_LENGTH} characters.", option)
    return _storable(option, text)


def _storable(option: str, text: str) -> str:
    if len(text) <= MAX_TEXT_LENGTH and not text.isprintable():
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    # MySQL would ignore a space at the end, and PostgreSQL's lists cannot carry an empty text.
    text = text[:-1] + r"\x20" if text.endswith(" ") else text or '""'
    if len(text) > MAX_TEXT_LENGTH:
        raise InvalidArgumentError(
            f"{option} comes out at {len(text):,} characters, and the limit is {MAX_TEXT_LENGTH}. "
            "Make it of something shorter, such as an id.",
            option,
        )
    return text


def _field(name: str, conversion: str | None, spec: str) -> _Field:
    if not (match := _FIELD.fullmatch(name)):
        raise ValueError(f"{{{name}}} must be a parameter or a field of one, as in {{tenant_id}} or {{order.tenant}}")
    if not _FORMAT.fullmatch(spec) or conversion not in (None, *_CONVERSIONS):
        raise ValueError(f"the format of {{{name}}} must be one for text or numbers, at most 999 wide")
    return _Field(
        name, [match[1], *(dotted or indexed for dotted, indexed in _STEP.findall(match[2]))], conversion, spec
    )


@lru_cache(1024)
def template(option: str, text: str) -> Template:
    return Template(option, text)
