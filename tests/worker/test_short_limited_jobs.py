"""Short jobs under a limit are claimed several to a slot, and short last attempts share a child."""

from collections import Counter
from itertools import accumulate

import pytest

from tests.support.waiting import wait_until
from tickwatch import Worker


def completed(m):
    return m.app.tasks.stats("work").successes


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_max_concurrency_holds_across_workers_when_short_jobs_turn_slow(define, database_url, kind):
    m = define(
        f"""
        @app.task(max_concurrency=3)
        {kind} work(n: int):
            mark(1, n)
            {"time" if kind == "def" else "await asyncio"}.sleep(0.2 if n % 150 > 146 else 0.0005)
            mark(-1, n)
        """,
        database_url,
    )
    m.work.enqueue_many({"n": n} for n in range(400))
    with Worker(m.app), Worker(m.app):
        wait_until(lambda: completed(m) == 400)
    assert max(accumulate(int(change) for change, _ in m.marks())) == 3
    assert Counter(int(n) for _, n in m.marks()) == dict.fromkeys(range(400), 2)
    assert {run.attempt for run in m.app.tasks.history("work", 500)} == {1}


def test_jobs_behind_a_slow_one_go_back_for_any_free_place(define):
    m = define("""
        @app.task(max_concurrency=2)
        def work(n: int):
            if n == 100: until("go")
    """)
    m.work.enqueue_many({"n": n} for n in range(300))
    with Worker(m.app):
        wait_until(lambda: completed(m) == 299)
        (m.HERE / "go").touch()
        wait_until(lambda: completed(m) == 300)


def test_short_last_attempts_do_not_wait_behind_one_that_turns_slow(define):
    m = define("""
        @app.task(max_attempts=1)
        def work(n: int):
            if n == 200: until("go")
            mark(n)
    """)
    m.work.enqueue_many({"n": n} for n in range(400))
    with Worker(m.app):
        wait_until(lambda: completed(m) == 399)
        (m.HERE / "go").touch()
        wait_until(lambda: completed(m) == 400)
    assert sorted(int(n) for [n] in m.marks()) == list(range(400))
