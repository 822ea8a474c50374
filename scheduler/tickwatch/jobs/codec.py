"""Turn arguments into JSON and back, so that they arrive as sent or are refused."""

import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import wraps
from inspect import Parameter
from types import UnionType
from typing import Any

import msgspec

from tickwatch.errors import ConfigurationError, InvalidArgumentError, did_you_mean
from tickwatch.jobs.arrival import PLAIN, SEQUENCES, Leeway, check_arrival, check_finite
from tickwatch.jobs.conversions import Decode, decoder_for, resolve, to_builtin, to_readable_builtin
from tickwatch.jobs.signature import POSITIONAL, VARIADIC, signature_of

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 64

_encode = msgspec.json.Encoder(enc_hook=to_builtin).encode
_encode_readable = msgspec.json.Encoder(enc_hook=to_readable_builtin).encode
_decode_raw = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def check_depth(value: object, field: str, room: int = MAX_DEPTH) -> None:
    if isinstance(value, dict):
        value = value.values()
    elif not isinstance(value, SEQUENCES):
        return
    if room == 0:
        raise InvalidArgumentError(f"{field} is nested more than {MAX_DEPTH} deep.", field)
    for item in value:
        if type(item) not in PLAIN:
            check_depth(item, field, room - 1)


def to_json(value: object, field: str, *, read_back: bool = False) -> str:
    """Encode a value within the limits on size and depth. With `read_back`, refuse a model that would not return."""
    try:
        data = _encode_readable(value) if read_back else _encode(value)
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
    text = to_json(as_dict(value, field), field)
    for sent, (name, arrived) in zip(value.values(), msgspec.json.decode(text).items(), strict=True):
        advice = "Use only JSON's own types here."
        check_arrival(sent, arrived, Leeway(), f"{field}[{name!r}]", f"{field}.{name}", advice)
    return text


def to_loose_json(args: Mapping[str, Any]) -> str:
    """Encode arguments whose annotations are not at hand: they will convert what JSON has no type for."""
    text = to_json(as_dict(args, "args"), "args", read_back=True)
    check_finite(args)
    return text


def as_dict(value: object, field: str) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise InvalidArgumentError(f"{field} must map names to values.", field)
    return dict(value)


class Codec:
    """The arguments of one handler. They are stored by name, and those of `*items` as a list under `items`."""

    def __init__(self, function: Callable[..., Any], skip_self: bool = False) -> None:
        self.signature = signature = signature_of(function).without(skip_self)
        self._parameters = {each.name: each for each in signature.parameters}
        self._star, self._rest = (next((p.name for p in signature.parameters if p.kind is k), None) for k in VARIADIC)
        self._positional = [each for each in signature.parameters if each.kind in POSITIONAL]
        self._positional_names = [each.name for each in self._positional]
        # The parameters that an argument can be stored under.
        self.named = {name: each for name, each in self._parameters.items() if name != self._rest}
        without_default = {name for name, each in self.named.items() if each.default is Parameter.empty}
        self.required = frozenset(without_default - signature.optional - {self._star})
        self._types: dict[str, Any] = {}
        self._decoders: dict[str, Decode] = {}
        # The shapes of call (names, then plain types) that have arrived unchanged before, and so always will.
        self._proven: set[tuple[object, ...]] = set()

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if self._star in kwargs:
            raise InvalidArgumentError(f"The handler takes *{self._star}, so no keyword argument can have that name.")
        if not args:
            return kwargs
        named = dict(zip(self._positional_names, args, strict=False))
        if len(named) < len(args):
            if self._star is None:
                raise InvalidArgumentError(f"The handler takes {len(named)} positional arguments, not {len(args)}.")
            named[self._star] = list(args[len(named) :])
        if not kwargs:
            return named
        if twice := named.keys() & kwargs.keys():
            raise InvalidArgumentError(f"Argument {twice.pop()!r} was given twice.")
        return named | kwargs

    def taking_names(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function that takes what `decode` returns as keywords, and passes on by position what must be."""
        only = [n for n, each in enumerate(self._positional, 1) if each.kind is Parameter.POSITIONAL_ONLY]
        if self._star is None and not only:
            return function

        @wraps(function)
        def call(**named: Any) -> Any:
            extra = named.pop(self._star, []) if self._star else []
            leading = self._positional[: None if extra else max(only, default=0)]
            while not extra and leading and leading[-1].name not in named:
                leading.pop()
            for missing in (each for each in leading if each.name not in named and each.default is Parameter.empty):
                raise InvalidArgumentError(f"Argument {missing.name!r} is missing.", f"args.{missing.name}")
            return function(*[named.pop(each.name, each.default) for each in leading], *extra, **named)

        return call

    def encode(self, args: Mapping[str, Any]) -> str:
        """Encode Python values, and refuse any that the handler would not receive unchanged."""
        text = to_json(args if type(args) is dict else as_dict(args, "args"), "args", read_back=True)
        shape = (*args, *map(type, args.values()))
        if shape not in self._proven:
            self._check_arrival(args, text, json_forms=False)
            if all(type(value) in PLAIN and self._unconstrained(name) for name, value in args.items()):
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
        """Like `encode`, but a value may already be in its JSON form, such as a date as text."""
        text = to_loose_json(args)
        self._check_arrival(args, text, json_forms=True)
        return text

    def decode(self, text: str) -> dict[str, Any]:
        args: dict[str, Any] = _decode_raw(text)
        decoders = self._decoders
        for name, raw in args.items():
            decode = decoders.get(name) or self._decoder(name)
            try:
                args[name] = decode(raw)
            except (msgspec.ValidationError, ValueError) as error:
                raise InvalidArgumentError(f"Argument {name!r} does not fit: {error}.", f"args.{name}") from None
        if not args.keys() >= self.required:
            missing = min(self.required - args.keys())
            raise InvalidArgumentError(f"Argument {missing!r} is missing.", f"args.{missing}")
        return args

    def problems(self) -> Iterator[str]:
        """Describe each annotation that cannot be used. A job that passes such an argument would fail."""
        for name in self._parameters:
            try:
                self._decoder(name)
            except ConfigurationError as error:
                yield str(error)

    def _check_arrival(self, args: Mapping[str, Any], text: str, json_forms: bool) -> None:
        received = self.decode(text)
        for name, sent in as_dict(args, "args").items():
            sent = list(sent) if name == self._star and isinstance(sent, tuple) else sent
            leeway = Leeway(self._types[self._parameter_of(name)] not in (Any, object, list[Any]), json_forms)
            advice = "Annotate the parameter with the type that you send."
            check_arrival(sent, received[name], leeway, f"args[{name!r}]", f"args.{name}", advice)

    def _unconstrained(self, name: str) -> bool:
        if name not in self.named:
            return False
        kind = self._types[name]
        choices = typing.get_args(kind) if isinstance(kind, UnionType) else [kind]
        return kind is Any or all(isinstance(each, type) and each in PLAIN for each in choices)

    def _parameter_of(self, name: str) -> str:
        if (parameter := name if name in self.named else self._rest) is None:
            hint = did_you_mean(name, self.named)
            raise InvalidArgumentError(f"The handler has no parameter {name!r}.{hint}", f"args.{name}")
        return parameter

    def _decoder(self, name: str) -> Decode:
        """Built on first use: an annotation may name a class further down, or belong to a parameter never sent."""
        parameter = self._parameter_of(name)
        if parameter not in self._decoders:
            try:
                kind = resolve(self._parameters[parameter].annotation)
                self._types[parameter] = list[kind] if parameter == self._star else kind  # type: ignore[valid-type]
                self._decoders[parameter] = decoder_for(self._types[parameter])
            except (NameError, AttributeError, SyntaxError, TypeError) as error:
                raise ConfigurationError(f"The annotation of parameter {parameter!r} cannot be used: {error}") from None
        return self._decoders[parameter]
