from urllib.parse import urlsplit

import pytest

EVERY_WAY = """
    import threading
    from asgiref.sync import async_to_sync
    from tickwatch import DuplicateJobError, StorageError
    from tickwatch.testing import EventRecorder, run_jobs

    def notes():
        found = []
        reader = threading.Thread(target=lambda: found.extend(app.jobs.list(limit=1000)))
        reader.start()
        reader.join()
        return sorted(job.args["note"] for job in found)

    def every_way(note):
        return [
            count.enqueue(note),
            *count.enqueue_many([{"note": note}] * 120),
            *count.enqueue_many([{"note": note}], keys=[f"{note} many"]),
            app.enqueue("count", {"note": note}),
            app.enqueue("elsewhere", {"note": note}),
            count.using(key=note).enqueue(note),
            count.using(unique=note, concurrency_key=note).enqueue(note),
            async_to_sync(count.aenqueue)(note),
            *async_to_sync(count.aenqueue_many)([{"note": note}]),
            async_to_sync(app.aenqueue)("count", {"note": note}),
        ]

    KEPT = "kept 100% 'ü😀' %(x)s \\\\"
    with rolled_back():
        Order.objects.create()
        every_way("first use")
    assert notes() == []
    with transaction.atomic():
        jobs = every_way(KEPT)
        with rolled_back():
            every_way("savepoint")
        again = [count.using(key=KEPT).enqueue(KEPT), count.using(unique=KEPT).enqueue(KEPT)]
        assert (jobs[0].task, jobs[0].args, notes()) == ("count", {"note": KEPT}, [])
        Order.objects.create()
    assert notes() == [KEPT] * 129
    assert sorted(job.id for job in jobs) == sorted(job.id for job in app.jobs.list(limit=1000))
    assert [job.id for job in again] == [jobs[124].id, jobs[125].id]
"""
JOINED = """
    recorder, heard = EventRecorder(app), threading.Event()
    app.events.tap("task.dispatched", lambda _: heard.set())
    with transaction.atomic():
        with rolled_back():
            count.enqueue("undone")
        with pytest.raises(DuplicateJobError):
            count.using(key=KEPT).enqueue("other")
        job = count.using(priority=-5).enqueue("heard")
        assert app.jobs.get(job.id, connection=app.hooks.transactions.current()).args == {"note": "heard"}
        app.jobs.cancel(jobs[0].id)
        assert not heard.is_set()
    assert heard.wait(30) and [event.job_id for event in recorder.named("task.dispatched")] == [job.id]
    assert app.jobs.get(jobs[0].id).state == "cancelled"

    connection.cursor().execute("DROP TABLE tickwatch_keys")
    with transaction.atomic():
        Order.objects.create()
        with pytest.raises(StorageError, match="tickwatch_keys"):
            count.using(key="half stored").enqueue("half stored")
    assert Order.objects.count() == 1 and "half stored" not in notes()
"""


@pytest.mark.parametrize(
    ("server", "driver"),
    [("sqlite", "sqlite3.dbapi2"), ("postgres", "psycopg"), ("postgres", "psycopg2"), ("mariadb", "pymysql")],
)
def test_jobs_commit_and_roll_back_with_atomic_however_they_are_enqueued(site, request, server, driver):
    # At REPEATABLE READ, the first block's snapshot is older than Tickwatch's tables.
    options = {"isolation_level": 3} if driver == "psycopg" else {}
    site.use(request.getfixturevalue(f"{server}_url"), driver, OPTIONS=options)
    site.script(EVERY_WAY + JOINED + f"    assert connection.Database.__name__ == {driver!r}")
    assert site.databases() == []


def test_on_another_database_a_job_is_stored_at_the_commit_and_has_no_id_before(site, sqlite_url):
    waits = """
    from tickwatch import ConflictError
    with transaction.atomic():
        job = count.enqueue()
        with pytest.raises(ConflictError, match="no id yet.*commits"):
            job.id
    assert app.jobs.get(job.id).state == job.state == "pending"
    assert "tickwatch_jobs" not in connection.introspection.table_names()
    """
    site.script(EVERY_WAY + waits, env={"TICKWATCH_DATABASE_URL": sqlite_url})


def test_using_names_the_alias_that_has_the_jobs_and_a_block_on_another_is_waited_for(site):
    site.use(more="DATABASES['jobs'] = DATABASES['default'] | {'NAME': 'jobs.sqlite3'}")
    jobs = site.folder / "mysite/jobs.py"
    jobs.write_text(jobs.read_text().replace("DjangoScheduler()", "DjangoScheduler(using='jobs')"))
    site.script("""
        for alias in ("default", "jobs"):
            with rolled_back(alias):
                count.enqueue("undone")
            with transaction.atomic(alias):
                count.enqueue(alias)
        assert [job.args["note"] for job in app.jobs.list()] == ["jobs", "default"]
        assert app.storage.location.endswith("jobs.sqlite3")
    """)


def test_djangos_options_reach_tickwatchs_connections_and_a_url_of_the_same_place_joins(site, postgres_url):
    options = {"options": "-c search_path=shop", "sslmode": "disable", "server_side_binding": True}
    site.use(postgres_url, OPTIONS=options | {"assume_role": urlsplit(postgres_url).username})
    site.write(
        "first.py", f"import psycopg; psycopg.connect({postgres_url!r}, autocommit=True).execute('CREATE SCHEMA shop')"
    )
    site.start("first.py")
    site.script("""
        with transaction.atomic():
            assert count.enqueue().id == 1
        assert "sslmode=disable" in app.database
        app.configure(database=app.database)
        with transaction.atomic():
            assert count.enqueue().id == 2
        assert connection.cursor().execute("SELECT count(*) FROM shop.tickwatch_jobs").fetchone() == (2,)
    """)


def test_on_sqlite_a_block_that_reads_first_does_not_fail_when_another_process_writes(site):
    site.script("""
        import threading
        count.enqueue()
        writers = [threading.Thread(target=lambda: [count.enqueue() for _ in range(50)]) for _ in range(2)]
        for writer in writers:
            writer.start()
        while any(writer.is_alive() for writer in writers):
            with transaction.atomic():
                Order.objects.count()
                Order.objects.create()
                count.enqueue()
            writers[0].join(0.01)
    """)


def test_a_project_with_a_tickwatch_db_is_told_what_to_set_and_that_setting_works(site, sqlite_url):
    site.script("count.enqueue()", env={"TICKWATCH_DATABASE_URL": sqlite_url})
    for code in ("count.enqueue()", "with transaction.atomic(): count.enqueue()"):
        assert f'set database_url = "{sqlite_url}" in tickwatch.toml' in site.script(code, status=1)
    site.write("tickwatch.toml", f'app = "mysite.jobs"\ndatabase_url = "{sqlite_url}"')
    site.script("assert count.enqueue().id == 2")


def test_on_sqlite_a_step_inside_a_block_is_refused_and_a_block_inside_a_step_works(site):
    site.write(
        "shop/tasks.py",
        """
        from django.db import transaction
        from mysite.jobs import app
        from shop.models import Order
        from tickwatch import flow

        def order() -> int:
            with transaction.atomic():
                return Order.objects.create().id

        @app.task(timeout=20)
        def workflow():
            flow.step("outside", order)
            with transaction.atomic():
                flow.step("inside", order)
        """,
    )
    site.script("workflow.enqueue()")
    with site.node("run") as node:
        node.wait()
    site.script("""
        [job] = app.jobs.list()
        assert (job.state, job.attempts, Order.objects.count()) == ("failed", 1, 1)
        assert "inside the step's function" in job.error.message
    """)
