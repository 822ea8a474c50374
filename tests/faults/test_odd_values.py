from tickwatch import Worker

ODD = ["nul", "surrogate", "nan", "huge", "unprintable", "circular", "enormous"]


def test_no_result_or_error_keeps_an_outcome_from_being_stored(define, database_url):
    m = define(
        """
        class Unprintable(Exception):
            def __repr__(self): raise RuntimeError
            __str__ = __repr__
            @property
            def code(self): raise RuntimeError

        def odd(kind):
            circular = []
            circular.append(circular)
            return {
                "nul": "a\\0b", "surrogate": "\\ud800", "nan": float("nan"), "unprintable": Unprintable(),
                "circular": circular, "enormous": 10**5000,
            }.get(kind) or "x" * 50_000_000

        @app.task
        def returns(kind: str):
            mark(kind)
            return odd(kind)

        @app.task(max_attempts=1)
        def raises(kind: str):
            raise odd(kind) if kind == "unprintable" else ValueError(odd(kind))
        """,
        database_url,
    )
    returned, raised = ([task.enqueue(kind) for kind in ODD] for task in (m.returns, m.raises))
    Worker(m.app, concurrency=2).execute()
    returned, raised = ([m.app.jobs.get(job.id) for job in jobs] for jobs in (returned, raised))
    assert ([job.state for job in returned], len(m.marks())) == (["completed"] * len(ODD), len(ODD))
    assert [str(job.result)[:12] for job in returned] == ["a\0b", "[not stored]", "None"] + ["[not stored]"] * 4
    assert {(job.state, job.error.type) for job in raised} == {("failed", "ValueError"), ("failed", "Unprintable")}
    assert max(len(job.error.message) for job in raised) < 5000


def test_a_job_can_fail_at_attempt_two_thousand(define):
    m = define("""
        @app.task(max_attempts=5000)
        def stubborn(): raise ValueError
    """)
    job, store = m.stubborn.enqueue(), m.app.repository
    store.db.write(lambda tx: tx(store.db.tables.jobs.update().values(attempts=1999)))
    Worker(m.app).execute()
    job = m.app.jobs.get(job.id)
    assert (job.state, job.attempts, (job.run_at - job.enqueued_at).days) == ("pending", 2000, 1)
