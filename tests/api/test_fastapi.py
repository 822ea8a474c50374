import os
import subprocess
import sys
from contextlib import suppress
from itertools import pairwise

import httpx2

from tests.api.serving import TOKEN, connect
from tests.support.ports import HOST, free_port
from tests.support.waiting import wait_until


def test_each_tick_fires_once_under_several_uvicorn_workers(sqlite_url, tmp_path, pytestconfig):
    port, ticks = free_port(), tmp_path / "ticks"
    ticks.touch()
    env = os.environ | {"TICKWATCH_DATABASE_URL": sqlite_url, "TICKWATCH_TOKEN": TOKEN, "TICKS_FILE": str(ticks)}
    options = f"--host {HOST} --port {port} --workers 2 --timeout-worker-healthcheck 60".split()
    command = [sys.executable, "-m", "uvicorn", "tests.api.website:site", *options]

    def fired():
        return sorted(map(float, ticks.read_text().split()))

    def workers():
        with suppress(httpx2.TransportError):
            return {worker["profile"]["pid"] for worker in client.get("/api/status").json()["workers"]}

    with (
        connect(f"http://{HOST}:{port}/ops/scheduler") as client,
        subprocess.Popen(command, env=env, cwd=pytestconfig.rootpath) as server,
    ):
        try:
            wait_until(lambda: len(workers() or ()) == 2, 60)
            before = len(fired())
            wait_until(lambda: len(fired()) >= before + 6)
            assert client.get("/health/live").status_code == 200
            client.post("/api/tasks/tick/disable")
            wait_until(
                lambda: not any(client.get(f"/api/jobs?state={s}").json()["items"] for s in ("pending", "running"))
            )
        finally:
            server.terminate()
    assert server.returncode == 0
    assert {later - earlier for earlier, later in pairwise(fired())} == {0.5}
