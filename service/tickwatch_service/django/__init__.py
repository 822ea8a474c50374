"""Tickwatch in a Django project."""

from tickwatch_service.django.scheduler import DjangoScheduler

__all__ = ["DjangoScheduler"]
