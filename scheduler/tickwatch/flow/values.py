"""How the results of steps and children are stored and read back, and how a call's arguments are recognised."""

import hashlib
import typing
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import msgspec

from tickwatch.flow.errors import WorkflowError
from tickwatch.jobs.conversions import Decode, decoder_for, resolve, to_builtin
from tickwatch.jobs.signature import Signature, signature_of

# Arguments up to this long stand for themselves, which saves hashing them.
_SHORT = 40


class Returns(NamedTuple):
    """What calling a function gives."""

    decode: Decode
    is_async: bool

    def read(self, text: str | None, kind: str, name: str) -> Any:
        try:
            return self.decode(text or "null")
        except (msgspec.ValidationError, ValueError, TypeError) as error:
            raise WorkflowError(f"The result of {kind} {name!r} does not fit its return annotation: {error}.") from None


_UNANNOTATED = Returns(msgspec.json.decode, False)
_known: WeakKeyDictionary[object, Returns] = WeakKeyDictionary()


def returns_of(function: Callable[..., Any]) -> Returns:
    # Partials, bound methods and lambdas are usually made anew for each call.
    while isinstance(function, partial | MethodType):
        function = function.func if isinstance(function, partial) else function.__func__
    if getattr(function, "__name__", None) == "<lambda>":
        return _UNANNOTATED
    with suppress(KeyError, TypeError):
        return _known[function]
    try:
        found = Returns(decoder_for(function), False) if isinstance(function, type) else None
        found = found or returns_from(signature_of(function), getattr(function, "__qualname__", repr(function)))
    except (TypeError, ValueError):
        # Some built-in functions have no signature.
        return _UNANNOTATED
    with suppress(TypeError):
        _known[function] = found
    return found


def returns_from(signature: Signature, name: str) -> Returns:
    try:
        kind = resolve(signature.returns)
        if typing.get_origin(kind) in (Awaitable, Coroutine):
            kind = typing.get_args(kind)[-1]
        decode = decoder_for(Any if kind in (typing.NoReturn, typing.Never, typing.Self) else kind)
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise WorkflowError(f"The return annotation of {name} cannot be used: {error}") from None
    return Returns(decode, signature.gives == "coroutine")


def _keeping_sets(value: Any) -> Any:
    return value.model_dump() if hasattr(value, "model_dump") else to_builtin(value)


_encode_sorted = msgspec.json.Encoder(enc_hook=_keeping_sets, order="deterministic").encode


def digest_of(args: object) -> str:
    """Return a short text that is the same for equal arguments, in whatever order a process keeps sets and dicts."""
    try:
        data = _encode_sorted(args)
    except TypeError:
        data = _in_order(args)
    return data.decode() if len(data) <= _SHORT else hashlib.blake2b(data, digest_size=16).hexdigest()


def _in_order(value: Any) -> bytes:
    """Encode what msgspec cannot sort by itself, such as a dict with numbers for keys or a set of enums."""
    if isinstance(value, dict):
        return b"{%b}" % b",".join(sorted(_in_order(key) + b":" + _in_order(item) for key, item in value.items()))
    if isinstance(value, set | frozenset):
        return b"[%b]" % b",".join(sorted(map(_in_order, value)))
    if isinstance(value, list | tuple):
        return b"[%b]" % b",".join(map(_in_order, value))
    if names := getattr(value, "__dataclass_fields__", None) or getattr(value, "__struct_fields__", None):
        return _in_order({name: getattr(value, name) for name in names})
    return _in_order(value.model_dump()) if hasattr(value, "model_dump") else msgspec.json.encode(value, enc_hook=str)
