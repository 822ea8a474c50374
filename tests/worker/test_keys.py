"""Concurrency keys and expiry on real workers."""

from tests.support.waiting import wait_until
from tickwatch import Scheduler, Worker

SOURCE = """
@app.task(concurrency_key="t:{tenant}")
def first(tenant: int, n: int):
    mark(tenant, "start", n)
    time.sleep(0.002)
    mark(tenant, "end", n)

@app.task(concurrency_key="t:{tenant}")
async def second(tenant: int, n: int):
    mark(tenant, "start", n)
    await asyncio.sleep(0.002)
    mark(tenant, "end", n)
"""


def test_two_workers_run_each_keys_jobs_one_by_one_and_in_order(define, database_url):
    m, tenants = define(SOURCE, database_url), range(5)
    # Stored before any worker has defined the task, and so without its key.
    early = Scheduler(database_url)
    for tenant in tenants:
        early.enqueue("first", {"tenant": tenant + 100, "n": 0})
        early.enqueue("first", {"tenant": tenant + 100, "n": 1})
    early.close()
    for n in range(6):
        (m.first, m.second)[n % 2].enqueue_many({"tenant": tenant, "n": n} for tenant in tenants)
    with Worker(m.app), Worker(m.app):
        wait_until(lambda: len(m.marks()) == 80, timeout=60)
        m.app.queues.pause("scheduler")
        stale = m.first.using(expires=0.2).enqueue(0, 99)
        assert m.app.jobs.wait(stale.id, 20).error.type == "Expired"
    for tenant in tenants:
        assert [words[1:] for words in m.marks(str(tenant))] == [
            [w, str(n)] for n in range(6) for w in ("start", "end")
        ]
        assert [words[1] for words in m.marks(str(tenant + 100))] == ["start", "end"] * 2
