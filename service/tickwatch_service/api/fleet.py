"""The routes for the app as a whole."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from tickwatch import Scheduler
from tickwatch.models import QueueInfo, SchedulerStatus
from tickwatch.runtime.checks import MAX_NAME_LENGTH
from tickwatch_health import DetailedReport, SchedulerHealthCheck
from tickwatch_service.api.endpoints import After, Endpoints, Limit, Listing

api = Endpoints()
# These routes are served beside the probes, not below /api, but they need the token as the API does.
health = Endpoints()

QueueName = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH, description="The queue's name.")]


class MaintenanceSwitch(Struct, forbid_unknown_fields=True):
    on: bool


class Maintenance(Struct):
    on: bool
    since: datetime | None


class QueueSwitch(Struct):
    name: str
    paused: bool


@api.add("GET", "/status")
def get_status(app: Scheduler) -> SchedulerStatus:
    """Read the counts of tasks and locks, and the live workers."""
    return app.status()


@api.add("GET", "/maintenance")
def get_maintenance(app: Scheduler) -> Maintenance:
    """Say whether maintenance is on."""
    since = app.queries.overview().maintenance_since
    return Maintenance(since is not None, since)


@api.add("PUT", "/maintenance")
def set_maintenance(app: Scheduler, body: MaintenanceSwitch) -> Maintenance:
    """Switch maintenance for the whole fleet. While it is on, only tasks that opt in fire or start."""
    app.maintenance(body.on)
    return get_maintenance(app)


@api.add("GET", "/queues")
def list_queues(app: Scheduler) -> Listing[QueueInfo]:
    """List the queues, with their unfinished jobs."""
    return Listing(app.queues.list())


@api.add("POST", "/queues/{queue}/pause")
def pause_queue(app: Scheduler, queue: QueueName) -> QueueSwitch:
    """Pause a queue for the whole fleet. It accepts jobs and starts none."""
    app.queues.pause(queue)
    return QueueSwitch(queue, True)


@api.add("POST", "/queues/{queue}/resume")
def resume_queue(app: Scheduler, queue: QueueName) -> QueueSwitch:
    """Resume a paused queue."""
    app.queues.resume(queue)
    return QueueSwitch(queue, False)


@health.add("GET", "/health/scheduler/details")
def health_details(app: Scheduler, limit: Limit = 100, after: After | None = None) -> DetailedReport:
    """Read the health report, with a row for each task."""
    return SchedulerHealthCheck(app).detailed_report(limit=limit, after=after)
