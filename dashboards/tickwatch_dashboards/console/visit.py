"""One request to the console: its checked query values, and the ways to answer it."""

from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from typing import Any, cast, get_args
from urllib.parse import parse_qsl, unquote

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from tickwatch import InvalidArgumentError, Scheduler
from tickwatch.clock import to_datetime, to_instant
from tickwatch.cron import find_zone
from tickwatch.errors import InvalidCronError, UnknownJobError
from tickwatch.models import JobState, Options, Overview, WorkerInfo
from tickwatch_dashboards.console.rendering import link, render

# An address carries only the key, so nobody can make a link that puts their own words on a page.
_NOTICES = {
    "queued": "The job is queued.",
    "backfilled": "The jobs are queued.",
    "enabled": "The task is enabled.",
    "disabled": "The task is disabled. Jobs that are already queued still run.",
    "retried": "The job is queued again.",
    "cancelled": "The job is cancelled.",
    "stopping": "The job's worker has been told to stop it.",
    "orphaned": "The job's worker is not reporting. A live worker will cancel the job once its lease has run out.",
    "sent": "The message is sent.",
    "unpaused": "The queue is resumed.",
    "resumed": "Maintenance is over.",
}
_LONGEST_VALUE = 255
ZONE_COOKIE = "tickwatch_zone"
STATES: tuple[JobState, ...] = get_args(JobState)


class Visit:
    def __init__(self, app: Scheduler, request: Request, body: bytes = b"") -> None:
        self.app = app
        self.request = request
        self.form = dict(parse_qsl(body.decode(errors="replace")))

    @cached_property
    def overview(self) -> Overview:
        return self.app.queries.overview()

    @cached_property
    def workers(self) -> list[WorkerInfo]:
        return self.app.queries.workers()

    @property
    def now(self) -> datetime:
        return self.overview.now

    @cached_property
    def zone(self) -> tzinfo:
        """The browser's zone, in which gridlines and days are placed. The script puts it in a cookie."""
        with suppress(InvalidCronError):
            return find_zone(unquote(self.request.cookies.get(ZONE_COOKIE, "UTC")))
        return UTC

    def holds(self, options: Options) -> bool:
        """Say whether maintenance keeps the ticks of a task with these options from running."""
        return self.overview.maintenance_since is not None and not options.run_in_maintenance_mode

    def is_live(self, worker: str | None) -> bool:
        return any(each.id == worker for each in self.workers)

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

    def job_state(self) -> JobState | None:
        return cast(JobState | None, self.choice("state", STATES))

    def number(self, name: str) -> int | None:
        value = self.text(name)
        if value is not None and not (value.isascii() and value.isdigit() and len(value) <= 18):
            raise InvalidArgumentError(f"{name} must be a whole number of at most 18 digits. Got {value!r}.", name)
        return None if value is None else int(value)

    def moment(self, name: str) -> datetime | None:
        """Return a time. One without an offset is in the zone that the address names, or else in UTC."""
        if (text := self.text(name)) is None:
            return None
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise InvalidArgumentError(f"{text!r} is not a time. Write it like 2030-01-31T08:00.", name) from None
        try:
            moment = moment if moment.tzinfo else moment.replace(tzinfo=find_zone(self.text("zone") or "UTC"))
        except InvalidCronError as error:
            raise InvalidArgumentError(str(error), "zone") from None
        return to_datetime(to_instant(moment, name))

    def task_id(self) -> int:
        """Return the id of the task that the address names. A name of digits is never taken for an id."""
        # The name is in the query and not the path, where proxies and browsers would rewrite slashes and dots.
        if (name := self.text("name")) is None:
            raise InvalidArgumentError("The address names no task. Choose one from the list of tasks.", "name")
        return self.app.tasks.named(name, fresh=True).id

    def job_id(self) -> int:
        text: str = self.request.path_params["id"]
        if not (text.isascii() and text.isdigit() and len(text) <= 19):
            raise UnknownJobError(f"A job's id is a whole number, and {text[:40]!r} is not one.")
        return int(text)

    def page(self, template: str, /, **context: Any) -> Response:
        return render(
            self.request,
            template,
            app_name=self.app.name,
            now=self.now,
            maintenance_since=self.overview.maintenance_since,
            workers=self.workers,
            zone=self.zone,
            holds=self.holds,
            notice=_NOTICES.get(self.request.query_params.get("done", "")),
            **context,
        )

    def redirect(self, path: str, /, **query: object) -> Response:
        return RedirectResponse(link(self.request, path, **query), 303)
