"""Child jobs, under `run_jobs` on each database."""

from dataclasses import dataclass
from datetime import date

import pytest

from tests.support.schemas import execute
from tickwatch import ChildFailed, ConflictError, InvalidArgumentError, Scheduler, flow
from tickwatch.testing import EventRecorder, run_jobs
from tickwatch.worker.services.resumer import Resumer


@dataclass
class Total:
    day: date
    amount: int


@pytest.fixture
def anywhere(database_url, clock):
    app = Scheduler(database_url)
    app.configure(clock=clock)
    yield app
    app.close()


def nightly_on(app, broken, ran):
    @app.task(max_attempts=1)
    def extract(customer: int) -> Total:
        ran.append(customer)
        if customer in broken:
            raise ValueError(f"customer {customer}")
        return Total(date(2030, 1, 1), customer)

    @app.task
    def nightly(count: int) -> int:
        ids = flow.step("customers", lambda: ran.append("load") or list(range(count)))
        totals = extract.map({"customer": each} for each in ids)
        assert totals == [Total(date(2030, 1, 1), each) for each in ids]
        return sum(each.amount for each in totals)

    return nightly


@pytest.mark.parametrize("retried", ["parent", "children"])
def test_a_retry_reruns_only_the_failed_children_and_the_total_covers_all(anywhere, retried):
    app, broken, ran = anywhere, {3, 7}, []
    job = nightly_on(app, broken, ran).enqueue(25)
    run_jobs(app)
    children = app.jobs.list(parent=job.id)
    assert [child.args["customer"] for child in children[:4]] == [3, 7, 0, 1]
    assert {child.parent_id for child in children} == {job.id}
    failed = app.jobs.get(job.id)
    assert (failed.state, failed.attempts, failed.error.type) == ("failed", 1, "ChildFailed")
    assert f"extract (job {children[0].id}) failed, as did 1 more: ValueError: customer 3" in failed.error.message
    counts = app.jobs.steps(job.id)[1].children
    assert (counts.total, counts.completed, counts.failed) == (25, 23, 2)
    broken.clear()
    ran.clear()
    if retried == "children":
        app.jobs.retry(children[0].id)
        assert app.jobs.get(job.id).state == "failed"
    app.jobs.retry(job.id if retried == "parent" else children[1].id)
    run_jobs(app)
    assert (sorted(ran), app.jobs.get(job.id).result) == ([3, 7], 300)
    assert [step.state for step in app.jobs.steps(job.id)] == ["completed", "completed"]


def test_children_are_paged_with_the_failed_ones_first(app):
    job = nightly_on(app, {5}, []).enqueue(7)
    run_jobs(app)
    first = app.jobs.list(parent=job.id, limit=4)
    rest = app.jobs.list(parent=job.id, limit=4, after=first.next)
    assert ([child.args["customer"] for child in first + rest], rest.next) == ([5, 0, 1, 2, 3, 4, 6], None)
    assert len(app.jobs.list("failed", parent=job.id, step=2)) == 1
    assert app.jobs.list(parent=job.id, step=1) == []
    with pytest.raises(InvalidArgumentError, match="next"):
        app.jobs.list(parent=job.id, after="x")


def tree_on(app, broken):
    @app.task(max_attempts=1)
    def tree(depth: int) -> int:
        if depth == 0:
            assert not broken
            return flow.sleep("1m") or 1
        return sum(flow.gather(tree.bind(depth - 1), tree.bind(depth - 1)))

    return tree


def test_a_cancel_reaches_every_descendant_and_a_retry_brings_them_back(anywhere, clock):
    app = anywhere
    job = tree_on(app, []).enqueue(3)
    run_jobs(app)
    assert app.jobs.get(job.id).wait.children == 2
    assert app.jobs.explain(job.id).waiting_for == "children"
    assert [lane.parked for lane in app.repository.jobs.backlog()] == [15]
    with pytest.raises(ConflictError, match="parked"):
        app.jobs.reschedule(job.id, clock.now)
    app.jobs.cancel(job.id)
    assert [each.state for each in app.jobs.list()] == ["cancelled"] * 15
    app.jobs.retry(job.id)
    clock.advance("1m")
    run_jobs(app)
    assert (app.jobs.get(job.id).result, len(app.jobs.list())) == (8, 15)


def test_retrying_the_last_failed_leaf_revives_every_job_above_it(app, clock):
    broken = [True]
    job = tree_on(app, broken).enqueue(2)
    run_jobs(app)
    broken.clear()
    for leaf in [each for each in app.jobs.list() if each.args["depth"] == 0]:
        assert app.jobs.get(job.id).state == "failed"
        app.jobs.retry(leaf.id)
    run_jobs(app)
    clock.advance("1m")
    run_jobs(app)
    assert app.jobs.get(job.id).result == 4


def test_a_failure_that_the_parent_went_on_from_stays_a_failure(app):
    broken = [True]

    @app.task(max_attempts=1)
    def check(n: int) -> int:
        assert not (n and broken)
        return n

    @app.task
    def parent():
        results = check.map([{"n": 0}, {"n": 1}], errors="return")
        flow.receive("go")
        return [isinstance(each, ChildFailed) for each in results]

    job = parent.enqueue()
    run_jobs(app)
    broken.clear()
    app.jobs.retry(app.jobs.list(parent=job.id)[0].id)
    run_jobs(app)
    assert app.jobs.get(job.id).wait.name == "go"
    app.jobs.send(job.id, "go")
    run_jobs(app)
    assert app.jobs.get(job.id).result == [False, True]


def test_other_arguments_on_a_replay_fail_the_job_but_another_order_of_a_set_does_not(app):
    values = iter([{0, 8, 16}, {16, 8, 0}, {0, 8, 16}, {1}])

    @app.task
    def count(items: set[int]) -> int:
        return len(items)

    @app.task
    def parent():
        return count.using(step="counting").call(next(values))

    same = parent.enqueue()
    run_jobs(app)
    other = parent.enqueue()
    run_jobs(app)
    assert app.jobs.get(same.id).result == 3
    assert app.jobs.get(other.id).state == "failed"
    assert "'counting' (use 1) now has other arguments" in app.jobs.get(other.id).error.message


def test_a_parked_job_keeps_its_key_and_no_descendant_may_need_it(anywhere):
    app = anywhere

    @app.task(concurrency_key="tenant:{tenant}")
    def sync(tenant: int, others: list[int]):
        if others:
            between.call(others)
        flow.receive("go")

    @app.task
    def between(others: list[int]):
        sync.map({"tenant": each, "others": []} for each in others)

    first, second, stuck = sync.enqueue(1, [2, 3]), sync.enqueue(1, []), sync.enqueue(4, [4])
    run_jobs(app)
    assert [app.jobs.explain(job.id).waiting_for for job in (first, second)] == ["children", "key"]
    [middle] = app.jobs.list(parent=first.id)
    assert [job.concurrency_key for job in app.jobs.list(parent=middle.id)] == ["tenant:2", "tenant:3"]
    assert "could never start" in app.jobs.get(stuck.id).error.message


@pytest.mark.parametrize("wait", [lambda: flow.sleep("1h"), lambda: flow.receive("go")])
def test_a_parked_job_keeps_its_overlap_lock(anywhere, clock, wait):
    app, started = anywhere, []
    app.task(name="slow", every=60)(lambda: started.append(1) or wait())
    for _ in range(3):
        run_jobs(app)
        clock.advance(60)
    app.tasks.run_now("slow")
    run_jobs(app)
    assert started == [1]


def test_pruning_spares_what_an_unfinished_parent_needs(anywhere, clock):
    app = anywhere
    double = app.task(name="double")(lambda n: 2 * n)
    job = app.task(name="parent")(lambda: double.call(4) + flow.receive("more")).enqueue()
    run_jobs(app)
    clock.advance("40d")
    assert app.repository.history.prune(86400, 100) == 0
    app.jobs.send(job.id, "more", 1)
    run_jobs(app)
    assert app.jobs.get(job.id).result == 9
    clock.advance("2d")
    assert app.repository.history.prune(86400, 100) == 2
    assert app.repository.steps.load({job.id: 0}) == {}


def test_limits_are_refused_clearly(app):
    large = app.task(name="large")(lambda: "x" * 2**20)
    cases = {
        "100,000 children": lambda: large.map({} for _ in range(10**9)),
        "10,000 steps": lambda: flow.gather(*[large.bind()] * 10_001),
        "the limit is 1,048,576": large.call,
        "step 'big' takes": lambda: flow.step("big", large),
    }
    parent = app.task(name="parent")(lambda case: cases[case]())
    jobs = {case: parent.enqueue(case) for case in cases}
    run_jobs(app)
    for case, job in jobs.items():
        assert (app.jobs.get(job.id).state, case in app.jobs.get(job.id).error.message) == ("failed", True)


def test_a_wait_is_announced_and_counts_as_no_execution(app):
    child = app.task(name="child")(lambda: None)
    app.task(name="parent")(lambda: [*child.map([]), child.call()]).enqueue()
    with EventRecorder(app) as events:
        run_jobs(app)
    names = [(event.name[5:], event.task_name) for event in events.events if event.name.startswith("task.")]
    assert names[:3] == [("started", "parent"), ("parked", "parent"), ("dispatched", "child")]
    assert app.repository.history.totals(["parent"])["parent"].executions == 1


def test_calling_a_task_as_a_function_runs_its_steps_and_children_in_place(app):
    ran = []
    nightly = nightly_on(app, {2}, ran)
    assert nightly(2) == 1
    with pytest.raises(ChildFailed, match="customer 2"):
        nightly(4)
    assert (ran, app.jobs.list()) == (["load", 0, 1, "load", 0, 1, 2, 3], [])


def test_a_parent_resumes_although_its_child_was_closed_without_being_counted_off(anywhere, clock, database_url):
    app = anywhere
    child = app.task(name="child")(lambda: flow.receive("never"))
    parent = app.task(name="parent")(lambda: child.call())
    job, _ = parent.enqueue(), parent.enqueue()
    run_jobs(app)
    [first] = app.jobs.list(parent=job.id)
    # An older release does not know the column, and so closes the job as one with no parent.
    execute(database_url, f"UPDATE tickwatch_jobs SET parent_id = NULL WHERE id = {first.id}")
    app.jobs.cancel(first.id)
    clock.advance(5)
    assert (run_jobs(app), app.queries.jobs.stalled_parents(2)) == ([], [job.id])
    Resumer(app.repository).step()
    assert [(each.id, each.error.type) for each in run_jobs(app)] == [(job.id, "ChildFailed")]
