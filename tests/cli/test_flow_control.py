CONFIG = """
[tasks.sync]
command = ["true"]
queue = "mail"
concurrency-key = "tenant:{tenant}"
key_concurrency = 1
expires = "1h"
"""


def test_a_queue_is_paused_explained_and_resumed(terminal):
    terminal.write("tickwatch.toml", CONFIG)
    first, second = (terminal.json("enqueue", "sync", "tenant=7") for _ in range(2))
    assert (first["concurrency_key"], bool(first["expires_at"])) == ("tenant:7", True)
    assert "job 1 has" in terminal.out("why", "--job", second["id"])
    assert "Did you mean 'mail'?" in terminal.run("queues", "pause", "mial").stderr
    terminal.run("queues", "pause", "mail")
    terminal.run("run")
    assert terminal.json("why", "--job", first["id"])["waiting_for"] == "paused"
    assert "paused since" in terminal.out("queues", "list")
    assert "is resumed" in terminal.out("queues", "resume", "mail")
    terminal.run("run")
    assert [job["state"] for job in terminal.json("jobs", "list")["jobs"]] == ["completed"] * 2
    terminal.run("why", status=2)


def test_enqueue_takes_the_rules_for_one_job(terminal):
    terminal.write("tickwatch.toml", CONFIG)
    flags = ("--unique", "doc", "--debounce", "30s", "--concurrency-key", "own", "--expires", "1m")
    job = terminal.json("enqueue", "sync", "version=1", *flags)
    assert "has this unique text already" in terminal.out("enqueue", "sync", "version=2", *flags)
    shown = terminal.json("jobs", "show", job["id"])["job"]
    assert (shown["concurrency_key"], str(shown["args"]["version"])) == ("own", "2")
