"""The entry for INSTALLED_APPS, which adds `manage.py tickwatch`."""

# mypy: disable-error-code="import-untyped"
from django.apps import AppConfig


class TickwatchConfig(AppConfig):  # type: ignore[misc]
    name = "tickwatch_service.django"
    label = "tickwatch"
