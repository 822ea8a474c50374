import asyncio
import contextlib
import functools
from datetime import date
from unittest import mock

import pytest

from tickwatch import ConfigurationError, InvalidArgumentError, ScheduledTask, Worker
from tickwatch.testing import run_jobs

DAY = date(2030, 1, 2)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        result = function(*args, **kwargs)
        print("called")
        return result

    return wrapper


def session_by_keyword(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, session="S", **kwargs)

    return wrapper


def session_first(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("S", *args, **kwargs)

    return wrapper


def session_last(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args, "S")

    return wrapper


def session_unless_given(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        kwargs.setdefault("session", "S")
        return function(*args, **kwargs)

    return wrapper


class SessionObject:
    def __init__(self, function):
        functools.update_wrapper(self, function)
        self.function = function

    def __call__(self, *args, **kwargs):
        return self.function("S", *args, **kwargs)


def blocking(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return asyncio.run(function(*args, **kwargs))

    return wrapper


class Session: ...


def day_first(day: date, session: Session):
    return [day.year, session]


def day_last(session: Session, day: date):
    return [day.year, session]


@pytest.mark.parametrize(
    "handler",
    [
        session_by_keyword(day_first),
        session_unless_given(day_first),
        session_last(day_first),
        session_first(day_last),
        SessionObject(day_last),
        logged(session_first(logged(day_last))),
        functools.partial(logged(day_last), "S"),
    ],
)
def test_a_decorator_may_supply_a_parameter(app, handler):
    task = app.task(name="ship")(handler)
    jobs = [task.enqueue(DAY), task.enqueue(day=DAY), app.enqueue("ship", {"day": "2030-01-02"})]
    assert [job.args for job in jobs] == [{"day": "2030-01-02"}] * 3
    assert [job.result for job in run_jobs(app)] == [[2030, "S"]] * 3
    assert task(DAY) == [2030, "S"]


def test_a_scheduled_task_needs_no_default_for_what_a_decorator_supplies(app, clock):
    app.task(name="sweep", every=60)(session_first(lambda session: session))
    app.task(name="patched", every=60)(mock.patch("os.getcwd")(lambda getcwd: "ran"))
    run_jobs(app)
    clock.advance(60)
    assert sorted(job.result for job in run_jobs(app)) == ["S", "ran"]


def test_a_decorator_may_add_or_replace_parameters(app):
    def as_of(function):
        @functools.wraps(function)
        def wrapper(day: date, *args, dry_run: bool = False, **kwargs):
            return [day.year, dry_run, function(*args, **kwargs)]

        return wrapper

    def for_tenant(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return [kwargs.pop("tenant"), function(*args, **kwargs)]

        return wrapper

    def by_id(function):
        @functools.wraps(function)
        def wrapper(order_id: int):
            return function(f"order {order_id}")

        return wrapper

    def locked(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return [args[0], function(*args, **kwargs)]

        return wrapper

    def echo(order: str):
        return order

    app.task(name="a")(as_of(echo)).enqueue(DAY, "x", dry_run=True)
    app.task(name="b")(for_tenant(echo)).enqueue("x", tenant=7)
    app.task(name="c")(by_id(echo)).enqueue(7)
    app.task(name="d")(locked(echo)).enqueue("x")
    results = {job.task: job.result for job in run_jobs(app)}
    assert results == {"a": [2030, True, "x"], "b": [7, "x"], "c": "order 7", "d": ["x", "x"]}


def test_arguments_are_still_checked_through_a_decorator(app):
    task = app.task(name="ship")(logged(session_by_keyword(day_first)))
    for arguments, message in (({}, "'day' is missing"), ({"dya": DAY}, "Did you mean"), ({"day": 1}, "not fit")):
        with pytest.raises(InvalidArgumentError, match=message):
            task.enqueue(**arguments)


@pytest.mark.parametrize("decorate", [logged, functools.cache, contextlib.contextmanager, functools.partial])
def test_a_wrapped_generator_is_refused_like_a_bare_one(app, decorate):
    def rows():
        yield 1

    with pytest.raises(ConfigurationError, match="generator"):
        app.task(name="rows")(decorate(rows))
    with pytest.raises(ConfigurationError, match="generator"):
        app.task(name="hooked", on_failure=decorate(rows))(lambda: None)


def test_a_decorator_may_run_a_generator_or_a_coroutine_itself(app):
    def listed(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return list(function(*args, **kwargs))

        return wrapper

    @app.task
    @listed
    def rows():
        yield 1

    @app.task
    @blocking
    async def fetch():
        return 2

    rows.enqueue(), fetch.enqueue()
    assert sorted(map(str, (job.result for job in run_jobs(app)))) == ["2", "[1]"]
    assert not app.registry.handlers["fetch"].is_async


def test_a_decorated_method_of_a_class_may_be_supplied_too(app):
    @app.register
    class Ship(ScheduledTask):
        @session_by_keyword
        def handle(self, *days: date, session):
            return [session, *(day.year for day in days)]

    app.enqueue("Ship", {"days": [DAY]})
    assert run_jobs(app)[0].result == ["S", 2030]


def test_wrapped_async_handlers_and_async_failure_hooks_share_one_loop(define):
    m = define("""
        import functools

        def logged(function):
            @functools.wraps(function)
            def wrapper(*args, **kwargs):
                return function(*args, **kwargs)
            return wrapper

        async def note(error=None):
            mark(os.getpid(), id(asyncio.get_running_loop()))

        bare = app.task(name="bare")(note)
        wrapped = app.task(name="wrapped")(logged(note))

        @app.task(max_attempts=1, on_failure=note)
        def doomed():
            raise ValueError

        @app.register
        class Doomed(ScheduledTask):
            options = {"max_attempts": 1}

            def handle(self):
                raise ValueError

            async def failed(self, error):
                await note()
    """)
    for name in ("bare", "wrapped", "wrapped", "doomed", "Doomed"):
        m.app.enqueue(name)
    Worker(m.app).execute()
    assert m.marks() == m.marks()[:1] * 5
