"""Send lists to PostgreSQL as text, and read them there as arrays."""

from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import ARRAY, BigInteger, ColumnElement, Text, TypeDecorator, cast, func

from tickwatch.store.dialects.base import param

# Neither a name nor JSON can hold this character.
_BETWEEN_LINES = "\x1e"


class _ArrayText(TypeDecorator[Sequence[int | None]]):
    """psycopg adapts a list item by item, which is many times slower than this."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Sequence[int | None] | None, dialect: object) -> str:
        return "{" + msgspec.json.encode(value)[1:-1].decode() + "}"


class _LinesText(TypeDecorator[Sequence[str]]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Sequence[str] | None, dialect: object) -> str:
        return _BETWEEN_LINES.join(value or ())


def integers(name: str) -> ColumnElement[Any]:
    """Read a parameter that is a list of integers and Nones as an array."""
    return cast(param(name, _ArrayText), ARRAY(BigInteger))


def texts(name: str) -> ColumnElement[Any]:
    """Read a parameter that is a list of names or JSON texts as an array, with NULL for each that is empty."""
    return func.string_to_array(param(name, _LinesText), func.chr(ord(_BETWEEN_LINES)), "")
