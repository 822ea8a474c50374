"""Fleets that are busy and well. They must raise nothing."""

from tests.drill.run import scenario


@scenario("Twelve scheduled tasks run side by side")
def side_by_side(site):
    source = """
    for number in range(12):
        app.task(name=f"sync{number}", every=10)(lambda: time.sleep(6))
    """
    site.start(source, "--concurrency", 16)
    return site.quiet("Healthy")


@scenario("Two full workers drain a backlog, and a low priority waits", "PostgreSQL")
def backlog(site):
    site.start("@app.task\ndef slow(): time.sleep(0.3)\n@app.task(priority=9)\ndef last(): ...", "--concurrency", 2)
    site.serve("--concurrency", 2)
    producer = site.producer()
    for _ in range(1_200):
        producer.enqueue("slow")
    site.submit("last")
    return site.quiet("Healthy")


@scenario("Jobs wait under `max_concurrency` and `rate_limit`", "MariaDB")
def limits(site):
    source = """
    @app.task(max_concurrency=1, timeout=None)
    def single():
        time.sleep(55)

    @app.task(rate_limit="1/50s")
    def rare(): ...
    """
    site.start(source)
    for task in ("single", "rare") * 3:
        site.submit(task)
    return site.quiet("Healthy")


@scenario("Nodes are replaced one by one under submissions")
def rolling_restart(site):
    site.start()
    calls = iter(range(10**6))

    def meanwhile():
        assert site.submit("work").status_code == 201
        if next(calls) % 30 == 0:
            site.serve()
            site.nodes[-2].stop()

    return site.quiet("Healthy", meanwhile)
