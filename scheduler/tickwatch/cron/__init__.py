"""Cron expressions, with the daylight-saving rules of Debian's cron."""

from tickwatch.cron.schedule import Cron
from tickwatch.cron.zones import find_zone

__all__ = ["Cron", "find_zone"]
