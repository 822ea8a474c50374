from tests.support.nodes import Node
from tickwatch import Snooze
from tickwatch.testing import run_jobs
from tickwatch_service.cli.running import outcome

CONFIG = """
[tasks.{name}]
call = "reports:report"
cron = "0 8 * * *"
timezone = "Europe/Berlin"
on-overlap = "queue"
aliases = {aliases}
"""
REPORTS = """
from tickwatch import current_job

def report():
    return f"{current_job().tick:%a %H:%M}"
"""


def test_a_week_is_backfilled_and_a_day_run_again_after_a_rename(terminal):
    terminal.write("reports.py", REPORTS)
    terminal.write("tickwatch.toml", CONFIG.format(name="old", aliases=[]))
    week = ("backfill", "old", "--from", "2024-03-25", "--to", "2024-03-31")
    assert terminal.out(*week, "--dry-run").splitlines()[-2:] == [
        "2024-03-31 08:00:00 CEST",
        "Would queue 7 jobs of old. Nothing was stored.",
    ]
    done = terminal.run(*week)
    assert ("Queued 7 jobs" in done.stdout, "100%  7 of 7" in done.stderr) == (True, True)
    terminal.write("tickwatch.toml", CONFIG.format(name="report", aliases=["old"]))
    assert terminal.json("run")["executions"] == 7
    assert "Nothing to do" in terminal.out(*week)
    assert '"Tue 08:00"' in terminal.out("run", "--task", "report", "--tick", "2024-03-26")
    assert "made up for by job 8" in terminal.out("why", "report", "--at", "2024-03-26 08:00")
    assert "The nearest" in terminal.run("run", "--task", "report", "--tick", "2024-03-26 09:00", status=2).stderr


def test_wait_follows_the_jobs_and_fails_unless_all_complete(terminal):
    terminal.write("reports.py", REPORTS.replace("return", "assert current_job().tick.day != 27\n    return"))
    terminal.write("tickwatch.toml", CONFIG.format(name="report", aliases=[]) + "max-attempts = 1\n")
    with Node(terminal.folder, "worker") as node:
        node.wait_ready()
        done = terminal.run("backfill", "report", "--from", "2024-03-25", "--to", "2024-03-26", "--wait")
        assert ("2 completed, and 0 failed" in done.stdout, "2 of 2 ended" in done.stderr) == (True, True)
        found = terminal.json("backfill", "report", "--from", "2024-03-25", "--to", "2024-03-28", "--wait", status=1)
        assert [job["state"] for job in found["jobs"]] == ["failed", "completed"]


def test_a_job_that_is_cancelled_while_it_snoozes_is_not_said_never_to_have_started(app):
    def nap():
        raise Snooze(60)

    job = app.task(nap).enqueue()
    run_jobs(app)
    app.jobs.cancel(job.id)
    assert outcome(app.jobs.get(job.id)) == "Job 1 of nap was cancelled while it waited."
