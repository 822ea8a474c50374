"""Send many structs as a table. A value that all of them share goes once, since the database parses what it is sent."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from msgspec import Struct, defstruct
from msgspec.structs import astuple
from sqlalchemy import Subquery, case, literal_column, select

from tickwatch.store.dialects.base import param

Columns = dict[str, Sequence[Any]]


def split(structs: Sequence[Any]) -> tuple[Columns, dict[str, Any]]:
    """Return the first field and those that vary, as columns, and the parameters that `completed` needs."""
    first, *others = zip(structs[0].__struct_fields__, zip(*map(astuple, structs), strict=True), strict=True)
    varying: Columns = dict([first])
    values: dict[str, Any] = {}
    for name, each in others:
        if varies := each[0] != each[-1] or each.count(each[0]) < len(each):
            varying[name] = each
        values[f"varies_{name}"], values[f"same_{name}"] = int(varies), None if varies else each[0]
    return varying, values


def completed(varying: Subquery, types: Mapping[str, Any]) -> Subquery:
    """Fill in the shared values of a table that was sent without them."""
    first, *others = types
    filled = (
        case(
            (param(f"varies_{name}") == literal_column("1"), varying.c[name]), else_=param(f"same_{name}", types[name])
        ).label(name)
        for name in others
    )
    return select(varying.c[first], *filled).subquery("given")


def as_rows(columns: Columns) -> list[Struct]:
    return list(map(_row_type(tuple(columns)), *columns.values()))


@cache
def _row_type(names: tuple[str, ...]) -> type[Struct]:
    return defstruct("Row", [(name, Any, None) for name in names], omit_defaults=True, gc=False)
