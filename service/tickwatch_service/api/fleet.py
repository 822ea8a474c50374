"""The routes for the app as a whole."""

from datetime import datetime

from msgspec import Struct

from tickwatch import Scheduler
from tickwatch.models import SchedulerStatus
from tickwatch_health import DetailedReport, SchedulerHealthCheck
from tickwatch_service.api.endpoints import After, Endpoints, Limit

api = Endpoints()
# These routes are served beside the probes, not below /api, but they need the token as the API does.
health = Endpoints()


class MaintenanceSwitch(Struct, forbid_unknown_fields=True):
    on: bool


class Maintenance(Struct):
    on: bool
    since: datetime | None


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


@health.add("GET", "/health/scheduler/details")
def health_details(app: Scheduler, limit: Limit = 100, after: After | None = None) -> DetailedReport:
    """Read the health report, with a row for each task."""
    return SchedulerHealthCheck(app).detailed_report(limit=limit, after=after)
