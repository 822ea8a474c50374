"""Every way for a job to end passes through one step, which learns which jobs it really closed."""

import pytest

from tickwatch.errors import StorageError
from tickwatch.repository.records import LEASE
from tickwatch.store.closing import Closing
from tickwatch.store.dialects.tx import Tx
from tickwatch.testing.conformance.rig import Rig, keys


def succeed(rig, job_id):
    rig.finish(rig.claim()[0])


def fail(rig, job_id):
    rig.finish(rig.claim()[0], "failed", "failed")


def cancel(rig, job_id):
    rig.store.jobs.cancel(job_id)


def hand_back_cancelled(rig, job_id):
    claims = rig.claim()
    rig.store.jobs.cancel(job_id)
    rig.store.leases.release(keys(claims))


def lose(rig, job_id):
    [stale] = rig.claim()
    rig.clock.advance(LEASE + 1)
    [taken] = rig.store.leases.take_expired(1)
    rig.finish(stale)
    rig.finish(taken, "lost", "failed")


@pytest.mark.parametrize("end", [succeed, fail, cancel, hand_back_cancelled, lose])
def test_work_added_to_the_closing_step_sees_each_job_once_and_shares_its_transaction(
    open_repository, monkeypatch, end
):
    rig, seen, close = Rig(open_repository), [], Closing.close
    first = rig.add()

    def close_and_more(*args):
        closed = close(*args)
        seen.extend(job.id for job in closed)
        if closed and closed[0].id != first:
            raise StorageError("The further work failed.")
        return closed

    monkeypatch.setattr(Closing, "close", close_and_more)
    end(rig, first)
    second = rig.add()
    with pytest.raises(StorageError, match="further work"):
        end(rig, second)
    assert seen == [first, second]
    assert [rig.state(job_id) in ("pending", "running") for job_id in seen] == [False, True]


def test_a_job_that_prints_is_finished_by_the_same_statements(open_repository, monkeypatch):
    rig, statements = Rig(open_repository), []

    def noting(method):
        def run(tx, statement, /, **values):
            statements.append(statement)
            return method(tx, statement, **values)

        return run

    def finishing(log):
        rig.add()
        [claim] = rig.claim()
        statements.clear()
        rig.finish(claim, log=log)
        return list(statements)

    for name in ("__call__", "rows"):
        monkeypatch.setattr(Tx, name, noting(getattr(Tx, name)))
    assert finishing(None) == finishing("Working") != []
