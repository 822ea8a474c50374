"""Find and read tickwatch.toml, or [tool.tickwatch] in pyproject.toml, for the command and your own programs alike."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec

from tickwatch.errors import ConfigurationError

FILE_NAME = "tickwatch.toml"
DEFAULT_DATABASE = "tickwatch.db"
MAX_BYTES = 4 * 1024 * 1024


class Config:
    """What an app takes where its code says nothing: a variable, then the config file, then the default."""

    def __init__(self) -> None:
        self.path = find_config()
        self._table = {key.replace("-", "_"): v for key, v in read_config(self.path).items()} if self.path else {}
        self._folder = self.path.parent if self.path else _working_directory() or Path()

    def text(self, name: str) -> str | None:
        return _variable(name) or self._from_file(name, str, "text")

    def database_url(self) -> str:
        written = self._from_file("database_url", str, "text")
        return _variable("database_url") or anchored_url(written or f"sqlite:///{DEFAULT_DATABASE}", self._folder)

    def defaults(self) -> dict[str, Any]:
        return (self._from_file("defaults", dict, "a table") or {}) | table_variable("defaults")

    def _from_file(self, name: str, kind: type, expected: str) -> Any:
        value = self._table.get(name)
        if value is not None and not isinstance(value, kind):
            raise ConfigurationError(f"{self.path}: {name} must be {expected}.")
        return value


def find_config(given: str | None = None) -> Path | None:
    """Return the file that was named, or else the nearest in the working directory or above it."""
    if given := given or _variable("config"):
        return Path(given).expanduser().absolute()
    if (here := _working_directory()) is None:
        return None
    # A config file runs code, so one that a stranger left in a folder such as /tmp is passed over.
    trusted = {0, os.geteuid(), os.stat(os.curdir).st_uid}
    for folder in (here, *here.parents):
        for path in (folder / FILE_NAME, folder / "pyproject.toml"):
            usable = os.path.isfile(path) and (folder == here or path.stat().st_uid in trusted)
            if usable and (path.name == FILE_NAME or our_table(_parsed(path)) is not None):
                return path
    return None


def read_config(path: Path) -> dict[str, Any]:
    document = _parsed(path)
    table = our_table(document)
    if table is None and path.name == "pyproject.toml":
        raise ConfigurationError(f"{path} has no [tool.tickwatch] table. Add one, or name another file.")
    return document if table is None else table


def anchored_url(url: str, folder: Path) -> str:
    """Make the relative path of a SQLite URL mean the same from any working directory."""
    match = re.fullmatch(r"(sqlite[\w+]*:///)([^/~:].*)", url)
    return f"{match[1]}{folder / match[2]}" if match else url


def table_variable(name: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(_variable(name) or "{}", type=dict[str, Any])
    except msgspec.DecodeError:
        raise ConfigurationError(f'TICKWATCH_{name.upper()} must be a JSON object, as in {{"name": 1}}.') from None


def our_table(document: dict[str, Any]) -> dict[str, Any] | None:
    tool = document.get("tool")
    table = tool.get("tickwatch") if isinstance(tool, dict) else None
    return table if isinstance(table, dict) else None


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ConfigurationError(f"{path} is over 4 MiB. For this many tasks, use app.tasks.add().")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise ConfigurationError(f"{path} cannot be read: {error.strerror}. Check its path and permissions.") from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _parsed(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigurationError(f"{path} is not valid TOML: {error}.") from None


def _variable(name: str) -> str:
    return os.environ.get(f"TICKWATCH_{name.upper()}", "").strip()


def _working_directory() -> Path | None:
    """A service may be started in a folder that it cannot enter, or that a deploy has since deleted."""
    try:
        os.stat(os.curdir)
        return Path.cwd()
    except OSError:
        return None
