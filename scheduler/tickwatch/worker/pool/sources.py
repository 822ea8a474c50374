"""Copy the app's source files, so that every child of a worker imports the same version of them."""

import os
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from tickwatch import errors
from tickwatch.child.sources import Sources, Stamp, stamp_of

# The working directory may be a home folder or the root, so the search for modules that are not yet imported ends
# after this many entries or bytes. Packages are searched before other folders.
MOST_ENTRIES, MOST_BYTES = 20_000, 32 * 2**20


def copy_sources(app_modules: Collection[str]) -> Sources:
    """Copy all code outside installed libraries, and the packages of `app_modules` wherever they are."""
    ours = os.path.dirname(errors.__file__)
    paths = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), ours]
    installed = tuple(os.path.join(path, "") for path in paths)
    own = {name.partition(".")[0] for name in app_modules} - {"tickwatch"}
    origins, libraries = {}, {}
    for name, file in _imported():
        package = name.partition(".")[0]
        if file.endswith(".py") and (package in own or not file.startswith(installed)):
            origins[name] = file
        elif package not in sys.stdlib_module_names and not file.startswith(installed[-1]):
            libraries[file] = stamp_of(file)
    files = {file: kept for file in origins.values() if (kept := _read(file))}
    packages = [os.path.dirname(file) for file in origins.values() if file.endswith(f"{os.sep}__init__.py")]
    roots = [os.path.abspath(entry) for entry in sys.path]
    room = MOST_BYTES
    for file in _search([*packages, *(root for root in roots if not f"{root}{os.sep}".startswith(installed))]):
        if file not in files and (kept := _read(file)):
            files[file] = kept
            if (room := room - len(kept[1])) < 0:
                break
    return Sources(
        files,
        {name: file for name, file in origins.items() if file in files and name != "__main__"},
        {file: stamp for file, stamp in libraries.items() if stamp},
    )


def _imported() -> Iterator[tuple[str, str]]:
    for name, module in list(sys.modules.items()):
        # Asking a lazy module for an attribute in the usual way would import it.
        with suppress(AttributeError):
            attributes = object.__getattribute__(module, "__dict__")
            if attributes.get("__name__") == name and isinstance(file := attributes.get("__file__"), str):
                yield name, os.path.abspath(file)


def _search(roots: Iterable[str]) -> Iterator[str]:
    folders, seen, entries = deque(roots), set(), 0
    while folders and entries < MOST_ENTRIES:
        folder = folders.popleft()
        with suppress(OSError):
            if (real := os.path.realpath(folder)) in seen:
                continue
            seen.add(real)
            found = list(os.scandir(folder))
            entries += len(found)
            if any(entry.name == "pyvenv.cfg" for entry in found):
                continue
            # Python prefers an extension module to the source file that it was compiled from.
            compiled = {entry.name.partition(".")[0] for entry in found if entry.name.endswith(".so")}
            for entry in found:
                if entry.name.endswith(".py") and entry.name[:-3] not in compiled and entry.is_file():
                    yield entry.path
                elif entry.name.isidentifier() and entry.name not in ("__pycache__", "node_modules") and entry.is_dir():
                    if os.path.exists(os.path.join(entry.path, "__init__.py")):
                        folders.appendleft(entry.path)
                    elif not os.path.ismount(entry.path):
                        folders.append(entry.path)


def _read(path: str) -> tuple[Stamp, bytes] | None:
    with suppress(OSError), open(path, "rb") as file:
        status = os.fstat(file.fileno())
        return (status.st_size, status.st_mtime_ns), file.read()
    return None
