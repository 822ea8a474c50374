"""`app.events.task_dispatched` and its kin keep blinker's promises, though receivers run on other threads."""

import gc
import threading
import time
import weakref

import pytest
from sqlalchemy import create_engine

from tests.support.waiting import wait_until
from tickwatch import Scheduler
from tickwatch.testing import EventRecorder
from tickwatch_health import instrument


class Receiver:
    def __init__(self, seen=None):
        self.seen = [] if seen is None else seen

    def __call__(self, event):
        self.seen.append(event.job_id)


@pytest.fixture
def signal(app):
    return app.events.task_dispatched


def send(app):
    job = app.enqueue("work")
    assert app.events.flush()
    return job.id


def test_a_receiver_hears_the_app_that_it_was_connected_for_and_no_other(app, signal):
    ours, decorated, twice, theirs, other = Receiver(), Receiver(), Receiver(), Receiver(), Scheduler()
    signal.connect(ours, sender=app)
    signal.connect_via(app)(decorated)
    signal.connect(twice, sender=app)
    signal.connect(twice)
    signal.connect(theirs, sender=other)
    job = send(app)
    assert (ours.seen, decorated.seen, twice.seen, theirs.seen) == ([job], [job], [job], [])
    assert set(signal.receivers_for(app)) == {ours, decorated, twice}
    signal.disconnect(ours, sender=other)
    signal.disconnect(decorated, sender=app)
    later = send(app)
    assert (ours.seen, decorated.seen) == ([job, later], [job])


def test_muting_applies_to_when_an_event_is_sent_and_not_to_when_it_is_delivered(app, signal):
    release, receiver = threading.Event(), Receiver()
    signal.connect(lambda event: release.wait() and receiver(event), weak=False)
    before = [app.enqueue("work").id for _ in range(2)]
    with signal.muted():
        app.enqueue("work")
        release.set()
        assert app.events.flush()
    after = send(app)
    assert receiver.seen == [*before, after]


def test_a_job_enqueued_while_muted_stays_unannounced_when_its_transaction_commits_later(app, signal, sqlite_url):
    receiver, engine = signal.connect(Receiver(), weak=False), create_engine(sqlite_url)
    first = send(app)
    with engine.begin() as connection:
        with signal.muted():
            app.enqueue("work", connection=connection)
        heard = app.enqueue("work", connection=connection)
    wait_until(lambda: heard.id in receiver.seen)
    engine.dispose()
    assert receiver.seen == [first, heard.id]


def test_taps_are_neither_muted_nor_listed_as_receivers(app, signal):
    metrics, recorder = instrument(app), EventRecorder(app)
    assert (signal.has_receivers_for(app), list(signal.receivers_for(app))) == (False, [])
    with signal.muted():
        send(app)
    assert recorder.names == ["task.dispatched"]
    assert b'tickwatch_jobs_dispatched_total{task="work"} 1' in metrics.render()[0]


def test_a_temporary_receiver_has_its_events_when_the_block_ends(app, signal):
    receiver = Receiver()
    with signal.connected_to(lambda event: time.sleep(0.05) or receiver(event), sender=app):
        job = app.enqueue("work")
    assert receiver.seen == [job.id]
    send(app)
    assert receiver.seen == [job.id]


def test_a_receiver_that_disconnects_itself_gets_no_more_of_the_batch(app, signal):
    seen = []

    @app.task
    def work():
        pass

    @signal.connect
    def once(event):
        seen.append(event)
        signal.disconnect(once)

    work.enqueue_many([{}] * 5)
    assert app.events.flush()
    assert len(seen) == 1


@pytest.mark.parametrize("as_method", [False, True])
def test_a_weak_receiver_that_has_had_events_is_let_go(app, signal, as_method):
    seen = []
    receiver = Receiver(seen)
    signal.connect(receiver.__call__ if as_method else receiver)
    job = send(app)
    del receiver
    send(app)
    assert (seen, signal.has_receivers_for(app)) == ([job], False)


def test_the_signals_do_not_keep_their_app_alive():
    app, receiver = Scheduler(), Receiver()
    signal, dropped = app.events.task_failed, weakref.ref(app)
    signal.connect(receiver, sender=app)
    del app
    gc.collect()
    assert dropped() is None
