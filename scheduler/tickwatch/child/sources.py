"""Import the app's code as it was when the worker started, whatever has become of its files since."""

import io
import linecache
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from types import CodeType

from msgspec import Struct

# A file's size and the time at which it was modified, in nanoseconds.
Stamp = tuple[int, int]


class Sources(Struct, frozen=True):
    """Paths are absolute. `origins` has the file of each of the app's modules that the worker has imported."""

    files: dict[str, tuple[Stamp, bytes]]
    origins: dict[str, str]
    # Installed libraries are too large to copy, so only their stamps are kept.
    libraries: dict[str, Stamp]

    def changed_library(self) -> str | None:
        return next((path for path, stamp in self.libraries.items() if stamp_of(path) != stamp), None)

    def loader(self, name: str, path: str) -> SourceFileLoader:
        kept = self.files.get(os.path.abspath(path))
        return _KeptLoader(name, path, *kept) if kept else SourceFileLoader(name, path)

    def install(self) -> None:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _KeptFinder(self))
        for path in self.origins.values():
            if path in self.files:
                _keep_lines(path, self.files[path][1])


def stamp_of(path: str) -> Stamp | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _keep_lines(path: str, source: bytes) -> None:
    # An entry with no modification time is never checked against the file, so tracebacks quote the code that ran.
    with suppress(SyntaxError, UnicodeError):
        linecache.cache[path] = (len(source), None, io.StringIO(decode_source(source)).readlines(), path)


class _KeptLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, stamp: Stamp, source: bytes) -> None:
        super().__init__(name, path)
        self._stamp = stamp
        self._source = source

    def get_source(self, fullname: str) -> str:
        return decode_source(self._source)

    def get_code(self, fullname: str) -> CodeType | None:
        _keep_lines(self.path, self._source)
        with suppress(OSError, SyntaxError, ValueError):
            # This uses cached bytecode, which is right only while the file is unchanged.
            code = super().get_code(fullname)
            if stamp_of(self.path) == self._stamp:
                return code
        return self.source_to_code(self._source, self.path)


class _KeptFinder:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._folders = set(map(os.path.dirname, sources.files))

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if origin := self._sources.origins.get(name):
            return self._spec(name, origin)
        entries = [entry for entry in (sys.path if path is None else path) if isinstance(entry, str)]
        for position, entry in enumerate(entries):
            with suppress(FileNotFoundError):  # From a relative entry, if the working directory has been deleted.
                base = os.path.join(os.path.abspath(entry), name.rpartition(".")[2])
                for file in (os.path.join(base, "__init__.py"), f"{base}.py"):
                    if file in self._sources.files:
                        earlier = PathFinder.find_spec(name, entries[:position])
                        return earlier if earlier and earlier.loader else self._spec(name, file)
                if base in self._folders and not PathFinder.find_spec(name, entries):
                    namespace = ModuleSpec(name, None, is_package=True)
                    namespace.submodule_search_locations = [base]
                    return namespace
        return None

    def _spec(self, name: str, file: str) -> ModuleSpec | None:
        return spec_from_file_location(name, file, loader=self._sources.loader(name, file))
