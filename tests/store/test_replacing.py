"""Replacing one part of the built-in repository, and leaving out the optional methods."""

import re
from pathlib import Path

import pytest
import sqlalchemy
from msgspec.structs import replace

from tests.support.waiting import wait_until
from tickwatch import Scheduler, Worker
from tickwatch.repository import fast_paths
from tickwatch.repository.records import NewJob
from tickwatch.store import SqlRepository
from tickwatch.store.intake import SqlIntake
from tickwatch.testing import run_jobs
from tickwatch.testing.conformance import RepositoryConformance
from tickwatch.testing.conformance.rig import Rig


class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


class Without(Wrapper):
    def __getattr__(self, name):
        if name in ("add_each", "crowd", "advance_at", "watch"):
            raise AttributeError(name)
        part = getattr(self.inner, name)
        return Without(part) if name in ("intake", "ticks") else part


def stamped(job):
    return replace(job, metadata='{"seen":true}')


class Stamping(Wrapper):
    def add(self, job, connection):
        return self.inner.add(stamped(job), connection)


class StampingSubclass(SqlIntake):
    def add(self, job, connection=None):
        return super().add(stamped(job), connection)


class StampingRepository(SqlRepository):
    @property
    def intake(self):
        return Stamping(super().intake)


def with_failing_report(repository, clock):
    app = Scheduler(repository=repository)
    app.configure(clock=clock)

    @app.task(name="report", every=60, max_attempts=1, on_failure=lambda error: None)
    def report():
        raise ValueError

    app.tasks.sync()
    clock.advance(60)
    return app


@pytest.mark.parametrize("way", ["wrapper", "nested wrapper", "subclass", "property"])
def test_ticks_follow_ups_and_groups_go_through_a_replaced_add(shared_url, clock, way):
    repository = (StampingRepository if way == "property" else SqlRepository)(shared_url, way, clock=clock)
    app = with_failing_report(repository, clock)
    if way == "subclass":
        repository.intake = StampingSubclass(repository.db)
    elif way != "property":
        repository.intake = Stamping(repository.intake) if way == "wrapper" else Wrapper(Stamping(repository.intake))
    run_jobs(app)
    fast_paths.add_each(repository.intake, [NewJob(task="other", handler="other", queue="main")] * 2)
    jobs = app.jobs.list()
    assert sorted(job.state for job in jobs) == ["completed", "failed", "pending", "pending"]
    assert [job.metadata for job in jobs] == [{"seen": True}] * 4
    repository.close()


def test_what_a_replaced_intake_writes_commits_or_rolls_back_with_the_tick_or_outcome(database_url, clock):
    repository, broken = SqlRepository(database_url, clock=clock), [True]
    app = with_failing_report(repository, clock)
    repository.db.write(lambda tx: tx(sqlalchemy.text("CREATE TABLE audit (task TEXT)")))

    class Auditing(Wrapper):
        def add(self, job, connection):
            receipt = self.inner.add(job, connection)
            connection.execute(sqlalchemy.text("INSERT INTO audit VALUES (:task)"), {"task": job.task})
            if broken:
                raise OSError("The audit failed.")
            return receipt

    def stored():
        audited = repository.db.read(lambda tx: tx(sqlalchemy.text("SELECT count(*) FROM audit")).scalar())
        return audited, sorted(job.state for job in app.jobs.list())

    repository.intake = Auditing(repository.intake)
    with pytest.raises(OSError, match="audit"):
        app.run_due()
    assert stored() == (0, [])
    broken.clear()
    app.run_due()
    broken.append(True)
    with pytest.raises(OSError, match="audit"):
        run_jobs(app)
    assert stored() == (1, ["running"])
    repository.close()


def test_the_documented_wrapper_audits_enqueues_ticks_and_follow_ups(tmp_path, monkeypatch, clock):
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
    [sample] = [code for code in re.findall(r"(?s)```python\n(.*?)```", page) if "AuditedIntake" in code]
    monkeypatch.chdir(tmp_path)
    exec(sample.replace("SqlRepository(engine)", "SqlRepository(engine, clock=clock)"), names := {"clock": clock})
    app = with_failing_report(names["repository"], clock)
    app.enqueue("elsewhere")
    run_jobs(app)
    with names["engine"].connect() as connection:
        audited = connection.exec_driver_sql("SELECT task FROM audit").scalars().all()
    assert len(audited) == 3
    assert sorted(audited) == sorted(job.task for job in app.jobs.list())
    names["repository"].close()
    names["engine"].dispose()


def test_ticks_are_not_written_ahead_around_a_replaced_advance(open_repository):
    class Advancing(Wrapper):
        def advance(self, advances, in_maintenance): ...

    ticks = Rig(open_repository).store.ticks
    assert fast_paths.ticks_ahead(Wrapper(ticks)) is not None
    assert fast_paths.ticks_ahead(Advancing(ticks)) is None


def test_history_reads_a_ticks_job_through_replaced_jobs(open_repository):
    class Redacting(Wrapper):
        def get(self, job_id, connection=None):
            return replace(self.inner.get(job_id, connection), args={"redacted": True})

    rig = Rig(open_repository)
    app = rig.deploy(report={"every": 60})
    app.tasks.sync()
    rig.clock.advance(60)
    app.run_due()
    rig.store.jobs = Redacting(rig.store.jobs)
    assert rig.store.history.job_for_tick("report", rig.clock()).args == {"redacted": True}


def test_a_replaced_fleet_decides_which_worker_is_newest(open_repository):
    class WithoutCanaries(Wrapper):
        def workers(self):
            return [worker for worker in self.inner.workers() if not worker.id.startswith("canary")]

    rig = Rig(open_repository)
    rig.deploy(old={}).tasks.sync()
    app = rig.deploy(new={})
    stable = rig.beat("stable", app=app)
    rig.clock.advance(1)
    rig.beat("canary", app=app)
    rig.store.fleet = WithoutCanaries(rig.store.fleet)
    assert app.tasks.sync(stable)


class TestWithoutFastPaths(RepositoryConformance):
    @pytest.fixture
    def open_repository(self, sqlite_url):
        opened = []
        yield lambda app, clock: opened.append(SqlRepository(sqlite_url, app, clock=clock)) or Without(opened[-1])
        for repository in opened:
            repository.close()


def test_a_worker_runs_jobs_and_ticks_on_a_repository_without_fast_paths(define, database_url):
    m = define(
        f"""
        from tests.store.test_replacing import SqlRepository, Without

        app = Scheduler(repository=Without(SqlRepository({database_url!r})))

        @app.task(every=1)
        def tick(): mark("tick")

        @app.task
        def double(n: int): return 2 * n
        """
    )
    failures = []
    m.app.events.listen("scheduler.failed")(failures.append)
    with Worker(m.app):
        assert m.app.jobs.wait(m.double.enqueue(2).id, timeout=60).result == 4
        wait_until(lambda: len(m.marks("tick")) >= 2, 60)
    assert failures == []
    m.app.repository.close()
