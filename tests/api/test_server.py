"""What only a real socket shows: streams, and a database that hangs or is gone."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tests.api import shop
from tests.api.serving import TOKEN, refusal, serve
from tests.support.ports import HOST, free_port
from tests.support.proxy import Proxy
from tickwatch import Worker
from tickwatch_service import create_app
from tickwatch_service.api import threads

JOB = {"task": "nightly"}


def test_a_body_past_the_limit_is_refused_before_it_ends(app):
    head = f"POST /api/jobs HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n"
    chunks = "Transfer-Encoding: chunked\r\n\r\n" + f"10000\r\n{' ' * 0x10000}\r\n" * 16 + "1\r\n \r\n"
    with serve(create_app(app, TOKEN)) as client:
        for rest in ("Content-Length: 9000000000\r\n\r\n", chunks):
            with socket.create_connection((HOST, client.base_url.port), 20) as connection:
                connection.sendall((head + rest).encode())
                assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_log_is_followed_while_its_job_runs(sqlite_url, tmp_path):
    app, gate = shop.app, tmp_path / "gate"
    app.configure(database=sqlite_url)
    with closing(app), Worker(app), serve(create_app(app, TOKEN)) as client:
        job = client.post("/api/jobs", json={"task": "chatty", "args": {"gate": str(gate)}}).headers["location"]
        with client.stream("GET", f"{job}/log?follow=true") as response:
            lines = response.iter_lines()
            assert next(lines) == "first"
            assert client.get(job).json()["state"] == "running"
            gate.touch()
            assert list(lines) == ["second"]
        assert client.get(f"{job}/log").text == client.get(f"{job}/log?follow=true").text == "first\nsecond\n"


def test_an_outage_is_a_503_that_tells_no_secret():
    app = shop.make_app(f"postgresql://shopkeeper:hunter2@{HOST}:{free_port()}/shop")
    with closing(app), serve(create_app(app, TOKEN)) as client:
        for response in (client.post("/api/jobs", json=JOB), client.get("/api/tasks"), client.get("/api/jobs/1/log")):
            assert refusal(response) == (503, None)
            assert response.headers["retry-after"]
            assert not any(word in response.text for word in ("shopkeeper", "hunter2", HOST))


def test_a_hung_database_leaves_probes_answering_and_requests_end_in_a_503(postgres, postgres_url, monkeypatch):
    with (
        Proxy(postgres.port) as proxy,
        closing(shop.make_app(proxy.url(postgres_url))) as app,
        serve(create_app(app, TOKEN)) as client,
        ThreadPoolExecutor(60) as pool,
    ):
        assert client.post("/api/jobs", json=JOB).status_code == 201
        with monkeypatch.context() as patch:
            patch.setattr(threads, "CALL_TIMEOUT", 1.5)
            proxy.drop()
            stuck = [pool.submit(client.get, "/api/jobs") for _ in range(50)]
            stuck += [pool.submit(client.post, "/api/jobs", json=JOB) for _ in range(10)]
            assert {request.result().status_code for request in stuck} == {503}
            # The threads of those requests are still waiting.
            assert client.get("/health/live").status_code == 200
            assert client.get("/health/ready").status_code == 503
        proxy.resume()
        assert client.post("/api/jobs", json=JOB).status_code == 201
