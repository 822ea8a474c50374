"""The read API, and the rule that the packages above the core read nothing else."""

import ast
from pathlib import Path

import pytest

import tickwatch_dashboards
import tickwatch_health
import tickwatch_service
from tests.support.staging import idle_task
from tickwatch import Scheduler


@pytest.mark.parametrize("package", [tickwatch_health, tickwatch_dashboards, tickwatch_service])
def test_no_package_above_the_core_reaches_the_repository_or_its_rows(package):
    """import-linter checks the imports, and cannot see attributes."""
    found = [
        f"{path}:{node.lineno}"
        for path in Path(package.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr in ("repository", "_repository", "_opened", "row")
        # A subclass of Scheduler that overrides a method hands the result straight back to the core.
        and ast.unparse(node.value) != "super()"
    ]
    assert found == []


def test_counts_are_read_once_and_again_as_soon_as_any_process_changes_a_task(app, sqlite_url):
    idle_task(app)
    first = app.queries.tasks.counts()
    assert app.queries.tasks.counts() is first
    other = Scheduler(sqlite_url)
    other.tasks.disable("report")
    other.close()
    assert (first.enabled, app.queries.tasks.counts().enabled) == (1, 0)


def test_a_task_is_found_by_its_name_alone(app):
    idle_task(app, cron="0 * * * *")
    task = app.queries.tasks.find("report")
    assert (task.has_next_tick, task.due_at) == (True, app.tasks.get("report").next_run)
    assert [app.queries.tasks.find(name) for name in (str(task.id), "", "a\0b")] == [None] * 3


def test_a_note_is_written_only_by_whoever_read_it_last(app):
    assert app.notes.read("seen", list) == ([], None)
    assert app.notes.write("seen", [1], None)
    value, revision = app.notes.read("seen", list)
    assert (value, app.notes.write("seen", [2], revision), app.notes.write("seen", [3], revision)) == ([1], True, False)
    assert app.notes.read("seen", list)[0] == [2]


def test_each_app_has_one_observer_of_a_kind(app):
    def observer(owner):
        return [owner]

    assert app.observers.find(observer) is None
    assert app.observers.get(observer) is app.observers.get(observer) is app.observers.find(observer)
    assert app.observers.get(observer) == [app]
    assert Scheduler().observers.find(observer) is None
