"""Health, metrics, tracing and alerts. All of it subscribes to events or reads `app.queries`."""

from typing import TYPE_CHECKING

from tickwatch_health.check import SchedulerHealthCheck
from tickwatch_health.reports import DetailedReport, HealthReport, HealthStatus
from tickwatch_health.thresholds import Thresholds

if TYPE_CHECKING:
    from tickwatch import Scheduler
    from tickwatch_health.metrics import Metrics

__all__ = ["DetailedReport", "HealthReport", "HealthStatus", "SchedulerHealthCheck", "Thresholds", "instrument"]


def instrument(app: "Scheduler") -> "Metrics":
    """Attach metrics and tracing to an app, once however often it is called, and return the metrics."""
    from tickwatch_health.metrics import Metrics
    from tickwatch_health.tracing import attach_tracing

    attach_tracing(app)
    return app.observers.get(Metrics)
