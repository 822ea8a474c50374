"""The worker's end of the sockets on which children ask it to store steps and jobs."""

import socket
from contextlib import ExitStack

import pytest

from tests.support.waiting import wait_until
from tickwatch.child.protocol import Ask, decode_replies, line
from tickwatch.jobs.requests import Enqueue
from tickwatch.repository.records import NewJob
from tickwatch.repository.steps import Checkpoint
from tickwatch.worker.committer import Committer


@pytest.fixture
def connect(app):
    committer = Committer(app.repository, app.events)
    committer.loop.start()
    with ExitStack() as stack:
        stack.callback(committer.close)
        stack.callback(committer.loop.join, 10)
        stack.callback(committer.loop.stop)
        yield lambda: stack.enter_context(socket.socket(fileno=committer.connect()))


def enqueue(ticket):
    return line(Ask(ticket, Enqueue(NewJob(task="work", handler="work", queue="q", args=f'{{"n":{ticket}}}'))))


def replies(child, count):
    with child.makefile("rb") as lines:
        return [decode_replies(lines.readline())[0] for _ in range(count)]


def test_each_child_gets_the_receipts_of_its_own_jobs(app, connect):
    children = [connect() for _ in range(8)]
    for round_ in range(5):
        for number, child in enumerate(children):
            child.sendall(enqueue(10 * round_ + number))
        for number, child in enumerate(children):
            [reply] = replies(child, 1)
            assert app.jobs.get(reply.answer.receipt.ids[0]).args["n"] == reply.ticket == 10 * round_ + number


def test_a_child_that_does_not_read_its_answers_holds_up_no_other_and_loses_none(connect):
    blocked, other, sent = connect(), connect(), 0
    blocked.settimeout(0.3)
    with pytest.raises(TimeoutError):  # noqa: PT012
        while True:
            blocked.sendall(b"".join(line(Ask(sent + n, Checkpoint(1, 1, []))) for n in range(100)))
            sent += 100
    other.sendall(enqueue(1))
    assert replies(other, 1)[0].answer.receipt.ids == [1]
    blocked.settimeout(30)
    assert [reply.ticket for reply in replies(blocked, sent)] == list(range(sent))


def test_a_child_that_dies_within_a_request_stores_nothing_and_harms_no_other(app, connect):
    unread, halfway, other = connect(), connect(), connect()
    unread.sendall(enqueue(1))
    unread.close()
    halfway.sendall(enqueue(2)[:20])
    halfway.close()
    wait_until(app.jobs.list)
    other.sendall(enqueue(3))
    replies(other, 1)
    assert [job.args["n"] for job in app.jobs.list()] == [3, 1]


def test_a_child_that_dies_while_its_group_fills_keeps_no_other_from_its_answer(app, connect, monkeypatch):
    monkeypatch.setattr("tickwatch.worker.committer.FILL_WAIT", 0.5)
    monkeypatch.setattr("tickwatch.worker.committer.BUSY_CALLERS", 1)
    errors = []
    app.events.tap("scheduler.failed", errors.extend)
    silent, dying, other = connect(), connect(), connect()
    silent.sendall(enqueue(1))
    replies(silent, 1)
    # The next commit waits for the first child to ask again, and meanwhile reads the end of the second.
    dying.sendall(enqueue(2))
    dying.close()
    other.sendall(enqueue(3))
    other.settimeout(10)
    assert ([reply.ticket for reply in replies(other, 1)], errors) == ([3], [])
