"""Combine flags, variables and the config file into `Settings`, in that order of precedence."""

import os
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

from tickwatch.clock import to_seconds
from tickwatch.config import anchored_url, find_config, read_config, table_variable
from tickwatch.errors import ConfigurationError, InvalidArgumentError, did_you_mean
from tickwatch_service.settings import SETTINGS, Settings, flags_of, variable_of

_TYPES = get_type_hints(Settings)
_CHOICES = {"log_level": ("debug", "info", "warning", "error", "critical"), "log_format": ("text", "json")}
_EXPECTED = {"switch": "true or false", "list": "a list of texts", "paths": "a list of paths", "table": "a table"}
# Apprise's URLs may hold commas of their own.
_BETWEEN_URLS = re.compile(r"[,\s]+(?=[A-Za-z][\w+.-]*://)")


def resolve_settings(flags: Mapping[str, Any]) -> Settings:
    """`flags` holds the text of each flag that was given, or a list for one that can be repeated."""
    config = find_config(flags.get("config"))
    values: dict[str, Any] = {}
    for name, value, source in (*_from_file(config), *_from_environment(), *_from_flags(flags)):
        checked = _checked(name, value, source)
        values[name] = values.get(name, {}) | checked if isinstance(checked, dict) else checked
    return Settings(**values, config=str(config) if config else None, flagged=frozenset(flags))


def mistyped_variables() -> Iterator[str]:
    """Warn rather than refuse: other programs, Kubernetes among them, also set variables with our prefix."""
    known = [name.upper() for name in SETTINGS]
    for variable in os.environ:
        name = variable.removeprefix("TICKWATCH_")
        if name != variable and name not in known and (close := get_close_matches(name, known, 1, 0.8)):
            yield f"{variable} is not a setting, and is ignored. Did you mean {variable_of(close[0])}?"


def _from_file(config: Path | None) -> Iterator[tuple[str, Any, str]]:
    if config is None:
        return
    known = [*SETTINGS.keys() - {"config"}, "tasks"]
    for key, value in read_config(config).items():
        name = key.replace("-", "_")
        if name not in known:
            raise ConfigurationError(f"{config}: there is no setting {key!r}.{did_you_mean(name.lower(), known)}")
        source = f"{config}: {key}"
        yield name, _anchored(name, _checked(name, value, source), config.parent), source


def _anchored(name: str, value: Any, folder: Path) -> Any:
    """Make a file's relative paths mean the same from any working directory."""
    if name == "database_url":
        return anchored_url(value, folder)
    if name == "app" and value.partition(":")[0].endswith(".py"):
        return str(folder / os.path.expanduser(value))
    if name in SETTINGS and SETTINGS[name].kind == "paths":
        return [str(folder / os.path.expanduser(path)) for path in value]
    return value


def _from_environment() -> Iterator[tuple[str, Any, str]]:
    for name, setting in SETTINGS.items():
        variable = variable_of(name)
        text = os.environ.get(variable, "").strip()
        # Kubernetes sets TICKWATCH_PORT=tcp://… in every pod that can see a service named tickwatch.
        if not text or name == "config" or (name == "port" and text.startswith("tcp://")):
            continue
        value: Any = text
        if setting.kind in ("list", "paths"):
            value = _BETWEEN_URLS.split(text) if name == "alert_urls" else _items(text)
        elif setting.kind == "table":
            value = table_variable(name)
        yield name, value, variable


def _from_flags(flags: Mapping[str, Any]) -> Iterator[tuple[str, Any, str]]:
    for name, value in flags.items():
        flag = flags_of(name)[0]
        if SETTINGS[name].kind == "table":
            if not all("=" in pair for pair in value):
                raise ConfigurationError(f"{flag} takes {SETTINGS[name].metavar}.")
            value = dict(pair.split("=", 1) for pair in value)
        elif name == "queue":
            value = _items(",".join(value))
        if name != "config":
            yield name, value, flag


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
        # Only a number is repeated, since text may be a secret.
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
