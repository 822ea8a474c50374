"""The jobs keep the time: each appends its number and the clock to a file."""

import os
import struct
import time
from functools import cache
from pathlib import Path

RECORD = struct.Struct("=qd")


@cache
def _file() -> int:
    return os.open(os.environ["BENCH_STAMPS"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def stamp(number: int) -> None:
    os.write(_file(), RECORD.pack(number, time.time()))


def wait_for(path: Path, count: int, timeout: float = 300) -> None:
    deadline = time.monotonic() + timeout
    while (seen := path.stat().st_size // RECORD.size if path.exists() else 0) < count:
        if time.monotonic() > deadline:
            raise TimeoutError(f"Only {seen:,} of {count:,} jobs ran.")
        time.sleep(0.05)


def read(path: Path, count: int | None = None) -> dict[int, float]:
    """Map each job to its time. No job may have run twice and, given a count, each of that many must have run."""
    records = list(RECORD.iter_unpack(path.read_bytes()))
    times = dict(records)
    assert len(times) == len(records), f"{len(records) - len(times)} jobs ran more than once"
    assert count is None or times.keys() == set(range(count)), f"{len(times):,} of {count:,} jobs ran"
    return times


def rate(times: dict[int, float]) -> float:
    """Return jobs a second, from the first job to the last."""
    return (len(times) - 1) / (max(times.values()) - min(times.values()))
