import pytest

from tests.support import staging
from tickwatch import UnknownJobError, Worker
from tickwatch.worker.pool.output import Log

FLAKY = """
from tickwatch import current_job

@app.task(max_attempts=3, retry_delay=0)
def flaky():
    attempt = current_job().attempt
    print("begin", attempt, flush=True)
    if attempt == 2:
        until("release")
    print("end", attempt)
    assert attempt == 3
"""


@pytest.fixture
def printed(app):
    """Add bytes to the live log of a running job, and return what its follower then reads."""
    job, log = staging.idle_task(app).enqueue(), Log()
    [claim], follower = staging.claim(app), app.jobs.follow(job.id)

    def printed(data):
        log.add(1, data)
        app.repository.leases.save_logs({(claim.id, claim.token): log.unsaved()})
        log.saved_size = log.size
        return follower.read().text

    return printed


def test_following_goes_on_past_the_size_that_is_kept(printed):
    for number in range(8):
        text = f"é€ line {number}\n" * 1_001
        assert printed(text.encode()) == text
    assert printed(b"") == ""
    assert printed(b"x" * 40_000) == "\n[… 7,232 bytes left out …]\n" + "x" * 32_768


def test_a_character_that_is_saved_in_two_halves_arrives_whole(printed):
    data = "5 €".encode()
    assert [printed(data[:-1]), printed(data[-1:])] == ["5 ", "€"]


def test_each_attempts_output_and_ending_is_reported_once_and_in_order(define):
    module = define(FLAKY)
    jobs, job, updates = module.app.jobs, module.flaky.enqueue(), []
    with Worker(module.app):
        for update in jobs.follow(job.id, all_attempts=True):
            updates.append(update)
            if "begin 2" in update.text:
                assert jobs.follow(job.id).read().text == "begin 2\n"
                (module.HERE / "release").touch()
    assert "".join(update.text for update in updates) == "".join(f"begin {n}\nend {n}\n" for n in (1, 2, 3))
    endings = [(each.attempt, each.execution.status) for u in updates for each in u.outputs if each.execution]
    assert endings == [(1, "failed"), (2, "failed"), (3, "success")]
    assert [(each.job.state, each.text) for each in jobs.follow(job.id)] == [("completed", "begin 3\nend 3\n")]


@pytest.mark.parametrize("job_id", [9, "nine", 2**70])
def test_following_a_job_that_does_not_exist_says_so(app, job_id):
    with pytest.raises(UnknownJobError):
        app.jobs.follow(job_id).read()
