"""Read from a decorator's source how its wrapper calls the function that it wraps.

`functools.wraps` makes a wrapper claim the wrapped function's signature, which is wrong for a decorator that supplies
or adds a parameter. Nothing records the real one, and calling the wrapper to find out would run the user's code.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from types import CodeType, FunctionType
from typing import Any

_Definition = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Forwarding:
    """The defaults describe a wrapper that could not be read, and so may do anything."""

    # How many positional arguments the wrapper passes before and after its `*args`, and which keywords it passes.
    leading: int = 0
    trailing: int = 0
    keywords: frozenset[str] = frozenset()
    # Whether it passes its `**kwargs` on untouched. Otherwise it may add any keyword, or take any out.
    exact: bool = False
    # Whether it picks items from its `*args`, so that arguments must reach it by position.
    indexes_args: bool = False
    # Whether it returns what the function returned, such as a coroutine that has not run. None if that is not known.
    returns_result: bool | None = None
    # The wrapper's own annotations, which `functools.wraps` overwrites.
    annotations: dict[str, str] = field(default_factory=dict)


def forwarding_of(wrapper: Callable[..., Any], wrapped: object) -> Forwarding:
    function: Any = wrapper if isinstance(wrapper, FunctionType) else type(wrapper).__call__
    if not isinstance(function, FunctionType):
        # Wrappers written in C, such as that of `functools.cache`, pass everything through.
        return Forwarding(exact=True, returns_result=True)
    if (definition := _definition(function.__code__)) is None:
        return Forwarding()
    own, nodes = definition.args, list(ast.walk(definition))
    named = [*own.posonlyargs, *own.args, *own.kwonlyargs]
    annotations = {each.arg: ast.unparse(each.annotation) for each in named if each.annotation}
    spellings = set(_spellings(wrapper, function, wrapped))
    calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) in spellings]
    if not calls:
        return Forwarding(annotations=annotations)
    args, kwargs = (each.arg if each else "" for each in (own.vararg, own.kwarg))
    call = calls[-1]
    star = next((n for n, arg in enumerate(call.args) if isinstance(arg, ast.Starred)), len(call.args))
    unpacked = [keyword.value for each in calls for keyword in each.keywords if keyword.arg is None]
    keywords = {frozenset(keyword.arg for keyword in each.keywords if keyword.arg) for each in calls}
    return Forwarding(
        leading=star,
        trailing=len(call.args[star + 1 :]),
        keywords=frozenset.intersection(*keywords),
        exact=len(keywords) == 1 and {node for node in nodes if _is_name(node, kwargs)} == set(unpacked),
        indexes_args=any(isinstance(node, ast.Subscript) and _is_name(node.value, args) for node in nodes),
        returns_result=all(_is_returned(each, nodes) for each in calls),
        annotations=annotations,
    )


@cache
def _definition(code: CodeType) -> _Definition | None:
    with suppress(OSError, SyntaxError):
        node = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
        if isinstance(node, _Definition) and node.name == code.co_name:
            return node
    return None


def _spellings(wrapper: object, function: FunctionType, wrapped: object) -> Iterator[str]:
    """Yield the names by which the wrapper's code can reach the wrapped function."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            if cell.cell_contents is wrapped:
                yield name
    if wrapper is not function:
        yield from (f"self.{name}" for name, value in getattr(wrapper, "__dict__", {}).items() if value is wrapped)


def _is_returned(call: ast.Call, nodes: list[ast.AST]) -> bool:
    """Say whether the call's value is returned as it is, directly or through a variable, or awaited in a coroutine."""
    returned = [node.value for node in nodes if isinstance(node, ast.Return)]
    for node in nodes:
        if isinstance(node, ast.Assign) and node.value is call:
            return any(_is_name(value, ast.unparse(node.targets[0])) for value in returned)
        if isinstance(node, ast.AsyncFunctionDef) and node is not nodes[0] and call in ast.walk(node):
            return any(isinstance(value, ast.Call) and _is_name(value.func, node.name) for value in returned)
    return call in returned


def _is_name(node: ast.AST | None, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name
