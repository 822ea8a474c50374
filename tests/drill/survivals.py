"""Faults through which work must go on."""

import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import psutil

from tests.drill.run import scenario
from tests.drill.site import MOVABLE_CLOCK, TASKS
from tests.drill.stops import MAIL
from tests.support.nodes import run_cli
from tests.support.ports import HOST
from tests.support.waiting import wait_until

DAY = 86_400


@scenario("A worker with another module joins")
def other_worker_joins(site):
    site.start()
    site.write(MAIL, "mail")
    site.serve("--queue", "mail", module="mail")
    beats = site.count("beat")
    return site.survived("The first worker's schedule goes on", lambda: site.count("beat") > beats + 10)


@scenario("The clock is an hour fast for 5 s")
def clock_jump(site):
    site.start(MOVABLE_CLOCK)
    site.set_clock(3600)
    time.sleep(5)
    site.set_clock(0)
    began, beats = time.monotonic(), site.count("beat")
    wait_until(lambda: site.count("beat") > beats + 1, 60)
    result = site.survived(f"Ticks resumed in {time.monotonic() - began:.0f} s")
    assert site.alerts() == [], site.alerts()
    return result


@scenario("The clock steps forward 20 s, ten times")
def clock_steps(site):
    site.start(MOVABLE_CLOCK + "@app.task(max_attempts=1, timeout=None)\ndef long(): mark('long'); until('release')")
    job = site.submit("long").headers["location"]
    wait_until(lambda: site.count("long"))
    for step in range(1, 11):
        site.set_clock(20 * step)
        time.sleep(3.1)
    (site.folder / "release").touch()
    return site.survived("The running job completed", lambda: site.nodes[0].get(job).json()["state"] == "completed")


@scenario("A three-day schedule from `now`, restarted daily", heavy=True)
def daily_restarts(site):
    source = """
from datetime import UTC, datetime

@app.task(every="3d", start_at=datetime.fromtimestamp(now(), UTC))
def rare():
    mark("rare")
"""
    site.write(MOVABLE_CLOCK + TASKS + source)
    for day in range(13):
        site.set_clock(day * DAY)
        if site.nodes:
            site.nodes[-1].stop()
        site.serve()
        beats = site.count("beat")
        wait_until(lambda beats=beats: site.count("beat") > beats + 1)
    assert site.count("rare") in (4, 5), f"{site.count('rare')} runs"
    return site.survived(f"{site.count('rare')} runs in 12 days")


@scenario("The id sequence is reset", "PostgreSQL")
def sequence_reset(site):
    site.start().stop()
    site.sql("SELECT setval('tickwatch_jobs_id_seq', 1, false)")
    site.serve()
    jobs = [site.submit("work").headers["location"] for _ in range(20)]
    states = lambda: {site.nodes[-1].get(job).json()["state"] for job in jobs}  # noqa: E731
    return site.survived("20 of 20 outcomes stored", lambda: site.count("work") == 20 and states() == {"completed"})


@scenario("A producer starts from another folder")
def other_folder(site):
    site.url = None
    site.start()
    (elsewhere := site.folder / "elsewhere").mkdir()
    program = ("python", "-c", "import tasks; tasks.work.enqueue()")
    done = run_cli(elsewhere, env={"PYTHONPATH": site.folder}, command=(site.nodes[0].process.args[0], *program[1:]))
    assert list(elsewhere.iterdir()) == [], "It made a second database"
    assert done.returncode == 0, done.stderr
    return site.survived("Its job reached the worker", lambda: site.count("work") == 1)


@scenario("One child fails to start")
def failed_start(site):
    source = """
    import threading
    threading.Thread(target=time.sleep, args=[10**6], daemon=True).start()
    if (HERE / "blip").exists():
        (HERE / "blip").unlink()
        raise ConnectionError

    @app.task
    def slow():
        time.sleep(2)
        mark("slow")
    """
    site.start(source)
    (blip := site.folder / "blip").touch()
    for _ in range(4):
        site.submit("slow")
    return site.survived("Healthy, and all jobs ran", lambda: not blip.exists() and site.count("slow") == 4)


@scenario("An open transaction holds a key that a client repeats", "PostgreSQL")
def held_key(site):
    site.start()
    connection = site.connect()
    site.producer().enqueue("work", key="k", connection=connection)
    with ThreadPoolExecutor(1) as pool:
        repeat, slowest = pool.submit(site.submit, "work", key="k"), 0.0
        for _ in range(20):
            began = time.monotonic()
            assert site.submit("work").status_code == 201
            slowest = max(slowest, time.monotonic() - began)
            time.sleep(0.2)
        connection.commit()
        repeat.result()
    assert slowest < 3, f"Another submission took {slowest:.0f} s"
    return site.survived(f"Other submissions took at most {slowest:.1f} s")


@scenario("A task is disabled during an open enqueue", "MariaDB")
def disable_during_enqueue(site):
    node, connection = site.start(), site.connect()
    site.producer().enqueue("work", connection=connection)
    with ThreadPoolExecutor(1) as pool:
        disabling, beats = pool.submit(node.request, "POST", "/api/tasks/work/disable"), site.count("beat")
        time.sleep(15)
        ticks = site.count("beat") - beats
        connection.commit()
        disabling.result()
    assert ticks >= 10, f"{ticks} ticks in 15 s"
    return site.survived(f"Another task had {ticks} ticks in 15 s")


@scenario("1,100 HTTP clients stall, with 1,024 descriptors")
def stalled_clients(site):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    node = site.start(
        "@app.task\ndef held(): mark('held'); until('release')", "--concurrency", 6, shell=("ulimit -n 1024",)
    )
    for _ in range(1_100):
        client = site.enter_context(socket.create_connection((HOST, urlsplit(node.url).port), 20))
        with suppress(ConnectionError):
            client.sendall(b"GET /health/live HTTP/1.1\r\n")
    for _ in range(4):
        site.submit("held")
    return site.survived("Probes answered, and new children started", lambda: site.count("held") == 4)


@scenario('1,000 tasks catch up a day with `misfire="all"`', "PostgreSQL", heavy=True)
def catch_up(site):
    site.start("@app.task(misfire='all')\ndef poll(): ...").stop()
    yesterday = site.producer()
    yesterday.configure(clock=lambda: int((time.time() - DAY) * 1e6))
    for number in range(1_000):
        yesterday.tasks.add(f"poll{number}", "poll", cron="* * * * *")
    node, beats, memory = site.serve(), site.count("beat"), 0
    for _ in range(30):
        time.sleep(1)
        memory = max(memory, psutil.Process(node.pid).memory_info().rss // 2**20)
    ticks, [(done,)] = site.count("beat") - beats, site.sql("SELECT count(*) FROM tickwatch_history")
    said = f"In 30 s: {done:,} jobs done, {ticks} ticks of another task, at most {memory} MB"
    assert all((ticks >= 20, memory < 400, done > 1_000)), said
    return site.survived(said)


@scenario("A deploy changes the handler of 300,000 stored tasks", "PostgreSQL", heavy=True)
def large_deploy(site):
    handler = "@app.task(timeout={})\ndef report(): ..."
    site.start(handler.format(60))
    site.producer().tasks.add("first", "report", cron="0 7 1 1 *")
    found = site.sql("SELECT attname FROM pg_attribute WHERE attrelid = 'tickwatch_tasks'::regclass AND attnum > 0")
    columns = ", ".join(f'"{name}"' for (name,) in found if name not in ("id", "name"))
    copies = "tickwatch_tasks, generate_series(1, 299999) n WHERE name = 'first'"
    site.sql(f"INSERT INTO tickwatch_tasks (name, {columns}) SELECT 'copy' || n, {columns} FROM {copies}")
    site.write(TASKS + handler.format(61))
    began = time.monotonic()
    site.serve()
    return site.survived(f"The new node was ready in {time.monotonic() - began:.0f} s")
