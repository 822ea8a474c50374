import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tickwatch import ConfigurationError, Worker
from tickwatch.testing import run_jobs


class Recording(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.seen.append((self.headers["X-Token"], self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(int(self.path[1:4]))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def web():
    with HTTPServer(("127.0.0.1", 0), Recording) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_command_gets_its_arguments_directory_and_environment_but_not_our_secrets(define, monkeypatch):
    monkeypatch.setenv("TICKWATCH_TOKEN", "secret")
    app = define("""
        script = 'echo "$1 $COLOUR [$TICKWATCH_TOKEN] $(basename $PWD)"; exit 3'
        spec = {"command": ["sh", "-c", script, "sh", "$(a b)"], "cwd": "/usr", "env": {"COLOUR": "red"}}
        app.declare("shell", "shell", spec, max_attempts=1)
    """).app
    [job] = Worker(app).execute(["shell"])
    assert (job.state, job.error.code, job.error.message) == ("failed", 3, "sh exited with status 3")
    assert app.jobs.log(job.id) == "$(a b) red [] usr\n"


def test_a_request_fails_on_an_error_status_without_revealing_its_url(app, web):
    for status in (204, 503):
        url = f"http://127.0.0.1:{web.server_port}/{status}/s3cret"
        spec = {"url": url, "method": "post", "headers": {"X-Token": "t"}, "body": {"a": 1}}
        app.declare(f"ping{status}", "http", spec, max_attempts=1)
        app.enqueue(f"ping{status}")
    fine, failed = run_jobs(app)
    assert (fine.result, failed.error.code, web.seen) == ({"status": 204}, 503, [("t", b'{"a":1}')] * 2)
    assert "s3cret" not in repr(failed)


def test_a_users_runner_and_an_import_path_run_in_a_child(define):
    app = define("""
        class Adder:
            name = "adder"
            def check(self, spec): pass
            def run(self, spec, args): return spec["base"] + args["n"], os.getpid()

        def triple(n: int):
            return 3 * n

        app.add_runner(Adder())
        app.declare("add", "adder", {"base": 40})
        app.declare("triple", "python", {"call": __name__ + ":triple"})
    """).app
    added, tripled = app.enqueue("add", {"n": 2}), app.enqueue("triple", {"n": 2})
    worker = Worker(app)
    worker.execute()
    assert (app.jobs.get(added.id).result[0], app.jobs.get(tripled.id).result) == (42, 6)
    assert set(worker.runners) == {"python", "shell", "http", "adder"}


@pytest.mark.parametrize(
    ("runner", "spec", "message"),
    [
        ("shell", {"command": "ls -l"}, "list of arguments"),
        ("shell", {"command": [sys.executable], "dir": "/"}, "unknown field `dir`"),
        ("http", {"url": "file:///etc/passwd"}, "http://"),
        ("shel", {}, "Did you mean 'shell'"),
    ],
)
def test_a_bad_spec_is_refused_when_it_is_declared(app, runner, spec, message):
    with pytest.raises(ConfigurationError, match=message):
        app.declare("task", runner, spec)
