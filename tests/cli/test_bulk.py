def test_all_jobs_are_cancelled_and_retried_only_when_that_is_confirmed(terminal):
    terminal.write("tickwatch.toml", '[tasks.sync]\ncommand = ["true"]\n')
    terminal.run("enqueue", "sync")
    assert "Would cancel 1 pending job." in terminal.out("jobs", "cancel-all", "--dry-run")
    assert "Add --yes" in terminal.run("jobs", "cancel-all", status=2).stderr
    assert "Cancelled 1 of 1 pending job." in terminal.out("jobs", "cancel-all", "--task", "sync", "--yes")
    assert terminal.json("jobs", "retry-all", "--state", "cancelled", "-y") == {"matched": 1, "changed": 1}
