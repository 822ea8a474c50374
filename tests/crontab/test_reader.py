import os
import pickle
import random
import re
import subprocess
import sys

import pytest

from tickwatch_service.crontab.reader import CrontabError, check_users, read_crontab, read_crontabs

SAMPLE = r"""# m h dom mon dow command
SHELL=/bin/bash
GREETING = " hello "
MAILTO=ops@example.com

# tickwatch: name=backup timeout=300 group='night work'
30 2 * * mon-fri /usr/local/bin/backup --to /srv/$(date +\%F)
CRON_TZ=Asia/Tokyo
@daily mail -s hi ops%Dear ops,%%100\% done
@reboot cd /srv && ./warm-up.sh # once
"""


def test_a_crontab_is_read_as_cron_reads_it(read):
    backup, mail, warm_up = read(SAMPLE).entries
    assert (backup.name, backup.cron, backup.timezone, backup.line) == ("backup", "30 2 * * mon-fri", "UTC", 7)
    assert (backup.command, backup.stdin) == ("/usr/local/bin/backup --to /srv/$(date +%F)", None)
    assert (backup.shell, backup.user, backup.reboot) == ("/bin/bash", None, False)
    assert backup.options == {"timeout": "300", "group": "night work"}
    assert backup.environment == {"SHELL": "/bin/bash", "GREETING": " hello ", "MAILTO": "ops@example.com"}
    assert (mail.name, mail.timezone, mail.options) == ("mail", "Asia/Tokyo", {})
    assert (mail.command, mail.stdin) == ("mail -s hi ops", "Dear ops,\n\n100% done\n")
    assert (warm_up.name, warm_up.reboot, warm_up.command) == ("warm-up.sh", True, "cd /srv && ./warm-up.sh # once")


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.replace("\n", "\r\n"),
        "\ufeff" + SAMPLE,
        SAMPLE.rstrip(),
        SAMPLE.replace("30 2 * * mon-fri ", "\t30\t2  *\t*\tmon-fri\t").replace("\n", " \t\n"),
        SAMPLE.replace("# m h", "# café").encode("latin-1"),
    ],
    ids=["crlf", "bom", "no-final-newline", "tabs", "latin-1-comment"],
)
def test_how_the_file_was_saved_changes_nothing(read, saved):
    assert read(saved) == read(SAMPLE)


@pytest.mark.parametrize(
    ("line", "value"),
    [("A=b c", "b c"), ("A=", ""), ("'A' = ''", ""), ("A=$HOME:~ # x", "$HOME:~ # x"), ("A=b=5%", "b=5%")],
)
def test_variables_are_taken_literally(read, line, value):
    assert read(f"{line}\n@daily x").entries[0].environment == {"A": value}


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        ("MAILTO=ops", "line 1: MAILTO .* alert_urls"),
        ("LOGNAME=other", "LOGNAME is ignored"),
        ("@daily touch $(date +%F)", "first %"),
        ("@daily x # tickwatch: timeout=5", "line above"),
    ],
)
def test_likely_surprises_get_a_notice(read, text, notice):
    (only,) = read(text).notices
    assert re.search(notice, only)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("61 * * * * x hunter2", "minute field"),
        ("* * * curl hunter2 x", "month field"),
        ("* * * * P=hunter2 x", "five time fields"),
        ("0 0 * * * * x", "no seconds"),
        ("@dayly x", "@daily"),
        ("@daily", "command is missing"),
        ("export P=hunter2", "NAME=value"),
        ("P='hunter2", "same quote"),
        ("CRON_TZ=Mars/Base", "Unknown time zone"),
        ("@daily x\0", "UTF-8"),
        ("# tickwatch: timeout", "option=value"),
        ("# tickwatch: group='a", "No closing quotation"),
        ("# tickwatch: name=a/b", "cannot be a name"),
        ("# tickwatch: timeout=1 timeout=2", "set twice"),
        ("# tickwatch: every=5", "own line"),
        ("# tickwatch: timeout=5", "No job follows"),
        pytest.param("@daily " + "x" * 10_000, "10000 characters", id="long"),
    ],
)
def test_a_bad_line_is_reported_with_its_place_and_no_secret(read, tmp_path, text, cause):
    with pytest.raises(CrontabError, match=cause) as caught:
        read(f"@daily fine\n{text}\n")
    message = str(pickle.loads(pickle.dumps(caught.value)))
    assert message == f"{tmp_path / 'jobs'}, line 2: {caught.value.cause}"
    assert "hunter2" not in message


def test_files_that_cannot_be_used_are_refused(read, tmp_path):
    with pytest.raises(CrontabError, match="No such file"):
        read_crontab(tmp_path / "missing")
    with pytest.raises(CrontabError, match="--system-crontab"):
        read_crontab(tmp_path)
    with pytest.raises(CrontabError, match="1 MiB"):
        read("#\n" * 600_000)
    with pytest.raises(CrontabError, match="UTF-8"):
        read(SAMPLE.encode("utf-16"))


def test_options_reach_their_own_job_and_no_other(read):
    first, second = read(
        "# tickwatch: name=a\n# 2 copies are kept of each\n# Tickwatch: max-attempts=2 timezone=asia/tokyo\n@daily x\n"
        "# tickwatch: name=b timeout=1\n# 0 0 * * * switched-off\n@daily y\n"
    ).entries
    assert (first.name, first.timezone, first.options) == ("a", "Asia/Tokyo", {"max_attempts": "2"})
    assert (second.name, second.timezone, second.options) == ("y", "UTC", {})


def test_the_default_zone_is_the_machines(tmp_path):
    (tmp_path / "jobs").write_text("@daily x")
    code = "from tickwatch_service.crontab.reader import *; print(read_crontab('jobs').entries[0].timezone)"
    environment = {**os.environ, "TZ": "America/Lima"}
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment) == b"America/Lima\n"


def test_a_name_cannot_be_chosen_twice(read):
    with pytest.raises(CrontabError, match=r"line 4: .* already used in .*line 2"):
        read("# tickwatch: name=a\n@daily x\n" * 2)


def test_a_folder_is_read_as_cron_reads_it(tmp_path):
    (tmp_path / "app").write_text("A=1\n@daily www-data sync now\n")
    (tmp_path / "db").write_text("0 1 * * *\troot\tsync\n")
    (tmp_path / "folder").mkdir()
    for skipped in (".placeholder", "app.dpkg-old", "app~"):
        (tmp_path / skipped).write_text("not a crontab")
    crontab = read_crontabs(system=[tmp_path, tmp_path / "db"], timezone="UTC")
    assert [(entry.name, entry.user, entry.command, entry.environment) for entry in crontab.entries] == [
        ("app:sync", "www-data", "sync now", {"A": "1"}),
        ("db:sync", "root", "sync", {}),
    ]
    assert ["Skipped" in notice for notice in crontab.notices] == [True, True]


def test_a_system_line_needs_a_user_that_this_process_can_be(read, monkeypatch):
    with pytest.raises(CrontabError, match="needs a user"):
        read("@daily /bin/sync now", system=True)
    with pytest.raises(CrontabError, match="no user 'no-such-user'"):
        check_users(read("@daily no-such-user sync", system=True).entries)
    entries = read("@daily root sync", system=True).entries
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    check_users(entries)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(CrontabError, match="runs as 'root'"):
        check_users(entries)


def test_a_damaged_file_gives_sound_entries_or_a_located_error(read):
    chance = random.Random(1)
    pieces = [bytes([byte]) for byte in b" \t\r\n\0\xff%\\'\"`$(){};&#=*/,-@09LW"] + [b""] * 10
    outcomes = set()
    for _ in range(500):
        data = bytearray(SAMPLE.encode())
        for _ in range(chance.randint(1, 4)):
            start = chance.randrange(len(data))
            data[start : start + chance.randint(0, 3)] = chance.choice(pieces)
        try:
            names = [entry.name for entry in read(bytes(data)).entries]
        except CrontabError as error:
            outcomes.add("refused" if error.line and error.cause else "refused without a place")
        else:
            outcomes.add("read")
            assert len(set(names)) == len(names)
            assert all(re.fullmatch(r"[A-Za-z0-9_.:-]{1,100}", name) for name in names)
    assert outcomes == {"read", "refused"}
