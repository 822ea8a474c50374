"""Find a Django project's app and its tasks."""

# mypy: disable-error-code="import-untyped"

from django.utils.module_loading import autodiscover_modules

from tickwatch import ConfigurationError
from tickwatch.config import Config
from tickwatch.scheduler import instances

DEFAULT_APP = "tickwatch_service.django.default"


def import_tasks() -> None:
    autodiscover_modules("tasks")


def app_reference() -> str:
    """Name the app as `-A` does: the `app` setting, or else the project's own, or else one with no settings."""
    from tickwatch_service.django.scheduler import DjangoScheduler

    if named := Config().text("app"):
        return named
    own = sorted({app.modules[0] for app in instances if isinstance(app, DjangoScheduler)} - {DEFAULT_APP})
    if len(own) > 1:
        raise ConfigurationError(f'{" and ".join(own)} each have an app. Set one in tickwatch.toml: app = "{own[0]}"')
    return own[0] if own else DEFAULT_APP
