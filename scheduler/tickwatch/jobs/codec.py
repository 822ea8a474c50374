"""Turn arguments into JSON and back, so that they arrive as sent or are refused."""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import partial
from pathlib import PurePath
from types import SimpleNamespace, UnionType
from typing import Any

import msgspec

from tickwatch.errors import ConfigurationError, InvalidArgumentError, did_you_mean

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 64

# From Python 3.14 annotations are evaluated when they are first read, which may be too early.
_LAZY_ANNOTATIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _LAZY_ANNOTATIONS["annotation_format"] = Format.FORWARDREF

_PLAIN = frozenset({int, str, bool, type(None)})
_SEQUENCES = (list, tuple, set, frozenset)


def _enc_hook(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


def _dec_hook(kind: Any, value: Any) -> Any:
    if kind is object:
        return value
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return kind(value)
    if hasattr(kind, "model_validate"):
        return kind.model_validate(value)
    raise TypeError(f"a {getattr(kind, '__name__', kind)} cannot be read from JSON")


_encode = msgspec.json.Encoder(enc_hook=_enc_hook).encode


def check_depth(value: object, field: str, room: int = MAX_DEPTH) -> None:
    if isinstance(value, dict):
        value = value.values()
    elif not isinstance(value, _SEQUENCES):
        return
    if room == 0:
        raise InvalidArgumentError(f"{field} is nested more than {MAX_DEPTH} deep.", field)
    for item in value:
        if type(item) not in _PLAIN:
            check_depth(item, field, room - 1)


def to_json(value: object, field: str) -> str:
    """Encode a value within the limits on size and depth."""
    try:
        data = _encode(value)
    except RecursionError:
        raise InvalidArgumentError(f"{field} is nested more than {MAX_DEPTH} deep.", field) from None
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
        raise InvalidArgumentError(f"{field} cannot be stored: {error}.", field) from None
    if len(data) > MAX_BYTES:
        raise InvalidArgumentError(
            f"{field} takes {len(data):,} bytes, and the limit is {MAX_BYTES:,}. Pass a reference to the data.", field
        )
    if len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        check_depth(msgspec.json.decode(data), field)
    return data.decode()


def to_plain_json(value: Mapping[str, Any], field: str) -> str:
    """Encode a mapping that will be read back without annotations."""
    text = to_json(_as_dict(value, field), field)
    _check_arrival(value, msgspec.json.decode(text), field, "Use only JSON's own types here.")
    return text


def to_loose_json(args: Mapping[str, Any]) -> str:
    """Encode arguments whose annotations are not at hand: they will convert what JSON has no type for."""
    text = to_json(_as_dict(args, "args"), "args")
    _check_finite(args)
    return text


class Codec:
    """The arguments of one handler."""

    def __init__(self, function: Callable[..., Any], skip_self: bool = False) -> None:
        self._scope = _globals_of(function)
        self._decoders: dict[str, msgspec.json.Decoder[Any]] = {}
        parameters = list(inspect.signature(function, **_LAZY_ANNOTATIONS).parameters.values())[skip_self:]
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise ConfigurationError(f"Arguments are stored by name, so a handler cannot take {parameter}.")
        self._annotations = {p.name: Any if p.annotation is p.empty else p.annotation for p in parameters}
        self._named = {p.name: p for p in parameters if p.kind is not p.VAR_KEYWORD}
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
        # Names with the plain types of their values, where it is the types alone that decide whether they arrive.
        self._proven: set[tuple[object, ...]] = set()
        self._positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        self.required = frozenset(name for name, p in self._named.items() if p.default is p.empty)

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = dict(zip(self._positional, args, strict=False))
        if len(named) < len(args):
            raise InvalidArgumentError(f"The handler takes {len(named)} positional arguments, not {len(args)}.")
        if twice := named.keys() & kwargs.keys():
            raise InvalidArgumentError(f"Argument {twice.pop()!r} was given twice.")
        return named | kwargs

    def encode(self, args: Mapping[str, Any]) -> str:
        """Encode Python values, and refuse any that the handler would not receive unchanged."""
        text = to_json(args if type(args) is dict else _as_dict(args, "args"), "args")
        shape = (*args, *map(type, args.values()))
        if shape not in self._proven:
            _check_arrival(args, self.decode(text), "args", "Annotate the parameter with the type that you send.")
            if all(type(value) in _PLAIN and self._unconstrained(name) for name, value in args.items()):
                self._proven.add(shape)
        return text

    def encode_each(self, many: Iterable[Mapping[str, Any]]) -> Iterator[str]:
        """Like `encode` for each, and quicker for those that cannot be nested, too large or changed on the way."""
        proven = self._proven
        for args in many:
            if type(args) is dict and (*args, *map(type, args.values())) in proven:
                try:
                    if len(data := _encode(args)) <= MAX_BYTES:
                        yield data.decode()
                        continue
                except (ValueError, OverflowError):
                    pass
            yield self.encode(args)

    def convert(self, args: Mapping[str, Any]) -> str:
        """Encode values that may already be in their JSON form, such as a date as text."""
        text = to_loose_json(args)
        self.decode(text)
        return text

    def decode(self, text: str) -> dict[str, Any]:
        args: dict[str, Any] = _decode_raw(text)
        decoders = self._decoders
        for name, raw in args.items():
            decoder = decoders.get(name) or self._decoder(name)
            try:
                args[name] = decoder.decode(raw)
            except msgspec.ValidationError as error:
                raise InvalidArgumentError(f"Argument {name!r} does not fit: {error}.", f"args.{name}") from None
        if not args.keys() >= self.required:
            missing = min(self.required - args.keys())
            raise InvalidArgumentError(f"Argument {missing!r} is missing.", f"args.{missing}")
        return args

    def _unconstrained(self, name: str) -> bool:
        if name not in self._named:
            return False
        kind = self._decoder(name).type
        choices = typing.get_args(kind) if isinstance(kind, UnionType) else [kind]
        return kind is Any or all(isinstance(each, type) and each in _PLAIN for each in choices)

    def _decoder(self, name: str) -> msgspec.json.Decoder[Any]:
        """Built on first use: an annotation may name a class further down, or belong to a parameter never sent."""
        parameter = name if name in self._named else self._rest
        if parameter is None:
            hint = did_you_mean(name, self._named)
            raise InvalidArgumentError(f"The handler has no parameter {name!r}.{hint}", f"args.{name}")
        if parameter not in self._decoders:
            holder = SimpleNamespace(__annotations__={parameter: self._annotations[parameter]})
            try:
                kind = typing.get_type_hints(holder, self._scope, include_extras=True)[parameter]
                self._decoders[parameter] = msgspec.json.Decoder(kind, dec_hook=_dec_hook)
            except (NameError, TypeError) as error:
                raise ConfigurationError(f"The annotation of parameter {parameter!r} cannot be used: {error}") from None
        return self._decoders[parameter]


def _globals_of(function: Any) -> dict[str, Any]:
    function = inspect.unwrap(function)
    return _globals_of(function.func) if isinstance(function, partial) else getattr(function, "__globals__", {})


def _as_dict(value: object, field: str) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise InvalidArgumentError(f"{field} must map names to values.", field)
    return dict(value)


_decode_raw = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def _check_finite(value: object) -> None:
    if isinstance(value, float) and value - value != 0:
        raise InvalidArgumentError(f"args holds {value}, which JSON cannot express.")
    if isinstance(value, (Mapping, *_SEQUENCES)):
        for item in value.values() if isinstance(value, Mapping) else value:
            _check_finite(item)


def _check_arrival(sent: Mapping[str, Any], received: Mapping[str, Any], field: str, advice: str) -> None:
    for name, value in sent.items():
        if name not in received:
            raise InvalidArgumentError(f"{field} must map names to values.", field)
        arrived = received[name]
        if not (type(value) is type(arrived) and type(value) in _PLAIN) and not _same(value, arrived):
            raise InvalidArgumentError(
                f"{field}[{name!r}] is {value!r:.80} but would arrive as {arrived!r:.80}. {advice}", f"{field}.{name}"
            )


def _same(sent: Any, arrived: Any) -> bool:
    kind = type(sent)
    if kind is not type(arrived):
        # As in type checking, an int will do for a float.
        return kind is int and type(arrived) is float and sent == arrived
    if isinstance(sent, dict):
        return _same(list(sent), list(arrived)) and all(map(_same, sent.values(), arrived.values()))
    if isinstance(sent, list | tuple):
        return len(sent) == len(arrived) and all(map(_same, sent, arrived))
    if isinstance(sent, datetime):
        # Equality across zones is always false inside a repeated hour.
        return bool(sent.isoformat() == arrived.isoformat())
    if dataclasses.is_dataclass(sent):
        return all(_same(getattr(sent, f.name), getattr(arrived, f.name)) for f in dataclasses.fields(sent))
    return bool(sent == arrived)
