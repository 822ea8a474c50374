"""A small machine's chores: record disk usage, back the records up, publish a report and rotate a log.

Run it with `make run`, or with `tickwatch serve` in this folder. All that it writes is under data/.
"""

import gzip
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from tickwatch import Scheduler, current_job

DATA = Path(__file__).with_name("data")
READINGS = DATA / "readings.db"
LOG = DATA / "usage.log"
BACKUPS = DATA / "backups"
REPORTS = DATA / "reports"

KEPT_FILES = 5
KEPT_READINGS = 10_000
LARGEST_LOG = 512

DATA.mkdir(exist_ok=True)

app = Scheduler()


@app.task(every=2, group="monitoring")
def record_disk_usage() -> dict[str, int]:
    """Note how full the disk is, in a SQLite file and in a log."""
    now, usage = datetime.now(UTC).isoformat(timespec="seconds"), shutil.disk_usage(DATA)
    with closing(open_readings()) as readings, readings:
        row = readings.execute("INSERT INTO readings VALUES (?, ?, ?)", (now, usage.used, usage.free)).lastrowid
        readings.execute("DELETE FROM readings WHERE rowid <= ? - ?", (row, KEPT_READINGS))
    with LOG.open("a") as log:
        print(now, f"used={usage.used} free={usage.free}", file=log)
    return {"used": usage.used, "free": usage.free}


@app.task(every=5, group="backups")
def back_up_readings() -> str:
    """Copy the readings while they are in use, and have the copy checked."""
    BACKUPS.mkdir(exist_ok=True)
    backup = BACKUPS / f"readings-{stamp()}.db"
    with closing(open_readings()) as readings, closing(sqlite3.connect(backup)) as copy:
        readings.backup(copy)
    keep_latest(BACKUPS, "readings-*.db")
    verify_backup.using(key=backup.name).enqueue(name=backup.name)
    return backup.name


@app.task(group="backups")
def verify_backup(name: str) -> int:
    """Check that a backup is whole, and return the number of readings in it."""
    with closing(sqlite3.connect(f"{(BACKUPS / Path(name).name).as_uri()}?mode=ro", uri=True)) as copy:
        [verdict] = copy.execute("PRAGMA integrity_check").fetchone()
        if verdict != "ok":
            raise RuntimeError(f"{name} is damaged: {verdict}")
        [count] = copy.execute("SELECT count(*) FROM readings").fetchone()
    print(f"{name} is whole and has {count} readings")
    return int(count)


@app.task(cron="*/5 * * * * *", group="monitoring")
def rotate_log() -> str | None:
    """Compress the log once it has grown, and keep the latest few."""
    if not LOG.exists() or LOG.stat().st_size < LARGEST_LOG:
        return None
    old = LOG.rename(DATA / f"usage-{stamp()}.log")
    packed = old.with_suffix(".log.gz")
    packed.write_bytes(gzip.compress(old.read_bytes()))
    old.unlink()
    keep_latest(DATA, "usage-*.log.gz")
    return packed.name


@app.task(every=5, retry_delay=2, group="reports")
def publish_report() -> str:
    """Write a summary. Its first try in each hour fails, as the hour's folder is missing, and the retry makes it."""
    folder = REPORTS / f"{datetime.now(UTC):%Y-%m-%dT%H}"
    if current_job().attempt > 1:
        folder.mkdir(parents=True, exist_ok=True)
    with closing(open_readings()) as readings:
        count, least = readings.execute("SELECT count(*), min(free) FROM readings").fetchone()
    summary = f"{count} readings; the least free space was {(least or 0) / 1e9:.1f} GB"
    (folder / "disk.txt").write_text(summary + "\n")
    return summary


def open_readings() -> sqlite3.Connection:
    readings = sqlite3.connect(READINGS)
    readings.execute("CREATE TABLE IF NOT EXISTS readings (taken_at TEXT, used INTEGER, free INTEGER)")
    return readings


def stamp() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"


def keep_latest(folder: Path, pattern: str) -> None:
    for old in sorted(folder.glob(pattern))[:-KEPT_FILES]:
        old.unlink()
