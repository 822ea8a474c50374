import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.schemas import engine_for
from tests.support.waiting import wait_until
from tickwatch import Scheduler, StorageError, Worker
from tickwatch.store.dialects import sqlite, sqlite_files
from tickwatch.testing import EventRecorder


def delete(path):
    for file in path.parent.glob(f"{path.name}*"):
        file.unlink()


def replace(path):
    os.replace(shutil.copy(path, path.with_name("backup")), path)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (delete, r"tickwatch\.db was deleted"),
        (replace, r"tickwatch\.db was replaced"),
        (lambda path: path.rename(path.with_name("moved")), "deleted or moved"),
        (lambda path: os.remove(f"{path}-wal"), r"tickwatch\.db-wal was deleted"),
    ],
)
def test_no_job_is_accepted_into_a_file_that_is_gone(app, fault, message):
    app.enqueue("work")
    fault(path := Path(app.repository.location))
    there = path.exists()
    for attempt in (lambda: app.enqueue("work"), lambda: app.enqueue("work", key="k"), app.jobs.list):
        with pytest.raises(StorageError, match=message):
            attempt()
    assert path.exists() == there


def test_a_log_that_is_replaced_between_quick_writes_is_noticed_at_once(app, monkeypatch):
    monkeypatch.setattr(sqlite_files, "CHECKED_FOR", 60)
    app.enqueue("work")
    path = Path(app.repository.location)
    wait_until(lambda: time.time() - path.parent.stat().st_ctime > sqlite_files.STAMP_TICK)
    app.enqueue("work"), app.enqueue("work")
    replace(Path(f"{path}-wal"))
    with pytest.raises(StorageError, match="wal was replaced"):
        app.enqueue("work")


def test_a_callers_connection_to_a_deleted_file_is_refused(app, sqlite_url):
    with engine_for(sqlite_url) as engine, engine.connect() as connection:
        app.enqueue("work", connection=connection)
        connection.commit()
        delete(Path(app.repository.location))
        with pytest.raises(StorageError, match="was deleted"):
            app.enqueue("work", connection=connection)


def test_a_worker_says_that_its_file_is_gone_and_makes_no_new_one(define):
    m = define("@app.task\ndef work(): ...")
    with EventRecorder(m.app) as recorder, Worker(m.app, run_jobs=False):
        delete(path := Path(m.app.repository.location))
        wait_until(lambda: any("was deleted" in str(each.error) for each in recorder.named("scheduler.failed")))
        assert not path.exists()


def test_every_checkpoint_holds_the_write_lock_and_the_log_stays_short(sqlite_url, monkeypatch):
    monkeypatch.setattr(sqlite, "LOG_BYTES", 200_000)
    # Between two measurements, a log of this size could double.
    monkeypatch.setattr(sqlite_files, "CHECKED_FOR", 0)
    app, locked, sizes = Scheduler(sqlite_url), [], []
    app.enqueue("work")
    path = app.repository.location

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            try:
                other.execute("BEGIN IMMEDIATE")
                other.rollback()
                locked.append(False)
            except sqlite3.OperationalError:
                locked.append(True)

    driver = app.repository.db.read(lambda tx: tx.connection.connection.driver_connection)
    driver.set_trace_callback(try_to_write)
    with closing(sqlite3.connect(path, timeout=0)) as other:
        for _ in range(60):
            app.enqueue("work", {"text": "x" * 30_000})
            sizes.append(os.path.getsize(f"{path}-wal"))
        assert driver.execute("PRAGMA wal_autocheckpoint").fetchall() == [(0,)]
        assert (len(locked) > 5, all(locked), max(sizes) < 400_000) == (True, True, True)
        # A checkpoint that cannot get the lock does not happen.
        locked.clear()
        other.execute("BEGIN IMMEDIATE")
        sqlite_files.checkpoint(driver, lambda: sqlite3.connect(path, timeout=0))
        assert locked == []
    assert len(app.jobs.list(limit=100)) == 61
    app.close()
