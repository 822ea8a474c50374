"""The command line, invoked in this process as if it were a new one each time."""

import importlib
import json
import signal
import sys
import textwrap
from contextlib import chdir
from importlib.machinery import NamespaceLoader

from typer.testing import CliRunner

from tickwatch_service.cli.commands import cli


class Terminal:
    """A folder in which to write files and run commands."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return path

    def run(self, *args, status=0, env=None, cwd="."):
        path, handlers = sys.path[:], {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
        importlib.invalidate_caches()
        try:
            with chdir(self.folder / cwd):
                options = {"env": {"COLUMNS": "80"} | (env or {}), "catch_exceptions": False, "prog_name": "tickwatch"}
                result = CliRunner().invoke(cli, list(map(str, args)), **options)
        finally:
            sys.path[:] = path
            for number, handler in handlers.items():
                signal.signal(number, handler)
            for name, module in list(sys.modules.items()):
                attributes = getattr(module, "__dict__", {})
                # A folder without __init__.py is a package that has no file.
                is_folder = isinstance(attributes.get("__loader__"), NamespaceLoader) and (self.folder / name).is_dir()
                if is_folder or str(attributes.get("__file__")).startswith(str(self.folder)):
                    del sys.modules[name]
        assert result.exit_code == status, result.output
        return result

    def out(self, *args, **options):
        return self.run(*args, **options).stdout

    def json(self, *args, **options):
        return json.loads(self.out(*args, "--json", **options))

    def refused(self, *args, status=2, **options):
        """Return the one message of a command that must fail."""
        result = self.run(*args, status=status, **options)
        assert result.stdout == ""
        [message] = result.stderr.splitlines()
        assert message.startswith("Error: ")
        return message

    def databases(self):
        return sorted(str(path.relative_to(self.folder)) for path in self.folder.rglob("*.db"))
