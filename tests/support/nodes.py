"""Real `tickwatch` processes."""

import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import httpx2

from tests.support.ports import HOST, free_port
from tests.support.waiting import wait_until

# -P keeps the working directory off the import path, as the installed command does.
COMMAND = (sys.executable, "-P", "-m", "tickwatch_service")


def _environment(env):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("TICKWATCH_", "OTEL_"))}
    return {name: str(value) for name, value in (inherited | (env or {})).items() if value is not None}


def run_cli(folder, *args, env=None, command=COMMAND):
    """Run one command to its end. A variable that `env` sets to None is left out."""
    options = {"cwd": folder, "env": _environment(env), "stdin": subprocess.DEVNULL, "timeout": 90}
    return subprocess.run([*command, *map(str, args)], capture_output=True, text=True, check=False, **options)


class Node:
    """A process that starts at once. `with` stops it at the end; call `wait_ready` before relying on it.

    `serve` gets a free port and a token unless `args` or `env` give them.
    """

    def __init__(self, folder, *args, env=None, command=COMMAND):
        args, env = [str(arg) for arg in args], dict(env or {})
        self.url = self.token = None
        if "serve" in args:
            flags = dict(pairwise(args))
            self.url = f"http://{HOST}:{flags.get('--port') or env.setdefault('TICKWATCH_PORT', free_port())}"
            self.token = flags.get("--token") or env.setdefault("TICKWATCH_TOKEN", secrets.token_urlsafe(24))
        self._client = None
        self._last_output = None
        descriptor, self._log = tempfile.mkstemp(prefix="tickwatch-node-")
        with open(descriptor, "wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen([*command, *args], cwd=folder, env=_environment(env), **streams)
        self.pid = self.process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            if self._client:
                self._client.close()
            if self._last_output is None:
                self._last_output = self.output()
                os.unlink(self._log)

    def output(self):
        """Return standard output and standard error so far."""
        return Path(self._log).read_text(errors="replace") if self._last_output is None else self._last_output

    def wait_for(self, pattern, timeout=60):
        """Return the match of a regular expression once the output has one."""

        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.output())
            assert match or not ended, f"It exited with {self.process.returncode}:\n{self.output()}"
            return match

        return wait_until(found, timeout, lambda: f"{pattern!r} in:\n{self.output()}")

    def wait_ready(self, timeout=60):
        """Wait until the worker has joined the fleet and, for `serve`, requests are taken."""
        self.wait_for("Tickwatch is ready", timeout)
        return self

    def request(self, method, path, **options):
        """Send a request with the token."""
        if self._client is None:
            headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
            self._client = httpx2.Client(base_url=self.url, headers=headers, timeout=30, trust_env=False)
        return self._client.request(method, path, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, timeout=60):
        """Return the exit status once it has ended."""
        return self.process.wait(timeout)

    def kill(self):
        self.process.kill()
        return self.wait()

    def stop(self, timeout=60):
        """Send SIGTERM and return the exit status. It is killed if it does not end in time."""
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        try:
            return self.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"It did not stop within {timeout} s:\n{self.output()}") from None
