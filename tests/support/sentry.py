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

    def items(self, kind):
        envelopes = [gzip.decompress(request.body).splitlines() for request in list(self.requests)]
        return [json.loads(lines[2]) for lines in envelopes if json.loads(lines[1])["type"] == kind]

    def traces(self):
        """Return the name and status of each outermost span, which version 2 sends as a transaction."""
        spans = [span for batch in self.items("span") for span in batch["items"] if span["is_segment"]]
        spans += [each["contexts"]["trace"] | {"name": each["transaction"]} for each in self.items("transaction")]
        return [(span["name"], span.get("status") or "ok") for span in spans]

    def events(self, task=None):
        """Return the error events and messages so far, or those of one task."""
        return [event for event in self.items("event") if task in (None, event.get("tags", {}).get("tickwatch.task"))]
