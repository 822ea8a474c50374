"""Send lists to PostgreSQL as text, and read them there as arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import ARRAY, JSON, BigInteger, ColumnElement, Subquery, Text, TypeDecorator, cast, func, select

from tickwatch.store.dialects.base import JsonParameter, Line, param

# Neither a name nor JSON can hold this character.
_BETWEEN_LINES = "\x1e"


class _ArrayText(TypeDecorator[Sequence[int | None]]):
    """psycopg adapts a list item by item, which is many times slower than this."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Sequence[int | None] | None, dialect: object) -> str:
        return "{" + msgspec.json.encode(value)[1:-1].decode() + "}"


class _LinesText(TypeDecorator[Sequence[str | None]]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Sequence[str | None] | None, dialect: object) -> str:
        return _BETWEEN_LINES.join([each or "" for each in value or ()])


def integers(name: str) -> ColumnElement[Any]:
    """Read a parameter that is a list of integers and Nones as an array."""
    return cast(param(name, _ArrayText), ARRAY(BigInteger))


def texts(name: str) -> ColumnElement[Any]:
    """Read a parameter that is a list of names or JSON texts as an array, with NULL for each that is empty."""
    return func.string_to_array(param(name, _LinesText), func.chr(ord(_BETWEEN_LINES)), "")


def _free_texts(name: str) -> ColumnElement[Any]:
    """Read a parameter that is a list of any strings and Nones as an array."""
    items = func.json_array_elements_text(cast(param(name, JsonParameter), JSON))
    return func.array(select(items).scalar_subquery())


def table(types: Mapping[str, Any]) -> Subquery:
    """Read one parameter for each column as a table. For many rows this is quicker than `Dialect.rows`."""
    readers = {BigInteger: integers, Line: texts, Text: _free_texts}
    # In a select list, `unnest` stores nothing on the way. It pads shorter arrays with NULL.
    return select(*(func.unnest(readers[kind](name)).label(name) for name, kind in types.items())).subquery("lists")
