import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tickwatch.tasks.names import TaskNames
from tickwatch_service.crontab.tasks import CrontabTasks


def states(fleet):
    return [(entry.name, fleet.app.tasks.get(entry.name).enabled) for entry in fleet.node.entries]


def test_every_command_keeps_its_task_through_random_edits_and_restarts(fleet):
    chance, known, disabled = random.Random(1), {}, set()
    commands = [f"sync-tenant --id={number}" for number in range(6)] + ["curl http://a/1", "curl http://a/2"]
    for round_ in range(40):
        present = commands[:2] + chance.sample(commands[2:], chance.randint(0, 6))
        lines = [f"# Note {chance.randrange(3)}\n{chance.randrange(2)} * * * * {each}" for each in present]
        lines += [f"# @daily {each}" for each in commands if each not in present]
        chance.shuffle(lines)
        tasks = fleet.edit(*lines) if round_ % 4 else fleet.start(*lines)
        for command, task in tasks.items():
            assert known.setdefault(command, (task.id, task.name)) == (task.id, task.name)
            assert task.enabled == (command not in disabled)
        assert sorted(task.name for task in fleet.app.tasks.list()) == sorted(task.name for task in tasks.values())
        command = chance.choice(present)
        (fleet.app.tasks.enable if command in disabled else fleet.app.tasks.disable)(tasks[command].name)
        disabled ^= {command}
    assert len(set(known.values())) == len(commands)


def test_a_new_command_never_gets_the_task_of_a_deleted_one(fleet):
    fleet.start("@daily curl http://a/old")
    fleet.app.tasks.disable("curl")
    fleet.edit("@daily curl http://a/new")
    assert states(fleet) == [("curl:2", True)]


def test_a_line_keeps_its_task_when_its_options_wrappers_or_comment_change(fleet):
    fleet.start("@daily /opt/backup --keep 7")
    fleet.app.tasks.disable("backup")
    fleet.edit("@hourly  /opt/backup   --keep 7 # Nightly")
    assert states(fleet) == [("backup", False)]
    fleet.edit("@hourly flock -n /run/lock /opt/backup --keep 14 >> /var/log/backup")
    assert states(fleet) == [("backup", False)]
    fleet.edit("@hourly /opt/backup --keep 7", "@hourly flock -n /run/lock /opt/backup --keep 14 >> /var/log/backup")
    assert states(fleet) == [("backup:2", False), ("backup", False)]


def test_lines_with_one_command_are_told_apart_by_schedule_and_variables(fleet):
    fleet.start("0 1 * * * job", "0 2 * * * job", "DB=b", "0 1 * * * job")
    fleet.app.tasks.disable("job:2")
    fleet.edit("0 2 * * * job", "0 5 * * * job", "DB=b", "0 2 * * * job", "0 9 * * * other")
    assert states(fleet) == [("job:2", False), ("job", True), ("job:3", True), ("other", True)]


def test_a_disabled_command_stays_off_where_lines_cannot_be_told_apart(fleet):
    fleet.start("@daily job", "@daily job")
    fleet.app.tasks.disable("job:2")
    fleet.start("@daily job", "@daily job")
    assert states(fleet) == [("job", True), ("job:2", False)]
    fleet.edit("@daily job")
    assert states(fleet) == [("job:2", False)]
    fleet.edit("@daily job", "@daily job", "@daily job")
    assert [enabled for _, enabled in states(fleet)] == [False] * 3


def test_naming_a_line_takes_its_state_and_history_along_on_every_node(any_fleet):
    fleet = any_fleet
    before = fleet.start("@daily job", copy="stale")["job"]
    stale = fleet.node
    job = fleet.app.tasks.run_now("job")
    fleet.app.tasks.disable("job")
    after = fleet.start("# tickwatch: name=nightly", "@daily job")["job"]
    assert (after.id, after.name, after.enabled) == (before.id, "nightly", False)
    assert fleet.app.jobs.get(job.id).task == "nightly"
    stale.app.tasks.sync()
    assert stale.app.tasks.list(enabled=True) == []
    stale.follow_renames()
    assert list(stale.app.registry.handlers) == ["nightly"]
    assert fleet.edit("@daily job")["job"].id == before.id


def test_a_name_left_behind_by_a_deleted_line_moves_no_state(fleet, caplog):
    fleet.start("# tickwatch: name=first", "@daily one", "@daily two")
    fleet.app.tasks.disable("two")
    fleet.edit("# tickwatch: name=first", "@daily two")
    assert states(fleet) == [("two", False)]
    assert "'first' has belonged to another task" in caplog.text


def test_a_chosen_name_holds_through_any_edit_of_the_command(fleet):
    before = fleet.start("# tickwatch: name=backup", "@daily one")["one"]
    assert fleet.edit("# tickwatch: name=backup", "@hourly two")["two"].id == before.id


def test_a_rename_that_was_interrupted_is_finished_by_the_next_node(fleet, monkeypatch):
    before = fleet.start("@daily job")["job"]
    with monkeypatch.context() as patch:
        patch.setattr(TaskNames, "rename", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            fleet.edit("# tickwatch: name=nightly", "@daily job")
    assert fleet.start("# tickwatch: name=nightly", "@daily job")["job"].id == before.id


def test_nodes_that_start_together_on_different_copies_agree(any_fleet):
    any_fleet.new_app().storage.migrate()

    def names(seed):
        lines = [f"@daily job --id={number}" for number in range(8)]
        random.Random(seed).shuffle(lines)
        (file := any_fleet.folder / f"jobs{seed}").write_text("\n".join(lines))
        node = CrontabTasks(any_fleet.new_app(), [str(file)], [])
        node.settle_names()
        return {entry.command: entry.name for entry in node.entries}

    with ThreadPoolExecutor() as pool:
        first, *others = pool.map(names, range(4))
    assert others == [first] * 3
