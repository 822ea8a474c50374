"""Callbacks that wait for the commit of a caller's transaction."""

import gc
import weakref
from functools import partial

import pytest
from sqlalchemy import create_engine

from tickwatch.store import SqlRepository


@pytest.fixture
def engine(sqlite_url):
    engine = create_engine(sqlite_url)
    yield engine
    engine.dispose()


@pytest.fixture
def after_commit(sqlite_url):
    return SqlRepository(sqlite_url).intake.after_commit


def test_thousands_of_callbacks_share_one_listener_and_run_once(engine, after_commit):
    called = []
    with engine.connect() as connection:
        for _ in range(2):
            with connection.begin():
                for n in range(3_000):
                    after_commit(connection, partial(called.append, n))
        assert len(connection.dispatch.commit) == 1
    assert called == [*range(3_000)] * 2


def test_a_rollback_drops_the_callbacks_of_what_it_undoes(engine, after_commit):
    called = []
    with engine.connect() as connection:

        def add(name):
            after_commit(connection, partial(called.append, name))

        with connection.begin():
            with connection.begin_nested() as first:
                add("in a savepoint that began before any callback")
                first.rollback()
            add("kept")
            with connection.begin_nested() as second:
                with connection.begin_nested():
                    add("released into a savepoint that is rolled back")
                second.rollback()
            with connection.begin_nested():
                add("released")
        with connection.begin() as outer:
            add("rolled back")
            outer.rollback()
        connection.begin().commit()
    assert called == ["kept", "released"]


def test_callbacks_do_not_keep_a_connection_alive(engine, after_commit):
    with engine.begin() as connection:
        after_commit(connection, lambda: None)
    reference = weakref.ref(connection)
    del connection
    gc.collect()
    assert reference() is None
