"""Tickwatch in a Django project."""

from typing import TYPE_CHECKING, Any

from tickwatch_service.django.scheduler import DjangoScheduler

if TYPE_CHECKING:
    from tickwatch_service.django.backend import TickwatchBackend as TickwatchBackend

__all__ = ["DjangoScheduler"]


def __getattr__(name: str) -> Any:
    # Imported late, because only Django 6 and later have django.tasks.
    if name == "TickwatchBackend":
        from tickwatch_service.django.backend import TickwatchBackend

        return TickwatchBackend
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
