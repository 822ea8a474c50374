"""An operation, the ways in which each interface is called, and the timing of one call."""

import html
import re
import shlex
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.arena import RUNS, Arena
from tests.support.nodes import Node, run_cli

INTERFACES = {"python": "Python", "rest": "REST", "cli": "CLI", "console": "Console"}
# A call is not repeated once this many seconds have gone into it. Every command takes longer than this.
ENOUGH = 0.3


@dataclass
class Operation:
    """`subject` runs before each call, untimed. Each call gets what it returns, and so does `check`.

    A call counts only if its answer matches the pattern `shows` and `check` is true afterwards. Operations with one
    name share a row of the table.
    """

    name: str
    size: str
    subject: Callable[[], Any] = lambda: None
    python: Callable[[Any], object] | None = None
    rest: Callable[[Any], str] | None = None
    cli: Callable[[Any], str] | None = None
    console: Callable[[Any], str] | None = None
    shows: str | None = None
    check: Callable[[Any], object] | None = None

    def seconds(self, interface: str) -> float:
        assert self.shows or self.check, f"Nothing checks the result of {self.name!r}."
        call, times, deadline = getattr(self, interface), [], time.perf_counter() + ENOUGH
        while not times or (len(times) < RUNS and time.perf_counter() < deadline):
            subject = self.subject()
            started = time.perf_counter()
            answer = call(subject)
            times.append(time.perf_counter() - started)
            failure = f"{self.name}, through {interface}"
            assert not self.shows or re.search(self.shows, str(answer)), f"{failure}, answered: {answer}"
            assert not self.check or self.check(subject), f"{failure}, did not have its effect."
        return statistics.median_low(times)


@dataclass
class Site:
    """A database with a node that serves it. The methods return calls, in whose text `{0}` is the subject."""

    place: Arena
    node: Node
    env: dict[str, str]

    def get(self, path: str):
        return lambda subject: self._request("GET", path.format(subject))

    def post(self, path: str, **body):
        return lambda subject: self._request("POST", path.format(subject), json=body)

    def submit(self, path: str, **fields):
        """Send a form of the console, and load the page that it leads to."""
        return lambda subject: self._request("POST", path.format(subject), data=fields)

    def confirm(self, path: str):
        """Load a page that asks for confirmation, confirm, and go on for as long as the console asks to."""

        def call(subject):
            page, action = self.get(path)(subject), re.escape(path.partition("?")[0])
            while form := re.search(rf'<form method="post" action="({action}\?[^"]*)"(.*?)</form>', page, re.DOTALL):
                fields = dict(re.findall(r'name="(\w+)" value="([^"]*)"', form[2]))
                page = self._request("POST", html.unescape(form[1]), data=fields)
            return page

        return call

    def command(self, line: str):
        def call(subject):
            done = run_cli(self.place.folder, *shlex.split(line.format(subject)), env=self.env)
            assert done.returncode == 0, f"{line}: {done.stderr}"
            return done.stdout

        return call

    def _request(self, method: str, path: str, **options) -> str:
        response = self.node.request(method, path, follow_redirects=True, **options)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.text
