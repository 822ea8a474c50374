"""Find tickwatch.db for an app that no setting and no config file tells where its database is."""

import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from tickwatch.errors import ConfigurationError

DEFAULT_DATABASE = "tickwatch.db"
# The search upwards ends in a folder that has one of these.
_PROJECT_FILES = (".git", "pyproject.toml")

logger = logging.getLogger("tickwatch")


class DefaultDatabase:
    """`here` is the working directory, and `home` the folder from which the app's code was imported, if it is known."""

    def __init__(self, here: Path, home: Path | None) -> None:
        self._here, self._home = here, home
        # A worker may start a new database anywhere, since jobs that reach it are run.
        self.for_worker = False
        # The command line shows which database it uses in its own way.
        self.announces = True

    def existing(self) -> list[Path]:
        found = (_nearest(folder) for folder in (self._here, self._home) if folder)
        return list(dict.fromkeys(path.resolve() for path in found if path))

    def path(self) -> Path:
        found, new = self.existing(), self._here / DEFAULT_DATABASE
        if len(found) > 1:
            raise ConfigurationError(
                f"Both {found[0]} and {found[1]} could be this app's database. Move away the one that no worker uses, "
                "or name the right one in TICKWATCH_DATABASE_URL."
            )
        if found:
            return found[0]
        # The parent of `home` is the project's folder where the code lies in src/ or scripts/.
        if not (self.for_worker or self._home is None or self._here in (self._home, self._home.parent)):
            raise ConfigurationError(
                f"There is no {DEFAULT_DATABASE} in {self._here} or with the app's code in {self._home}, and "
                "no worker would find a new one here. Start this program in the worker's folder, or set "
                "TICKWATCH_DATABASE_URL."
            )
        if self.announces and not self.for_worker:
            logger.warning("Starting a new database, %s. Its jobs run only on a worker started in that folder.", new)
        return new


def _nearest(start: Path) -> Path | None:
    for folder in _folders(start):
        if os.path.isfile(path := folder / DEFAULT_DATABASE):
            return path
    return None


def _folders(start: Path) -> Iterator[Path]:
    """Yield a folder and those above it in its project. One that is shared, or holds many projects, ends the search."""
    yield start
    for below, folder in zip((start, *start.parents), start.parents, strict=False):
        if any(os.path.exists(below / name) for name in _PROJECT_FILES):
            return
        if str(folder) in (folder.root, os.path.expanduser("~")) or folder.stat().st_mode & 0o002:
            return
        yield folder


def home_of(frame: FrameType | None) -> Path | None:
    """Return the folder from which the code that is making an app was imported.

    An app that a function makes for another program, as in a test, belongs to no folder.
    """
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("tickwatch", "tickwatch_service"):
        frame = frame.f_back
    module = frame
    while module and module.f_code.co_name != "<module>":
        module = module.f_back
    if frame is None or (module is not frame and not (_is_own(frame) and _is_own(module))):
        return None
    if not os.path.isfile(file := frame.f_globals.get("__file__") or ""):
        return None
    package = frame.f_globals.get("__package__") or ""
    folders = Path(file).resolve().parents
    return folders[min(len(package.split(".")) if package else 0, len(folders) - 1)]


def _is_own(frame: FrameType | None) -> bool:
    file = frame.f_globals.get("__file__") if frame else None
    installed = (os.path.join(sys.prefix, "bin", ""), os.path.join(sys.base_prefix, "lib", ""))
    return bool(file) and "-packages" not in str(file) and not str(file).startswith(installed)
