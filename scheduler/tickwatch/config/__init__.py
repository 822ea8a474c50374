"""Read settings from the TICKWATCH_* variables and the config file. The command and users' programs both use this."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from tickwatch.config.default_database import DEFAULT_DATABASE, DefaultDatabase
from tickwatch.errors import ConfigurationError

FILE_NAME = "tickwatch.toml"
VARIABLE_PREFIX = "TICKWATCH_"
MAX_BYTES = 4 * 1024 * 1024


class Given(NamedTuple):
    """A setting's value, not yet checked. `source` says where it was given, for error messages."""

    value: Any
    source: str
    in_file: bool = False


class Config:
    """The settings that an app uses where its code gives none: a variable, then the config file, then the default.

    The file is tickwatch.toml, or [tool.tickwatch] in pyproject.toml. It is read once, and variables on each call.
    """

    def __init__(self, file: str | None = None, home: Path | None = None) -> None:
        self.path = _find_config(file)
        # Relative paths in the file, and the default database, are relative to this folder.
        self.folder = self.path.parent if self.path else _working_directory() or Path()
        self.default_database = DefaultDatabase(self.folder, home)
        self._table = _read_config(self.path) if self.path else {}
        # Each setting in the file, with its key as written there: "database-url" and "database_url" are the same.
        self.file_keys = {key.replace("-", "_"): key for key in self._table}

    def given(self, name: str, *, is_table: bool = False) -> Iterator[Given]:
        """Yield the setting's value in the file and then in its variable, where they have one, ready for `combine`."""
        if key := self.file_keys.get(name):
            yield Given(self._table[key], f"{self.path}: {key}", in_file=True)
        if text := read_variable(name):
            yield Given(_json_table(name, text) if is_table else text, variable_of(name))

    def text(self, name: str) -> str | None:
        return combine(each.value for each in self._typed(name, str)) or None

    def named_database(self) -> str | None:
        """Return the URL that the variable or the file gives."""
        urls = (self.anchored_url(url.value) if url.in_file else url.value for url in self._typed("database_url", str))
        return combine(urls) or None

    def database_url(self) -> str:
        if url := self.named_database():
            return url
        path = self.folder / DEFAULT_DATABASE if self.path else self.default_database.path()
        return f"sqlite:///{quote(str(path))}"

    def defaults(self) -> dict[str, Any]:
        return combine(each.value for each in self._typed("defaults", dict)) or {}

    def anchored_url(self, url: str) -> str:
        """Make the relative path of a SQLite URL mean the same from any working directory."""
        match = re.fullmatch(r"(sqlite[\w+]*:///(?:file:)?+)([^/~:].*)", url)
        return f"{match[1]}{Path(quote(str(self.folder)), match[2])}" if match else url

    def _typed(self, name: str, kind: type) -> Iterator[Given]:
        for given in self.given(name, is_table=kind is dict):
            if not isinstance(given.value, kind):
                raise ConfigurationError(f"{given.source} must be {'a table' if kind is dict else 'text'}.")
            yield given


def combine(values: Iterable[Any]) -> Any:
    """Return the last value, or None if there is none. Tables are merged instead, and later keys win."""
    combined = None
    for value in values:
        combined = (combined or {}) | value if isinstance(value, dict) else value
    return combined


def variable_of(name: str) -> str:
    return VARIABLE_PREFIX + name.upper()


def read_variable(name: str) -> str:
    """Return the text of a setting's variable. A blank variable counts as unset."""
    return os.environ.get(variable_of(name), "").strip()


@contextmanager
def exported(name: str, value: str | dict[str, Any]) -> Iterator[None]:
    """Set a setting's variable during the block, for the apps that this process and its children create."""
    variable = variable_of(name)
    before = os.environ.get(variable)
    os.environ[variable] = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(variable, None)
        else:
            os.environ[variable] = before


def our_table(document: dict[str, Any]) -> dict[str, Any] | None:
    """Return the [tool.tickwatch] table of a TOML document, if it has one."""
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


def _find_config(given: str | None) -> Path | None:
    """Return the file that was named, or else the nearest in the working directory or above it."""
    if given := given or read_variable("config"):
        return Path(given).expanduser().absolute()
    if (here := _working_directory()) is None:
        return None
    # A config file can run commands. In a parent folder such as /tmp, one that another user owns is therefore ignored.
    trusted = {0, os.geteuid(), os.stat(os.curdir).st_uid}
    for folder in (here, *here.parents):
        for path in (folder / FILE_NAME, folder / "pyproject.toml"):
            usable = os.path.isfile(path) and (folder == here or path.stat().st_uid in trusted)
            if usable and (path.name == FILE_NAME or our_table(_parsed(path)) is not None):
                return path
    return None


def _read_config(path: Path) -> dict[str, Any]:
    document = _parsed(path)
    table = our_table(document)
    if table is None and path.name == "pyproject.toml":
        raise ConfigurationError(f"{path} has no [tool.tickwatch] table. Add one, or name another file.")
    return document if table is None else table


def _parsed(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigurationError(f"{path} is not valid TOML: {error}.") from None


def _json_table(name: str, text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.DecodeError:
        raise ConfigurationError(f'{variable_of(name)} must be a JSON object, as in {{"name": 1}}.') from None


def _working_directory() -> Path | None:
    """Return None if this process may not enter its working directory, or a deploy has deleted it."""
    try:
        os.stat(os.curdir)
        return Path.cwd()
    except OSError:
        return None
