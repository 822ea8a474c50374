"""Find, read and add to tickwatch.toml, or the [tool.tickwatch] table of pyproject.toml."""

import os
import tomllib
from pathlib import Path
from typing import Any

from tickwatch.errors import ConfigurationError

FILE_NAME = "tickwatch.toml"
MAX_BYTES = 4 * 1024 * 1024


def find_config(given: str | None) -> Path | None:
    """Return the file that was named, or else the nearest in the working directory or above it."""
    if given:
        return Path(given).expanduser().absolute()
    here = Path.cwd()
    # A config file runs code, so one that a stranger left in a folder such as /tmp is passed over.
    trusted = {0, os.geteuid(), here.stat().st_uid}
    for folder in (here, *here.parents):
        for path in (folder / FILE_NAME, folder / "pyproject.toml"):
            usable = os.path.isfile(path) and (folder == here or path.stat().st_uid in trusted)
            if usable and (path.name == FILE_NAME or _our_table(_parsed(path)) is not None):
                return path
    return None


def read_config(path: Path) -> dict[str, Any]:
    document = _parsed(path)
    table = _our_table(document)
    if table is None and path.name == "pyproject.toml":
        raise ConfigurationError(f"{path} has no [tool.tickwatch] table. Add one, or name another file.")
    return document if table is None else table


def with_registered_task(path: Path, reference: str) -> str:
    """Return the file's text with a class added to `registered_tasks`, keeping its comments and layout."""
    import tomlkit

    text = _text(path) if path.exists() else ""
    document = tomlkit.parse(text.replace("\r\n", "\n"))
    table: Any = _our_table(document)
    table = document if table is None else table
    key = "registered-tasks" if "registered-tasks" in table else "registered_tasks"
    if not isinstance(table.get(key), list):
        table[key] = tomlkit.item([table[key]] if key in table else []).multiline(True)
    if reference not in table[key]:
        table[key].append(reference)
    return tomlkit.dumps(document).replace("\n", "\r\n" if "\r\n" in text else "\n")


def _our_table(document: dict[str, Any]) -> dict[str, Any] | None:
    tool = document.get("tool")
    table = tool.get("tickwatch") if isinstance(tool, dict) else None
    return table if isinstance(table, dict) else None


def _parsed(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigurationError(f"{path} is not valid TOML: {error}.") from None


def _text(path: Path) -> str:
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
