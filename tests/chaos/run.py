"""One bounded, seeded run."""

import itertools
import random
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from sqlalchemy import create_engine, text

from tests.chaos import checker
from tests.chaos.fleet import Fleet
from tests.support.servers import Postgres, Redis
from tests.support.waiting import wait_until
from tickwatch import Scheduler, StorageError
from tickwatch.repository.records import NewJob

PROCESS_FAULTS = ["freeze worker", "kill child", "kill worker", "freeze child", "freeze machine"]
SERVER_FAULTS = ["crash postgres", "flush redis", "stop redis"]
# The jobs of one round of enqueueing.
MIX = {"quick": 160, "awaited": 36, "only_once": 3, "slow": 1, "workflow": 3}
TENANTS, DOCUMENTS = 12, 3


def chaos(database, *, seed, jobs, schedules, seconds, nodes=4, faults=None, every=3.0, sabotage=""):
    """Return the checker's figures and problems."""
    chance = random.Random(seed)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = redis = None
        env = {"CHAOS_JOURNAL": str(folder / "journal"), "CHAOS_SCHEDULES": str(schedules), "CHAOS_BREAK": sabotage}
        if database == "postgres":
            postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
            env["TICKWATCH_REDIS_URL"] = redis.url
        url = env["TICKWATCH_DATABASE_URL"] = postgres.create_database() if postgres else f"sqlite:///{folder}/chaos.db"
        app, engine = Scheduler(url), create_engine(url, pool_pre_ping=True)
        stack.callback(app.close)
        stack.callback(engine.dispose)
        fleet = Fleet(stack, folder, env, chance, postgres, redis)
        stack.callback(fleet.cure, everything=True)
        for _ in range(nodes):
            fleet.add_node()
        wait_until(lambda: len(app.repository.fleet.workers()) == nodes, timeout=60)
        wait_until(lambda: app.repository.tasks.get("debounced"), timeout=60)

        accepted, requests = {}, []
        producer = threading.Thread(target=_produce, args=(app, jobs, seconds, accepted, requests), daemon=True)
        producer.start()
        kinds = PROCESS_FAULTS + SERVER_FAULTS * bool(postgres) if faults is None else faults
        order = itertools.chain.from_iterable(chance.sample(kinds, len(kinds)) for _ in range(1000))
        began, struck = time.monotonic(), 0
        while (elapsed := time.monotonic() - began) < seconds:
            if kinds and elapsed > 1.5 + struck * every:
                fleet.strike(next(order))
                struck += 1
            fleet.cure()
            time.sleep(0.05)
        fleet.cure(everything=True)
        producer.join(120)

        def query(sql):
            with engine.connect() as connection:
                return connection.execute(text(sql)).all()

        # Whatever is still unfinished after this is for the checker to report.
        with suppress(AssertionError):
            wait_until(lambda: not query("SELECT id FROM tickwatch_jobs WHERE tick IS NULL LIMIT 1"), timeout=90)
        for node in fleet.nodes.values():
            node.stop()
        return checker.check(checker.read_journal(folder / "journal"), accepted, requests, fleet.faults, query)


def _produce(app, jobs, seconds, accepted, requests):
    began, numbers = time.monotonic(), itertools.count()
    for task, count in itertools.cycle(MIX.items()):
        if len(accepted) >= jobs:
            return
        time.sleep(max(0, began + seconds * len(accepted) / jobs - time.monotonic()))
        try:
            job = NewJob(task=task, handler=task, queue="scheduler")
            accepted.update(dict.fromkeys(app.repository.intake.add_many(job, ["{}"] * count).ids, task))
            _enqueue_with_rules(app, next(numbers), accepted, requests)
        except StorageError:
            time.sleep(0.05)


def _enqueue_with_rules(app, number, accepted, requests):
    """Enqueue by name, so that the rules come from the stored definitions."""
    # Two jobs in a row have the same tenant, and would overlap if nothing kept them apart.
    task = ("keyed_too", "keyed")[number % 2]
    accepted[app.enqueue(task, {"tenant": number // 2 % TENANTS}).id] = task
    doc, asked_at = number % DOCUMENTS, time.time()
    accepted[app.enqueue("debounced", {"doc": doc, "version": number}).id] = "debounced"
    requests.append((doc, number, asked_at))
