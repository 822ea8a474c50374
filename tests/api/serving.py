"""Serve an ASGI app from a thread, on a real socket."""

import threading
from contextlib import contextmanager

import httpx2
import uvicorn

from tests.support.ports import HOST, free_port
from tests.support.waiting import wait_until

TOKEN = "correct-horse-battery"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@contextmanager
def serve(web, **settings):
    """Yield a client that has the token."""
    port = free_port()
    server = uvicorn.Server(uvicorn.Config(web, HOST, port, log_config=None, ws="none", **settings))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        wait_until(lambda: server.started)
        with connect(f"http://{HOST}:{port}") as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


def connect(url):
    # No certificates are needed, and loading them takes longer than most tests.
    return httpx2.Client(base_url=url, headers=BEARER, timeout=25, trust_env=False, verify=False)


def refusal(response):
    assert response.json()["error"]
    return response.status_code, response.json()["field"]
