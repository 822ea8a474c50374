"""What a crontab means to Debian's cron 3.0pl1-162, and what is taken from cronie."""

import re

import pytest

from tests.support.commands import Terminal
from tickwatch_service.crontab import environment
from tickwatch_service.crontab.reader import CrontabError, read_crontab


@pytest.mark.parametrize(
    ("schedule", "cron", "notice"),
    [
        ("0 0 31 2 *", None, "never runs"),
        ("0 22-2 * * *", None, "22-2 in the hour field runs backwards"),
        ("0 0 * * sat-sun", None, "runs backwards"),
        ("0 22-2,12 * * *", "0 12 * * *", "runs backwards"),
        ("0 0 15 * fri-mon", "0 0 15 * *", "runs backwards"),
        ("0 0 20-10 * 1", "0 0 * * 1", "runs backwards"),
        ("0 0 */2 * 7-1", None, "runs backwards"),
        ("0 0 * * 1#2", "0 0 * * 1#2", "Debian's cron ignores the #"),
        ("5/10 0 L * *", "5/10 0 L * *", "Debian's cron would refuse"),
        ("*/90 * * * *", "*/90 * * * *", "read as 0 alone"),
    ],
)
def test_a_schedule_means_what_it_does_to_debian_or_says_so(read, schedule, cron, notice):
    crontab = read(f"@daily first\n{schedule} x")
    assert (crontab.entries[1].cron, crontab.entries[1].reboot) == (cron, False)
    assert re.search(f"line 2: .*{notice}", crontab.notices[0])


def test_plain_schedules_get_no_notice(read):
    assert read("*/5 0-23/2 1,15 jan-jul 5-7 x\n0 0 31 2 mon y").notices == []


def test_backslashes_are_halved_in_the_command_but_not_in_its_input(read):
    (entry,) = read(r"@daily printf 'a\\b\n\%' \\%c\\d\\%e%f").entries
    assert (entry.command, entry.stdin) == ("printf 'a\\b\\n%' \\", "c\\\\d\\%e\nf\n")


def test_flags_of_other_crons_are_not_run(read):
    crontab = read("0 3 * * * -ns -q /opt/job")
    assert (crontab.entries[0].name, crontab.entries[0].command) == ("job", "/opt/job")
    assert "line 1: -ns -q is for cronie" in crontab.notices[0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 3 * * * -x /opt/job", "cannot begin with '-'"),
        ("0 0 3 * * MON /opt/job", "no seconds or year"),
        ("0 0 3 ? * mon-fri,SUN /opt/job", "no seconds or year"),
        ("0 0 3 ? * 6#3 /opt/job", "no seconds or year"),
        ("0 3 * * * root /opt/job", "--system-crontab"),
        ("@daily nobody cd / && job", "--system-crontab"),
        ("H 3 * * * /opt/job", "Jenkins"),
        ("30~10 3 * * * /opt/job", "lower value first"),
        ("0~60 3 * * * /opt/job", "out of range"),
        ("RANDOM_DELAY=5m", "whole number of minutes"),
    ],
)
def test_a_line_that_would_be_misread_is_refused(read, line, cause):
    with pytest.raises(CrontabError, match=f"line 1: .*{cause}"):
        read(line)


def test_a_user_of_another_machine_gets_a_notice_and_a_program_gets_none(read):
    (notice,) = read("@daily deploy-user /opt/job\n@daily sync /srv\n@daily php /srv/a.php").notices
    assert re.search("line 1: .*--system-crontab", notice)


def test_a_tilde_picks_a_value_that_differs_by_line_and_stays(read):
    lines = [f"10~30 ~ * * * job{number}" for number in range(50)]
    picked = {entry.name: entry.cron for entry in read("\n".join(lines)).entries}
    assert {entry.name: entry.cron for entry in read("\n".join(lines[::-1])).entries} == picked
    minutes = {int(cron.split()[0]) for cron in picked.values()}
    assert len(minutes) > 10
    assert minutes <= set(range(10, 31))


def test_tz_in_the_file_leaves_schedules_alone_and_says_so(read):
    crontab = read("TZ=CST-8\n@daily x\nCRON_TZ=CST-8\n@daily y")
    assert [entry.timezone for entry in crontab.entries] == ["UTC", "Etc/GMT-8"]
    assert re.search("line 1: .*CRON_TZ", crontab.notices[0])


def test_a_posix_zone_in_our_own_environment_is_obeyed_or_refused(tmp_path, monkeypatch):
    (tmp_path / "jobs").write_text("@daily x")
    monkeypatch.setenv("TZ", "CST-8")
    assert read_crontab(tmp_path / "jobs").entries[0].timezone == "Etc/GMT-8"
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    with pytest.raises(CrontabError, match="Add CRON_TZ"):
        read_crontab(tmp_path / "jobs")


def test_a_command_gets_the_systems_variables_and_those_passed_on(tmp_path, monkeypatch):
    terminal = Terminal(tmp_path)
    system = terminal.write("environment", '# A=no\nexport A="a b"\nPATH=/nowhere\nB=system\nLANG=C\n')
    monkeypatch.setattr(environment, "SYSTEM_FILES", [system, terminal.write("locale", "LANG=C.UTF-8\n")])
    terminal.write("crontab", 'B=file\n@daily echo "$A|$B|$LANG|$PATH|$DB_URL|$OTHER|$TICKWATCH_TOKEN"')
    ours = {"DB_URL": "db", "B": "ours", "OTHER": "no", "TICKWATCH_TOKEN": "no"}
    flags = ("--crontab", "crontab", "--crontab-env", "DB_*", "--crontab-env", "B", "--crontab-env", "TICKWATCH_*")
    [job] = terminal.json("run", "--task", "echo", *flags, env=ours)["jobs"]
    assert terminal.json("jobs", "show", job["id"])["log"] == "a b|file|C.UTF-8|/usr/bin:/bin|db||\n"


def test_lists_and_why_tell_what_a_line_is(tmp_path):
    terminal = Terminal(tmp_path)
    terminal.write("jobs", "# Warm up\n@reboot warm\n0 0 31 2 * off\nRANDOM_DELAY=10\n@daily late\n")
    terminal.write("tickwatch.toml", 'crontab = ["jobs"]')
    late, off, warm = terminal.json("list")
    assert (late["options"]["jitter"], off["options"]["jitter"], off["next_run"]) == (600, 0, None)
    assert warm["origin"] == {"file": str(tmp_path / "jobs"), "line": 2, "comment": "Warm up", "schedule": "@reboot"}
    listed = terminal.out("list", env={"COLUMNS": "200"})
    assert re.search(r"warm .* At each start .* jobs:2 # Warm up", listed)
    assert re.search(r"off .* Never \(0 0 31 2 \*\) .* jobs:3", listed)
    assert "@reboot line" in terminal.out("why", "warm")
    assert "never runs by itself" in terminal.json("why", "off")["summary"]
