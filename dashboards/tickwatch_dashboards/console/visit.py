"""One request to the console: its checked query values, and the ways to answer it."""

from collections.abc import Collection
from datetime import datetime
from functools import cached_property
from typing import Any

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from tickwatch import InvalidArgumentError, Scheduler
from tickwatch.models import Overview, WorkerInfo
from tickwatch_dashboards.console.rendering import link, render

# An address carries only the key, so nobody can make a link that puts their own words on a page.
_NOTICES = {
    "queued": "The job is queued.",
    "enabled": "The task is enabled.",
    "disabled": "The task is disabled. Jobs that are already queued still run.",
    "retried": "The job is queued again.",
    "cancelled": "The job is cancelled.",
    "stopping": "The job's worker has been told to stop it.",
    "unpaused": "The queue is resumed.",
    "resumed": "Maintenance is over.",
}
_LONGEST_VALUE = 255


class Visit:
    def __init__(self, app: Scheduler, request: Request) -> None:
        self.app = app
        self.request = request

    @cached_property
    def overview(self) -> Overview:
        return self.app.queries.overview()

    @cached_property
    def workers(self) -> list[WorkerInfo]:
        return self.app.queries.workers()

    @property
    def now(self) -> datetime:
        return self.overview.now

    def text(self, name: str) -> str | None:
        """Return a query value, or None for one that is absent or blank, as an empty form field is."""
        value = self.request.query_params.get(name, "").strip()
        if len(value) > _LONGEST_VALUE or not value.isprintable():
            raise InvalidArgumentError(f"{name} must be at most {_LONGEST_VALUE} printable characters.", name)
        return value or None

    def choice(self, name: str, choices: Collection[str]) -> str | None:
        value = self.text(name)
        if value is not None and value not in choices:
            raise InvalidArgumentError(f"{name} cannot be {value!r}. Choose from {', '.join(choices)}.", name)
        return value

    def number(self, name: str) -> int | None:
        value = self.text(name)
        if value is not None and not (value.isascii() and value.isdigit() and len(value) <= 18):
            raise InvalidArgumentError(f"{name} must be a whole number of at most 18 digits. Got {value!r}.", name)
        return None if value is None else int(value)

    def page(self, template: str, /, **context: Any) -> Response:
        return render(
            self.request,
            template,
            app_name=self.app.name,
            now=self.now,
            maintenance_since=self.overview.maintenance_since,
            workers=self.workers,
            notice=_NOTICES.get(self.request.query_params.get("done", "")),
            **context,
        )

    def redirect(self, path: str, /, **query: object) -> Response:
        return RedirectResponse(link(self.request, path, **query), 303)
