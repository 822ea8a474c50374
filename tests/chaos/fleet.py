"""Nodes, and the faults that can befall them and their servers."""

import itertools
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.chaos.checker import Fault, read_journal
from tests.support.nodes import Node
from tests.support.waiting import wait_until

ROOT = Path(__file__).parent.parent.parent


class Fleet:
    def __init__(self, stack, folder, env, random, postgres, redis):
        self.faults = []
        self.nodes = {}
        self._stack, self._folder, self._env, self._random = stack, folder, env, random
        self._postgres, self._redis = postgres, redis
        self._names = (f"node{number}" for number in itertools.count())
        # What is out of order, with when and how to put it right.
        self._cures = {}

    def add_node(self):
        name = next(self._names)
        env = self._env | {"CHAOS_NODE": name, "PYTHONPATH": str(ROOT)}
        node = Node(self._folder, "-A", "tests.chaos.app", "serve", "--concurrency", "4", env=env)
        self.nodes[name] = self._stack.enter_context(node)

    def cure(self, everything=False):
        for subject, (fault, cure) in list(self._cures.items()):
            if everything or time.time() >= fault.ended:
                del self._cures[subject]
                cure()
                fault.ended = time.time()

    def strike(self, kind):
        healthy = [name for name in self.nodes if name not in self._cures]
        getattr(self, "_" + kind.replace(" ", "_"))(kind, self._random.choice(healthy) if len(healthy) > 1 else None)

    def _record(self, kind, node, seconds=0.0, cure=None):
        self.faults.append(Fault(kind, node, time.time(), time.time() + seconds))
        if cure:
            self._cures[node or kind] = self.faults[-1], cure

    def _kill_worker(self, kind, name):
        if name:
            self._record(kind, name)
            self.nodes.pop(name).kill()
            self.add_node()

    def _freeze_worker(self, kind, name):
        if name:
            self._freeze(kind, name, [psutil.Process(self.nodes[name].pid)], self._random.uniform(13, 16))

    def _freeze_until_replaced(self, kind, _):
        """Freeze a worker in the middle of a slow job, and thaw it while another is running that job again."""

        def latest(attempt, within):
            path = self._folder / "journal"
            runs = read_journal(path) if path.exists() else []
            return [
                run
                for run in runs
                if (run.task, run.attempt) == ("slow", attempt) and run.started > time.time() - within
            ]

        run = wait_until(lambda: latest(1, within=1), timeout=60)[-1]
        self._freeze(kind, run.node, [psutil.Process(self.nodes[run.node].pid)], 0)
        wait_until(lambda: any(again.job == run.job for again in latest(2, within=60)), timeout=60)

    def _freeze_machine(self, kind, name):
        if name:
            worker = psutil.Process(self.nodes[name].pid)
            self._freeze(kind, name, [worker, *worker.children(recursive=True)], self._random.uniform(2, 16))

    def _freeze_child(self, kind, name):
        if children := self._children(name):
            self._freeze(kind, name, [self._random.choice(children)], self._random.uniform(1, 4))

    def _kill_child(self, kind, name):
        if children := self._children(name):
            self._record(kind, name)
            _signal([self._random.choice(children)], signal.SIGKILL)

    def _crash_postgres(self, kind, _):
        if kind not in self._cures:
            self._record(kind, None, self._random.uniform(1, 5), self._postgres.start)
            self._postgres.crash()

    def _flush_redis(self, kind, _):
        if "stop redis" not in self._cures:
            self._record(kind, None)
            self._redis.flush()

    def _stop_redis(self, kind, _):
        if kind not in self._cures:
            self._record(kind, None, self._random.uniform(2, 8), self._redis.start)
            self._redis.stop()

    def _freeze(self, kind, name, processes, seconds):
        self._record(kind, name, seconds, lambda: _signal(processes, signal.SIGCONT))
        _signal(processes, signal.SIGSTOP)

    def _children(self, name):
        fork_servers = psutil.Process(self.nodes[name].pid).children() if name else []
        return [child for fork_server in fork_servers for child in fork_server.children()]


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
