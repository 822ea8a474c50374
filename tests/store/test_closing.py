"""Every way for a job to end passes through one step, which learns which jobs it really closed."""

import pytest

from tickwatch.errors import StorageError
from tickwatch.repository.records import LEASE, Outcome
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

    def close_and_more(self, tx, entries, *follow_ups):
        outdated = close(self, tx, entries, *follow_ups)
        closed = [entry.job for entry in entries if (entry.job, entry.fence) not in outdated]
        seen.extend(closed)
        if closed and closed[0] != first:
            raise StorageError("The further work failed.")
        return outdated

    monkeypatch.setattr(Closing, "close", close_and_more)
    end(rig, first)
    second = rig.add()
    with pytest.raises(StorageError, match="further work"):
        end(rig, second)
    assert seen == [first, second]
    assert [rig.state(job_id) in ("pending", "running") for job_id in seen] == [False, True]


@pytest.mark.parametrize("stale", [[], [0], [1], [0, 2], [0, 1, 2]])
def test_a_batch_stores_what_each_job_did_and_leaves_out_stale_claims_wherever_they_stand(open_repository, stale):
    rig = Rig(open_repository)
    ids = [rig.add() for _ in range(3)]
    claims = rig.claim(limit=3)
    rig.store.leases.release(keys([claims[at] for at in stale]))
    # The first and the last agree, which must not pass for a value that all share.
    results, logs = ["1", "2", "1"], [None, "", None]
    outcomes = [
        Outcome(claim, "success", "completed", claim.claimed_at, 0.5, result=result, log=log)
        for claim, result, log in zip(claims, results, logs, strict=True)
    ]

    stored = rig.store.claims.finish(outcomes)

    assert stored == [outcome for at, outcome in enumerate(outcomes) if at not in stale]
    for at, job_id in enumerate(ids):
        attempts = [(each.duration, each.log) for each in rig.store.history.attempts(job_id)]
        expected = (None, []) if at in stale else (int(results[at]), [(0.5, logs[at])])
        assert (rig.store.jobs.get(job_id).result, attempts) == expected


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
