from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tickwatch.repository.records import NewJob
from tickwatch.store import SqlRepository
from tickwatch.store.dialects import watchers

# Longer than a test may take, so a wait that ends was ended.
FOR_EVER = 1_000


@pytest.fixture(params=["sqlite", "sqlite without inotify", "postgres"])
def watched(request, monkeypatch):
    if request.param.endswith("inotify"):
        monkeypatch.setattr(watchers, "_watch_writes", lambda path: None)
    with closing(SqlRepository(request.getfixturevalue(f"{request.param.split()[0]}_url"))) as store:
        store.migrate()
        with closing(store.watch()) as watcher, ThreadPoolExecutor(1) as pool:
            assert watcher.wait(FOR_EVER) == [None]
            yield store, watcher, pool
            watcher.interrupt()


def test_each_new_job_ends_a_wait_and_a_quiet_database_gives_no_hints(watched):
    store, watcher, pool = watched
    for quiet in (0, 0, 4 * watchers.LAST_LOOK):
        assert watcher.wait(quiet) == []
        waiting = pool.submit(watcher.wait, FOR_EVER)
        store.intake.add(NewJob(task="work", handler="work", queue="mäin"))
        assert waiting.result(30) in ([None], [("work", "mäin")])


def test_an_interrupt_ends_this_wait_and_every_later_one(watched):
    _, watcher, pool = watched
    waiting = pool.submit(watcher.wait, FOR_EVER)
    watcher.interrupt()
    assert waiting.result(30) == pool.submit(watcher.wait, FOR_EVER).result(30) == []
