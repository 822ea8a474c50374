"""Check what `Config` reads and add the flags, to give `Settings`. A flag beats a variable, which beats the file."""

import os
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any, get_type_hints

import msgspec

from tickwatch.clock import to_seconds
from tickwatch.config import VARIABLE_PREFIX, Config, combine, variable_of
from tickwatch.errors import ConfigurationError, InvalidArgumentError, did_you_mean
from tickwatch_service.settings import SETTINGS, Settings, flags_of

_TYPES = get_type_hints(Settings)
_FILE_KEYS = [*(name for name in SETTINGS if name != "config"), "tasks"]
_CHOICES = {"log_level": ("debug", "info", "warning", "error", "critical"), "log_format": ("text", "json")}
_EXPECTED = {"switch": "true or false", "list": "a list of texts", "paths": "a list of paths", "table": "a table"}
# A list of alert URLs is split only before a scheme, because an Apprise URL may itself contain commas.
_BETWEEN_URLS = re.compile(r"[,\s]+(?=[A-Za-z][\w+.-]*://)")


def resolve_settings(flags: Mapping[str, Any]) -> Settings:
    """`flags` holds the text of each flag that was given, or a list for one that can be repeated."""
    config = Config(flags.get("config"))
    _refuse_unknown_keys(config)
    values = {name: combine(_values(name, config, flags)) for name in _FILE_KEYS}
    return Settings(
        **{name: value for name, value in values.items() if value is not None},
        config=str(config.path) if config.path else None,
        folder=config.folder,
        flagged=frozenset(flags),
    )


def mistyped_variables() -> Iterator[str]:
    """Yield a warning for each near miss. It is no error: Kubernetes and others also set variables with our prefix."""
    known = [name.upper() for name in SETTINGS]
    for variable in os.environ:
        name = variable.removeprefix(VARIABLE_PREFIX)
        if name != variable and name not in known and (close := get_close_matches(name, known, 1, 0.8)):
            yield f"{variable} is not a setting, and is ignored. Did you mean {variable_of(close[0])}?"


def _refuse_unknown_keys(config: Config) -> None:
    for name, key in config.file_keys.items():
        if name not in _FILE_KEYS:
            hint = did_you_mean(name.lower(), _FILE_KEYS)
            raise ConfigurationError(f"{config.path}: there is no setting {key!r}.{hint}")


def _values(name: str, config: Config, flags: Mapping[str, Any]) -> Iterator[Any]:
    """Yield the setting's checked value from the file, the variable and the flag, where each has one."""
    for value, source, in_file in config.given(name, is_table=name in SETTINGS and SETTINGS[name].kind == "table"):
        if in_file:
            yield _anchored(name, _checked(name, value, source), config)
        # Kubernetes sets TICKWATCH_PORT=tcp://… in every pod that can see a service named tickwatch.
        elif name in SETTINGS and not (name == "port" and value.startswith("tcp://")):
            yield _checked(name, _from_variable(name, value), source)
    if name in flags:
        yield _checked(name, _from_flag(name, flags[name]), flags_of(name)[0])


def _anchored(name: str, value: Any, config: Config) -> Any:
    """Make a file's relative paths mean the same from any working directory."""
    if name == "database_url":
        return config.anchored_url(value)
    if name == "app" and value.partition(":")[0].endswith(".py"):
        return str(config.folder / os.path.expanduser(value))
    if name in SETTINGS and SETTINGS[name].kind == "paths":
        return tuple(str(config.folder / os.path.expanduser(path)) for path in value)
    return value


def _from_variable(name: str, value: Any) -> Any:
    if SETTINGS[name].kind in ("list", "paths"):
        return _BETWEEN_URLS.split(value) if name == "alert_urls" else _items(value)
    return value


def _from_flag(name: str, value: Any) -> Any:
    if SETTINGS[name].kind == "table":
        if not all("=" in pair for pair in value):
            raise ConfigurationError(f"{flags_of(name)[0]} takes {SETTINGS[name].metavar}.")
        return dict(pair.split("=", 1) for pair in value)
    return _items(",".join(value)) if name == "queue" else value


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _checked(name: str, value: Any, source: str) -> Any:
    kind = SETTINGS[name].kind if name in SETTINGS else "table"
    try:
        if kind == "duration":
            return to_seconds(value, source)
        if kind in ("list", "paths") and isinstance(value, str):
            value = [value]
        value = msgspec.convert(value, _TYPES[name], strict=False)
    except InvalidArgumentError:
        raise ConfigurationError(f"{source} must be a duration, such as 30, 15m or 2h. Got {value!r}.") from None
    except msgspec.ValidationError:
        # The message quotes the bad value only for a numeric setting, since a text setting may hold a secret.
        numbers = {int: "a whole number", int | None: "a whole number", float | None: "a number"}
        if number := numbers.get(_TYPES[name]):
            raise ConfigurationError(f"{source} must be {number}. Got {value!r}.") from None
        expected = "tables, each headed [tasks.NAME]" if name == "tasks" else _EXPECTED.get(kind, "text")
        raise ConfigurationError(f"{source} must be {expected}.") from None
    if name in _CHOICES and (value := str(value).lower()) not in _CHOICES[name]:
        raise ConfigurationError(f"{source} cannot be {value!r}. Choose from {', '.join(_CHOICES[name])}.")
    if name == "port" and value not in range(65536):
        raise ConfigurationError(f"{source} must be from 0 to 65535. Got {value}.")
    # An empty host would mean every interface.
    if value == "" and name in ("host", "app", "database_url", "token"):
        raise ConfigurationError(f"{source} is empty. Give it a value, or leave it out.")
    return value
