import dataclasses
import enum
import functools
import math
from collections import Counter, OrderedDict, defaultdict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from django.db.models import TextChoices
from django.utils.safestring import SafeString

from tickwatch import InvalidArgumentError, Scheduler, Worker
from tickwatch.testing import run_jobs


@dataclasses.dataclass
class Point:
    x: int
    when: date


class Colour(enum.StrEnum):
    RED = "red"


class Order(pydantic.BaseModel):
    id: int
    total: Decimal


class Text(str): ...


class Count(int): ...


class Aliased(pydantic.BaseModel):
    user_id: int = pydantic.Field(serialization_alias="userId")
    note: str = pydantic.Field("", validation_alias="remark")


class Strict(pydantic.BaseModel, strict=True, extra="forbid"):
    day: date
    pair: tuple[int, int]

    @pydantic.computed_field
    def year(self) -> int:
        return self.day.year


class Login(pydantic.BaseModel):
    key: pydantic.SecretStr


ARRIVING = [
    (date, date(2030, 1, 2)),
    (datetime, datetime(2030, 1, 2, 3, 4, 5, 6, tzinfo=UTC)),
    (timedelta, timedelta(days=1, microseconds=1)),
    (Decimal, Decimal("1.10")),
    (UUID, UUID(int=5)),
    (bytes, b"\0\xff"),
    (tuple[int, str], (1, "a")),
    (dict[int, str], {1: "a"}),
    (set[int], {1, 2}),
    (int, 2**63 + 1),
    (int, -(10**40)),
    (str, "\0 😀"),
    (Point, Point(1, date(2030, 1, 1))),
    (list[Colour], [Colour.RED]),
    (Path, Path("a/b")),
    (Order, Order(id=1, total=Decimal("9.90"))),
    (Aliased, Aliased(user_id=1, remark="hi")),
    (Strict, Strict(day=date(2030, 1, 1), pair=(1, 2))),
    (list[Order | Aliased], [Order(id=1, total=1), Aliased(user_id=2)]),
    (Text, Text("a")),
    (OrderedDict[str, date], OrderedDict(a=date(2030, 1, 1))),
    (int | None, None),
    (object, {"a": [1.5, True]}),
]


def receiver(app, annotation, name="receive"):
    received = []

    def receive(value):
        received.append(value)

    receive.__annotations__ = {} if annotation is None else {"value": annotation}
    return app.task(name=name)(receive), received


def test_arguments_arrive_with_the_same_value_and_type_on_every_database(database_url):
    app = Scheduler(database_url)
    inboxes = []
    for number, (annotation, value) in enumerate(ARRIVING):
        task, received = receiver(app, annotation, f"receive{number}")
        task.enqueue(value)
        inboxes.append(received)
    run_jobs(app)
    app.close()
    assert repr(inboxes) == repr([[value] for _, value in ARRIVING])


def test_a_time_in_a_repeated_hour_arrives_as_the_same_instant(app):
    task, received = receiver(app, datetime)
    sent = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    task.enqueue(sent)
    run_jobs(app)
    assert received[0].timestamp() == sent.timestamp()


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (None, (1, 2)),
        (None, {1: "a"}),
        (None, date(2030, 1, 1)),
        (None, [Colour.RED]),
        (None, object()),
        (None, math.nan),
        (float, math.inf),
        (float | None, math.inf),
        (int, "7"),
        (int, True),
        (str, UUID(int=1)),
        (str, "\ud800"),
        (date, "2030-01-01"),
        (str, "x" * 2**20),
    ],
    ids=lambda value: ascii(value)[:20] if type(value) is not object else "object",
)
def test_an_argument_that_would_change_is_refused(app, annotation, value):
    task, _ = receiver(app, annotation)
    with pytest.raises(InvalidArgumentError) as caught:
        task.enqueue(value=value)
    assert caught.value.field.startswith("args")
    assert app.jobs.list() == []


@pytest.mark.parametrize("depth", [64, 100_000])
def test_deep_nesting_is_refused(app, depth):
    task, _ = receiver(app, None)
    value = []
    for level in range(depth):
        if level == 62:
            task.enqueue(value)
        value = [value]
    with pytest.raises(InvalidArgumentError, match="64 deep"):
        task.enqueue(value)


def test_wrong_names_are_refused_with_a_suggestion(app):
    task, _ = receiver(app, int)
    with pytest.raises(InvalidArgumentError, match="Did you mean 'value'"):
        task.enqueue(valeu=1)
    with pytest.raises(InvalidArgumentError, match="'value' is missing"):
        task.enqueue()
    with pytest.raises(InvalidArgumentError, match="given twice"):
        task.enqueue(1, value=1)


def test_enqueueing_by_name_converts_json_forms(app):
    _, received = receiver(app, Point)
    app.enqueue("receive", {"value": {"x": 1, "when": "2030-01-01"}})
    run_jobs(app)
    assert received == [Point(1, date(2030, 1, 1))]
    with pytest.raises(InvalidArgumentError, match="inf"):
        app.enqueue("elsewhere", {"value": [math.inf]})


def test_a_stored_job_that_no_longer_fits_fails_with_the_reason_and_is_kept(app):
    job = app.enqueue("receive", {"value": "seven"})
    receiver(app, int)
    [ran] = run_jobs(app)
    assert "'value' does not fit" in ran.error.message
    assert (ran.id, ran.args) == (job.id, {"value": "seven"})


def test_a_partial_keeps_its_annotations_and_one_that_is_never_used_does_no_harm(app):
    def report(kind: str, day: "date", log: "OnlyForTypeCheckers | None" = None):  # noqa: F821
        return [kind, day.year]

    app.task(name="report")(functools.partial(report, "sales"))
    app.enqueue("report", {"day": "2030-01-02"})
    assert run_jobs(app)[0].result == ["sales", 2030]


def test_a_constraint_is_checked_on_every_call(app):
    task, _ = receiver(app, Literal["a"])
    task.enqueue("a")
    with pytest.raises(InvalidArgumentError):
        task.enqueue("b")


class Status(TextChoices):
    OPEN = "open"


def routes(app, task):
    """Return each way to give a task its arguments."""
    return [
        lambda args: task.enqueue(**args),
        lambda args: task.enqueue_many([args]),
        lambda args: app.enqueue(task.name, args),
        lambda args: app.enqueue(app.tasks.add("stored", task, args).name),
    ]


@pytest.mark.parametrize(
    ("annotation", "value", "plain"),
    [
        (str, SafeString("<b>"), "<b>"),
        (None, {Text("a"): [Count(1)]}, {"a": [1]}),
        (str, Colour.RED, "red"),
        (None, Status.OPEN, "open"),
        (dict[str, int], Counter(a=1), {"a": 1}),
        (None, defaultdict(list, a=[1]), {"a": [1]}),
    ],
)
def test_a_subclass_of_a_plain_type_arrives_as_that_type_on_every_route(app, annotation, value, plain):
    task, received = receiver(app, annotation)
    for send in routes(app, task):
        send({"value": value})
    run_jobs(app)
    assert repr(received) == repr([plain] * 4)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Login, Login(key="secret")),
        (list[Login], [Login(key="secret")]),
        (None, Order(id=1, total=1)),
        (None, {"day": date(2030, 1, 1)}),
        (None, (1, 2)),
        (str, UUID(int=1)),
        (date, datetime(2030, 1, 1, tzinfo=UTC)),
    ],
)
def test_a_value_that_would_change_is_refused_on_every_route(app, annotation, value):
    task, _ = receiver(app, annotation)
    for send in routes(app, task):
        with pytest.raises(InvalidArgumentError):
            send({"value": value})
    assert app.jobs.list() == []


def test_a_secret_is_refused_even_where_the_handler_is_not_known(app):
    with pytest.raises(InvalidArgumentError, match="field 'key' of a Login") as caught:
        app.enqueue("elsewhere", {"login": Login(key="hunter2")})
    assert "hunter2" not in str(caught.value)


def test_positional_only_and_starred_parameters_are_stored_by_name(app):
    @app.task
    def total(label, /, scale=1, *days: date, **more: int):
        return [label, scale, [day.year for day in days], more]

    day = date(2030, 1, 1)
    assert total.enqueue("a", 2, day, day, b=3).args == {"label": "a", "scale": 2, "days": ["2030-01-01"] * 2, "b": 3}
    total.enqueue("b")
    app.enqueue("total", {"label": "c", "days": ["2031-01-01"]})
    results = [job.result for job in run_jobs(app)]
    assert results == [["a", 2, [2030, 2030], {"b": 3}], ["b", 1, [], {}], ["c", 1, [2031], {}]]
    with pytest.raises(InvalidArgumentError, match="no keyword argument"):
        total.enqueue("d", days=[day])


def test_an_annotation_that_cannot_be_resolved_is_reported_when_the_worker_starts(define, caplog):
    m = define("""
        @app.task
        def bill(customer: "OnlyForTypeCheckers"): ...
    """)
    Worker(m.app).execute()
    [line] = [record.message for record in caplog.records if "OnlyForTypeCheckers" in record.message]
    assert "'bill'" in line
    assert "'customer'" in line
