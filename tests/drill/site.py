"""The folder, database, nodes and webhook of one scenario, and the ways to judge what they do."""

import os
import tempfile
import textwrap
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import create_engine

from tests.support.apps import PREAMBLE
from tests.support.nodes import COMMAND, Node
from tests.support.receiver import Receiver
from tests.support.servers import MariaDB, Postgres
from tests.support.waiting import wait_until
from tickwatch import Scheduler

LIMIT = 60.0
POLL = 0.5

TASKS = """
@app.task(every=1)
def beat():
    mark("beat")

@app.task
def work(n: int = 0):
    mark("work", n)
"""
# The machine's clock is never changed. On SQLite the app's own clock is the database's.
MOVABLE_CLOCK = """
def now():
    return time.time() + float((HERE / "offset").read_text())

app.configure(clock=lambda: int(now() * 1e6))
"""


class Result(NamedTuple):
    """Times are seconds from the fault. `said` is health's reason, or what was measured."""

    outcome: str
    said: str
    health: float | None = None
    alert: float | None = None


class Site(ExitStack):
    def __init__(self, database, watch_for):
        super().__init__()
        self.database, self.watch_for = database, watch_for
        self.nodes = []

    def __enter__(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="tickwatch-drill-")))
        self.webhook = self.enter_context(Receiver())
        self.url = f"sqlite:///{self.folder / 'tickwatch.db'}"
        if server := {"PostgreSQL": Postgres, "MariaDB": MariaDB}.get(self.database):
            self.server = self.enter_context(server())
            self.url = self.server.create_database()
        self.set_clock(0)
        return self

    def write(self, source, module="tasks"):
        (self.folder / f"{module}.py").write_text(PREAMBLE.format(url=self.url) + textwrap.dedent(source))

    def serve(self, *args, module="tasks", shell=None):
        """Start a node. `shell` is a command to run first, in the process that becomes the node."""
        command = COMMAND if shell is None else (*shell[:-1], "sh", "-c", f'{shell[-1]} && exec "$@"', "sh", *COMMAND)
        args = ("-A", module, "serve", "--alert-url", self.webhook.url, "--grace", 1, *args)
        self.nodes.append(self.enter_context(Node(self.folder, *args, command=command)))
        return self.nodes[-1].wait_ready(120)

    def start(self, more="", *args, **options):
        """Start a node with the usual tasks and these, and wait until it works and is healthy."""
        self.write(TASKS + textwrap.dedent(more))
        node = self.serve(*args, **options)
        wait_until(lambda: self.count("beat") >= 2 and self.health()["status"] == "healthy", LIMIT, node.output)
        return node

    def producer(self):
        return self.enter_context(closing(Scheduler(self.url)))

    def connect(self):
        url = self.url.replace("postgresql:", "postgresql+psycopg:").replace("mysql:", "mysql+pymysql:")
        engine = create_engine(url, connect_args={"timeout": 30} if self.database == "SQLite" else {})
        self.callback(engine.dispose)
        return self.enter_context(engine.connect())

    def sql(self, statement):
        with self.connect() as connection:
            result = connection.exec_driver_sql(statement)
            rows = result.all() if result.returns_rows else []
            connection.commit()
        return rows

    def set_clock(self, offset):
        (self.folder / "offset.new").write_text(str(offset))
        os.replace(self.folder / "offset.new", self.folder / "offset")

    def count(self, word):
        path = self.folder / "marks"
        return sum(line.split()[:1] == [word] for line in path.read_text().splitlines()) if path.exists() else 0

    def submit(self, task, **fields):
        return self._node.request("POST", "/api/jobs", json={"task": task, **fields})

    def health(self):
        return self._node.get("/health/scheduler").json()

    def alerts(self):
        return [alert for request in self.webhook.requests if (alert := request.json())["status"] == "firing"]

    def named(self, words, unready=False):
        """Time health and the first alert that have these words, from now. With `unready`, readiness must fail."""
        began, health, alert, reason = time.monotonic(), None, None, ""
        while (now := time.monotonic() - began) < LIMIT and (health is None or alert is None):
            if health is None and (reason := next((r for r in self.health()["reasons"] if words in r), "")):
                health = time.monotonic() - began
            if alert is None and any(words in each["summary"] for each in self.alerts()):
                alert = now
            time.sleep(POLL)
        state = f"health {health}, alert {alert}, {self.health()['reasons']}, {[a['summary'] for a in self.alerts()]}"
        assert None not in (health, alert), f"Not named: {state}"
        assert not unready or self._node.get("/health/ready").status_code == 503, "/health/ready still passes"
        return Result("named", reason, health, alert)

    def survived(self, said, condition=lambda: True):
        """Require the condition, ticks that go on, and health that is or becomes good."""
        beats = self.count("beat")
        wait_until(
            lambda: self.count("beat") >= beats + 3 and condition() and self.health()["status"] == "healthy",
            LIMIT,
            lambda: f"{self.count('beat') - beats} ticks, condition {condition()}, {self.health()['reasons']}",
        )
        return Result("survived", said)

    def quiet(self, said, meanwhile=lambda: None):
        """Require every grade to be healthy, and no alert, for `watch_for` seconds."""
        began, grades = time.monotonic(), 0
        while time.monotonic() - began < self.watch_for:
            meanwhile()
            report, grades = self.health(), grades + 1
            assert report["status"] == "healthy", f"After {time.monotonic() - began:.0f} s: {report['reasons']}"
            time.sleep(POLL)
        assert self.alerts() == [], self.alerts()
        return Result("quiet", f"{said}: {grades} grades in {self.watch_for:g} s")

    @property
    def _node(self):
        return next(node for node in self.nodes if node.process.poll() is None)
