"""Alerts that fire and resolve once for a whole fleet, and their delivery."""

from tickwatch_health.alerts.alert import Alert
from tickwatch_health.alerts.service import Alerts

__all__ = ["Alert", "Alerts"]
