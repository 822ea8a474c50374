"""Tasks that release 0.1 stored, named after a line's first program and numbered in the order of their commands."""

from itertools import permutations

import pytest

from tickwatch.models import Options
from tickwatch.repository.records import TaskChanges, TaskRow

SEND, PURGE, ZIP, ARCHIVE = (f"python3 {name}.py" for name in ("send", "purge", "zip", "archive"))


def released(fleet, *tasks, disabled, retired=None):
    """Store tasks as that release did, given each line's name and schedule in order. Returns their ids."""
    rows = [
        TaskRow(
            name=name,
            handler=name,
            runner="shell",
            description=f"jobs, line {line}",
            options=Options(cron=cron),
            disabled_at=1 if name == disabled else None,
            retired_at=1 if name == retired else None,
        )
        for line, (name, cron) in enumerate(tasks, 1)
    ]
    store = fleet.new_app().repository.tasks
    store.change([row.name for row in rows], lambda *_: TaskChanges(save=rows))
    return {row.name: row.id for row in store.all()}


def test_an_unedited_file_keeps_all_state_under_better_names(any_fleet):
    old = [
        ("python3:2", "@daily"),
        ("python3:1", "@daily"),
        ("curl:2", "@daily"),
        ("curl:1", "@daily"),
        ("a", "@daily"),
    ]
    ids = released(any_fleet, *old, disabled="python3:2")
    lines = [f"@daily {command}" for command in (SEND, PURGE, "curl b", "curl a", "/opt/a")]
    for _ in range(2):
        assert [(task.name, task.id, task.enabled) for task in any_fleet.start(*lines).values()] == [
            ("send.py", ids["python3:2"], False),
            ("purge.py", ids["python3:1"], True),
            ("curl:2", ids["curl:2"], True),
            ("curl:1", ids["curl:1"], True),
            ("a", ids["a"], True),
        ]
    assert any_fleet.app.tasks.list(retired=True) == []


@pytest.mark.parametrize("order", list(permutations([SEND, PURGE, ARCHIVE])))
def test_lines_with_schedules_of_their_own_keep_their_state_in_an_edited_file(fleet, order):
    schedules = {SEND: "@daily", PURGE: "@hourly", ARCHIVE: "@weekly"}
    ids = released(fleet, ("python3:2", "@daily"), ("python3:1", "@hourly"), disabled="python3:2")
    tasks = fleet.start(*(f"{schedules[command]} {command}" for command in order))
    assert (tasks[SEND].id, tasks[PURGE].id) == (ids["python3:2"], ids["python3:1"])
    assert [command for command, task in tasks.items() if not task.enabled] == [SEND]


@pytest.mark.parametrize("order", [*permutations([SEND, PURGE, ZIP]), (SEND, PURGE, ARCHIVE), (PURGE, SEND), (SEND,)])
def test_where_an_edit_leaves_doubt_the_disabled_command_does_not_start(fleet, order):
    released(fleet, ("python3:2", "@daily"), ("python3:1", "@daily"), disabled="python3:2")
    tasks = fleet.start(*(f"@daily {command}" for command in order), "@daily other")
    assert (tasks[SEND].enabled, tasks["other"].enabled) == (False, True)
    assert len(fleet.app.tasks.list()) == len(tasks)


@pytest.mark.parametrize(
    "lines",
    [
        (f"@weekly {SEND}", f"@hourly {PURGE}"),
        (f"@hourly {SEND}", f"@daily {PURGE}"),
        (f"@daily flock /run/lock {SEND}", f"@hourly {PURGE}"),
        ("# tickwatch: name=invoices", f"@daily {SEND}", f"@hourly {PURGE}"),
    ],
    ids=["rescheduled", "swapped", "wrapped", "named"],
)
def test_a_disabled_line_that_was_itself_edited_does_not_start(fleet, lines):
    released(fleet, ("python3:2", "@daily"), ("python3:1", "@hourly"), disabled="python3:2")
    assert not next(iter(fleet.start(*lines).values())).enabled


def test_a_disabled_line_that_was_commented_out_comes_back_disabled(fleet):
    released(fleet, ("python3:2", "@daily"), ("python3:1", "@hourly"), disabled="python3:2")
    assert fleet.start(f"# @daily {SEND}", f"@hourly {PURGE}")[PURGE].enabled
    assert not fleet.edit(f"@daily {SEND}", f"@hourly {PURGE}")[SEND].enabled


def test_a_line_that_was_disabled_out_of_doubt_can_be_enabled_for_good(fleet, caplog):
    released(fleet, ("python3:2", "@daily"), ("python3:1", "@daily"), disabled="python3:2")
    lines = [f"@daily {command}" for command in (SEND, PURGE, ARCHIVE)]
    fleet.start(*lines)
    assert "run `tickwatch enable purge.py`" in caplog.text
    fleet.app.tasks.enable("purge.py")
    assert fleet.start(*lines)[PURGE].enabled


def test_a_line_that_has_not_moved_shows_that_the_new_one_was_appended(fleet):
    ids = released(fleet, ("python3:2", "@daily"), ("python3:1", "@daily"), ("tidy", "@daily"), disabled="python3:2")
    tasks = fleet.start(*(f"@daily {command}" for command in (SEND, PURGE, "tidy", ARCHIVE)))
    assert (tasks[SEND].id, tasks[PURGE].id) == (ids["python3:2"], ids["python3:1"])
    assert [command for command, task in tasks.items() if not task.enabled] == [SEND]
