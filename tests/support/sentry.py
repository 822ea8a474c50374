"""A loopback stand-in for Sentry's server, and the SDK's two major versions."""

import gzip
import json
import sys
from pathlib import Path

from tests.support.receiver import Receiver
from tests.support.servers import MissingServer


def sdk_path(major):
    """Return the PYTHONPATH that gives a process this version. Version 3 is the installed one."""
    if major == 3:
        return None
    if not (folder := Path(sys.prefix, f"sentry-{major}")).is_dir():
        raise MissingServer(f"Version {major} of sentry-sdk is not in {folder}. `make test` installs it.")
    return folder


class SentryServer(Receiver):
    @property
    def dsn(self):
        return f"http://key@{self.address}/1"

    def events(self, task=None):
        """Return the error events and messages so far, or those of one task."""
        found = []
        for request in list(self.requests):
            lines = gzip.decompress(request.body).splitlines()
            if json.loads(lines[1])["type"] == "event":
                found.append(json.loads(lines[2]))
        return [event for event in found if task in (None, event.get("tags", {}).get("tickwatch.task"))]
