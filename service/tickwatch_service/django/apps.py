"""The entry for INSTALLED_APPS, which adds `manage.py tickwatch`."""

from django.apps import AppConfig


class TickwatchConfig(AppConfig):  # type: ignore[misc]
    name = "tickwatch_service.django"
    label = "tickwatch"
