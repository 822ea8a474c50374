"""Clients that connect to `serve` and then stall."""

import socket
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.api.serving import TOKEN, connect
from tests.support.nodes import COMMAND, Node
from tests.support.ports import HOST, free_port
from tests.support.waiting import wait_until
from tickwatch_service import connections, create_app, http_server

TASKS = """
@app.task
def work():
    mark("started")
    until("release")
"""
STALLS = [
    b"",
    b"GET /health/live HTTP/1.1\r\n",
    b"POST /sign-in HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\ntoken=",
    b"POST /api/jobs HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{",
]


def test_stalled_clients_leave_descriptors_for_children_and_room_for_probes(define, tmp_path):
    module, port = define(TASKS), free_port()
    limited = ("sh", "-c", 'ulimit -n 400 && exec "$@"', "sh", *COMMAND)
    arguments = ("-A", module.__name__, "serve", "--port", port, "--concurrency", 3)
    with Node(tmp_path, *arguments, command=limited) as node, ExitStack() as clients:
        node.wait_ready()
        for number in range(500):
            client = clients.enter_context(socket.create_connection((HOST, port), 20))
            with suppress(ConnectionError):
                client.sendall(STALLS[number % len(STALLS)])
        assert node.get("/health/live").status_code == 200
        assert psutil.Process(node.pid).num_fds() < 200
        module.work.enqueue_many({} for _ in range(3))
        wait_until(lambda: len(module.marks("started")) == 3)
        (tmp_path / "release").touch()
        assert "Too many open files" not in node.output()


@pytest.fixture
def port(app, monkeypatch):
    monkeypatch.setattr(connections, "CLIENT_TIMEOUT", 0.3)
    with http_server.listen(HOST, free_port()) as listener, http_server.serving(create_app(app, TOKEN), listener, ""):
        yield listener.getsockname()[1]


def test_a_stalled_client_is_cut_off_and_one_that_follows_a_log_is_not(app, port):
    job = app.enqueue("nightly")
    with connect(f"http://{HOST}:{port}") as client, ExitStack() as stack:
        following = stack.enter_context(client.stream("GET", f"/api/jobs/{job.id}/log?follow=true"))
        stalled = [stack.enter_context(socket.create_connection((HOST, port), 20)) for _ in STALLS]
        for connection, sent in zip(stalled, STALLS, strict=True):
            connection.sendall(sent)
        for connection in stalled:
            with suppress(ConnectionResetError):
                while connection.recv(4096):
                    pass
        app.jobs.cancel(job.id)
        assert following.read() == b""
