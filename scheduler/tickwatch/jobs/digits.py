"""Keep the digits of numbers in stored arguments. A float drops those past the 17th, and trailing zeros."""

import re
from decimal import Decimal
from typing import Any

import msgspec

_MAY_HAVE_FLOAT = re.compile(r"\d[.eE]|\d{19}").search
_decode_decimals = msgspec.json.Decoder(float_hook=Decimal).decode


class _Arguments(dict[str, Any]):
    """Decoded arguments that remember their JSON."""

    text: str


def decode_arguments(text: str) -> dict[str, Any]:
    """Decode as usual, in a way that lets `text_of` return the numbers as they were written."""
    args: dict[str, Any] = msgspec.json.decode(text)
    if _MAY_HAVE_FLOAT(text):
        args = kept = _Arguments(args)
        kept.text = text
    return args


def text_of(args: dict[str, Any]) -> str:
    """Return the JSON of arguments that came from `decode_arguments` and have not been changed."""
    return args.text if isinstance(args, _Arguments) else msgspec.json.encode(args).decode()


def have_same_values(one: str, other: str) -> bool:
    """Compare JSON whatever its order of keys, with every digit of its numbers."""
    return one == other or _comparable(_decode_decimals(one)) == _comparable(_decode_decimals(other))


def _comparable(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _comparable(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_comparable(each) for each in value]
    # With its type, since Python takes true, 1 and 1.0 for equal.
    return type(value), value
