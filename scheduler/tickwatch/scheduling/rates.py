"""Read the text of a `rate_limit`."""

import re
from functools import lru_cache

from tickwatch.errors import ConfigurationError
from tickwatch.repository.records import Rate

_PERIODS = {"s": 1, "second": 1, "m": 60, "minute": 60, "h": 3600, "hour": 3600, "d": 86400, "day": 86400}


@lru_cache
def parse_rate(text: str) -> Rate:
    match = re.fullmatch(r"\s*([1-9]\d{0,8})\s*/\s*([1-9]\d{0,5})?\s*([a-z]+)\s*", text.lower())
    if not match or match[3] not in _PERIODS:
        raise ConfigurationError(f"rate_limit must look like '100/m' or '5/10s' (s, m, h or d). Got {text!r}.")
    return Rate(int(match[1]), int(match[2] or 1) * _PERIODS[match[3]])
