"""Apply the health and alert settings to an app."""

from typing import TYPE_CHECKING

import msgspec

from tickwatch.errors import ConfigurationError, did_you_mean
from tickwatch_service.project import Project

if TYPE_CHECKING:
    from tickwatch_health import SchedulerHealthCheck
    from tickwatch_health.alerts import Alerts


def health_of(project: Project) -> "SchedulerHealthCheck":
    """Thresholds that the settings leave out stay as the app's code set them."""
    from tickwatch_health import SchedulerHealthCheck, Thresholds

    values = msgspec.structs.asdict(SchedulerHealthCheck(project.app).thresholds)
    for key, value in project.settings.thresholds.items():
        if (name := key.replace("-", "_")) not in values:
            hint = did_you_mean(name, values) or f" Choose from {', '.join(values)}."
            raise ConfigurationError(f"There is no health threshold {key!r}.{hint}")
        values[name] = value
    try:
        return SchedulerHealthCheck(project.app, msgspec.convert(values, Thresholds, strict=False))
    except msgspec.ValidationError as error:
        raise ConfigurationError(f"A health threshold cannot be used: {str(error).rstrip('.')}.") from None


def alerts_of(project: Project) -> "Alerts":
    from tickwatch_health.alerts import Alerts

    settings, alerts = project.settings, Alerts(project.app)
    for url in settings.alert_urls:
        alerts.add_target(url, secret=settings.alert_secret)
    if settings.heartbeat_url:
        alerts.heartbeat_url = settings.heartbeat_url
    return alerts
