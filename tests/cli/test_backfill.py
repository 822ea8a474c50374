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


def test_a_job_that_is_cancelled_while_it_snoozes_is_not_said_never_to_have_started(app):
    def nap():
        raise Snooze(60)

    job = app.task(nap).enqueue()
    run_jobs(app)
    app.jobs.cancel(job.id)
    assert outcome(app.jobs.get(job.id)) == "Job 1 of nap was cancelled while it waited."
