"""The time zone of a crontab's schedules."""

import os
import re
import time

from tzlocal import get_localzone_name

from tickwatch.cron import find_zone
from tickwatch.errors import ConfigurationError

# POSIX's form for a fixed offset, as in CST-8. Its sign is the reverse of ISO's, and so is that of the Etc zones.
_FIXED = re.compile(r"(?:[A-Za-z]{3,}|<[\w+-]{3,}>)(?P<hours>[+-]?\d{1,2})(?::00){0,2}")


def zone_named(value: str) -> str:
    """Return the IANA name for a value of TZ or CRON_TZ."""
    if fixed := _FIXED.fullmatch(value):
        return find_zone(f"Etc/GMT{int(fixed['hours']):+}" if int(fixed["hours"]) else "UTC").key
    return find_zone(value.removeprefix(":").rpartition("zoneinfo/")[2]).key


def machine_zone() -> str:
    advice = "Add CRON_TZ=Area/City above this line."
    # tzlocal passes over a TZ that is no zone's name, though the C library, and so cron, obeys it.
    if (variable := os.environ.get("TZ")) and variable.lstrip(":") != "/etc/localtime":
        try:
            return zone_named(variable)
        except ConfigurationError:
            raise ConfigurationError(
                f"Tickwatch was started with TZ={variable}, which names no zone. {advice}"
            ) from None
    try:
        name = get_localzone_name()
    except (LookupError, ValueError, OSError):
        name = None
    if not name and (time.timezone or time.daylight):
        raise ConfigurationError(f"This machine's time zone has no known name. {advice}")
    return name or "UTC"
