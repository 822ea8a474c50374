"""Faults that stop work. Health and an alert must each give the true reason."""

from contextlib import suppress
from pathlib import Path

from tests.drill.run import scenario
from tests.support.waiting import wait_until

DISK_MEGABYTES = 24
MAIL = "@app.task(queue='mail')\ndef send(): ..."


@scenario("The disk is full", limit=30)
def disk_full(site):
    """The disk is a small file system in memory that only the node sees, and that ends with it."""
    (disk := site.folder / "disk").mkdir()
    site.url = f"sqlite:///{disk / 'tickwatch.db'}"
    node = site.start(
        shell=("unshare", "--map-root-user", "--mount", f"mount -t tmpfs -o size={DISK_MEGABYTES}m tmpfs disk")
    )
    with suppress(OSError):
        Path(f"/proc/{node.pid}/root{disk}/filler").write_bytes(bytes(DISK_MEGABYTES * 2**20))
    return site.named("disk is full", unready=True)


@scenario("The server becomes read-only", "PostgreSQL", limit=30)
def read_only_postgres(site):
    site.start()
    site.server.execute("ALTER SYSTEM SET default_transaction_read_only = on")
    site.server.execute("SELECT pg_reload_conf()")
    return site.named("is read-only", unready=True)


@scenario("The server becomes read-only", "MariaDB", limit=30)
def read_only_mariadb(site):
    # The setting does not apply to root.
    site.server.execute("CREATE USER app@localhost")
    site.server.execute(f"GRANT ALL ON {site.url.rpartition('/')[2]}.* TO app@localhost")
    site.url = site.url.replace("root@", "app@")
    site.start()
    site.server.execute("SET GLOBAL read_only = ON")
    return site.named("is read-only", unready=True)


@scenario("Another program locks the file", limit=30)
def locked_file(site):
    site.start()
    site.connect().exec_driver_sql("BEGIN IMMEDIATE")
    return site.named("is locked", unready=True)


@scenario("The file is deleted", limit=30)
def deleted_file(site):
    site.start()
    for path in site.folder.glob("tickwatch.db*"):
        path.unlink()
    assert site.submit("work").status_code == 503, "A job was accepted"
    return site.named("deleted", unready=True)


@scenario("The jobs table is locked", "PostgreSQL")
def locked_table(site):
    site.start()
    site.connect().exec_driver_sql("LOCK TABLE tickwatch_jobs")
    result = site.named("locked")
    [(backends,)] = site.server.execute("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'tickwatch'")
    assert backends <= 32, f"{backends} backends wait"
    return result


@scenario("Children hang on import")
def import_hangs(site):
    """The thread that the import leaves behind makes each child import the app for itself."""
    source = """
    import threading
    threading.Thread(target=time.sleep, args=[10**6], daemon=True).start()
    if (HERE / "hang").exists():
        time.sleep(10**6)

    @app.task(max_concurrency=4)
    def limited(): ...

    @app.task(max_attempts=2, retry_delay="1h")
    def crash():
        os._exit(1)
    """
    site.start(source, "--concurrency", 1)
    (site.folder / "hang").touch()
    crash = site.submit("crash").json()["id"]
    wait_until(lambda: site.producer().jobs.executions(crash))
    site.submit("limited")
    result = site.named("cannot start child processes")
    why = site.producer().tasks.explain("limited").summary
    assert "cannot start child processes" in why, why
    return result


@scenario("The only worker with a task leaves")
def worker_leaves(site):
    site.start()
    site.write(MAIL, "mail")
    site.serve(module="mail").stop()
    return site.named("No live worker has 'send'")


@scenario("A trigger discards the jobs of ticks")
def discarded_ticks(site):
    site.start()
    discard = "DELETE FROM tickwatch_jobs WHERE id = new.id"
    site.sql(f"CREATE TRIGGER discard AFTER INSERT ON tickwatch_jobs BEGIN {discard}; END")
    return site.named("'beat' has had a tick that became neither a job nor a skip")


@scenario("A trigger refuses every outcome", "PostgreSQL")
def refused_outcomes(site):
    site.start()
    site.sql("CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END'")
    site.sql("CREATE TRIGGER refuse BEFORE INSERT ON tickwatch_history EXECUTE FUNCTION refuse()")
    return site.named("the outcomes loop")


@scenario("A trigger makes every claim fail")
def failing_claims(site):
    site.start()
    site.sql("CREATE TRIGGER keep BEFORE UPDATE ON tickwatch_jobs BEGIN SELECT RAISE(ABORT, 'no'); END")
    return site.named("the claims loop")


@scenario("A replaced store never claims one task's jobs, while others run")
def passed_over_jobs(site):
    source = """
    @app.task(max_concurrency=4)
    def limited(): ...

    claim = app.repository.claims.claim
    app.repository.claims.claim = lambda worker, requests, *rest, **more: claim(
        worker, [each for each in requests if each.handler != "limited"], *rest, **more
    )
    """
    site.start(source)
    site.submit("limited")
    return site.named("workers with room are not taking them")
