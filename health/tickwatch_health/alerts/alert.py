"""What is sent to targets, and shown in the console."""

from datetime import datetime
from hashlib import sha256
from typing import Literal

from msgspec import Struct

Kind = Literal["failure", "missed", "duration", "health", "database", "test"]
Severity = Literal["warning", "critical"]

_HEADLINES: dict[Kind, str] = {
    "failure": "{} failed",
    "missed": "{} missed a tick",
    "duration": "{} has a run of unusual length",
    "health": "The scheduler is not healthy",
    "database": "The database is down",
    "test": "Test alert",
}


class Alert(Struct, frozen=True, kw_only=True):
    """A problem, which is over once it has `resolved_at`.

    An alert that stands for a flood has no `task`: it covers many tasks of one `handler`, or of all.
    """

    app: str
    kind: Kind
    task: str | None = None
    handler: str | None = None
    summary: str
    since: datetime
    severity: Severity
    job_id: int | None = None
    resolved_at: datetime | None = None

    @property
    def id(self) -> str:
        """Name the problem, alike in every process and whether it is firing or resolved."""
        return sha256(repr((self.app, self.kind, self.task, self.handler)).encode()).hexdigest()[:16]

    @property
    def status(self) -> Literal["firing", "resolved"]:
        return "resolved" if self.resolved_at else "firing"

    @property
    def title(self) -> str:
        subject = self.task or (f"Many tasks of {self.handler}" if self.handler else "Many tasks")
        return f"[{self.app}] {'Resolved: ' if self.resolved_at else ''}{_HEADLINES[self.kind].format(subject)}"
