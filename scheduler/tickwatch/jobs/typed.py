"""Read values that a person has typed, on the command line or in the console."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from tickwatch.errors import InvalidArgumentError
from tickwatch.jobs.codec import Codec

_NOT_JSON = (msgspec.DecodeError, RecursionError, UnicodeError)


def read_value(text: str) -> Any:
    """A value is JSON if it reads as JSON, and otherwise text."""
    try:
        return msgspec.json.decode(text)
    except _NOT_JSON:
        return text


def read_typed(texts: Mapping[str, str], codec: Codec | None) -> dict[str, Any]:
    """An argument is JSON if it reads as JSON and the parameter takes that, and otherwise text."""
    arguments: dict[str, Any] = dict(texts)
    for name, text in texts.items():
        with suppress(*_NOT_JSON):
            # Decoded only to check it. The text is passed on, so that a number keeps its digits.
            msgspec.json.decode(text)
            value = msgspec.Raw(text.strip())
            if codec is None or _fits(codec, name, value):
                arguments[name] = value
    return arguments


def _fits(codec: Codec, name: str, value: object) -> bool:
    try:
        codec.convert({name: value})
    except InvalidArgumentError as error:
        return error.field != f"args.{name}"
    return True
