import random

from sqlalchemy import text

from tests.support import staging
from tests.support.schemas import engine_for
from tickwatch import Scheduler
from tickwatch.jobs.log_text import HEAD_BYTES, TAIL_BYTES
from tickwatch.repository.records import Outcome
from tickwatch.worker.pool.output import Log


def stored_bytes(url):
    with engine_for(url) as engine, engine.connect() as connection:
        sizes = connection.execute(text("SELECT ends_at - starts_at FROM tickwatch_live_logs")).scalars().all()
    return sum(sizes)


def test_each_save_writes_only_what_is_new_and_the_outcome_leaves_nothing(database_url):
    app, log, chance = Scheduler(database_url), Log(), random.Random(1)
    job = staging.idle_task(app).enqueue()
    [claim] = staging.claim(app)
    for _ in range(80):
        saved = log.saved_size
        log.add(1, "".join(chance.choices("ab\né€", k=chance.choice([1, 40, 900, 6_000, 40_000]))).encode()[:-1] + b".")
        pieces = log.unsaved()
        assert sum(len(piece.data) for piece in pieces) <= log.size - saved
        assert app.repository.leases.save_logs({(claim.id, claim.token): pieces}) == [job.id]
        # Sometimes the answer is lost, and the next save repeats this one.
        log.saved_size = log.size if chance.random() < 0.8 else saved
        assert app.jobs.log(job.id) == log.text()
    assert HEAD_BYTES + TAIL_BYTES <= stored_bytes(database_url) <= HEAD_BYTES + 3 * TAIL_BYTES
    app.repository.claims.finish(
        [Outcome(claim, "success", "completed", claim.claimed_at, 1.0, log=log.text(), has_live_log=True)]
    )
    assert app.repository.leases.save_logs({(claim.id, claim.token): pieces}) == []
    assert (stored_bytes(database_url), app.jobs.log(job.id)) == (0, log.text())
    app.close()
