"""Find a Django project's app and its tasks."""

from importlib import import_module
from typing import Any

from django.conf import settings
from django.utils.module_loading import autodiscover_modules, import_string

from tickwatch import ConfigurationError, Scheduler
from tickwatch.config import Config
from tickwatch.scheduler import instances
from tickwatch_service.importing import find_app

DEFAULT_APP = "tickwatch_service.django.default"

# Each DjangoScheduler that this process has made, by the module that made it.
_apps: dict[str, Scheduler] = {}
_chosen: Scheduler | None = None


def add_app(app: Scheduler) -> None:
    """Note a new app. The project's own takes over from the default one, which an earlier import may have needed."""
    global _chosen
    _apps[app.modules[0]] = app
    if _chosen is not None and _chosen is _apps.get(DEFAULT_APP):
        app.registry.replace(lambda _: False, [each for each in _chosen.registry.handlers.values() if each.function])
        instances.discard(_chosen)
        _chosen = app


def app_reference() -> str:
    """Name the app as `-A` does: the `app` setting, or else the project's own, or else the default one."""
    if named := Config().text("app"):
        return named
    own = sorted(_apps.keys() - {DEFAULT_APP})
    if len(own) > 1:
        raise ConfigurationError(f'{" and ".join(own)} each have an app. Set one in tickwatch.toml: app = "{own[0]}"')
    return own[0] if own else DEFAULT_APP


def project_app() -> Scheduler:
    """Return the app that runs the functions of `django.tasks`."""
    global _chosen
    if _chosen is None:
        reference = app_reference()
        _chosen = _apps.get(reference) or find_app(reference)[1]
    return _chosen


def import_tasks() -> None:
    autodiscover_modules("tasks")
    backends = [each for each in getattr(settings, "TASKS", {}).values() if _is_ours(each)]
    for backend in backends:
        options = backend.get("OPTIONS", {})
        for module in options.get("modules", ()):
            import_module(module)
        for path in options.get("tasks", ()):
            try:
                import_string(path)
            except ImportError as error:
                raise ConfigurationError(f"TASKS has options for {path!r}, which is not found: {error}") from error
    # Django's tasks may be defined in any module, and the URLconf imports those that views enqueue.
    if backends and getattr(settings, "ROOT_URLCONF", None):
        import_module(settings.ROOT_URLCONF)


def _is_ours(backend: dict[str, Any]) -> bool:
    return hasattr(import_string(backend["BACKEND"]), "options_of")
