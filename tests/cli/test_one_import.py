"""The command imports the app once, and its children have the app's state but none of the worker's."""

import json
import os
import signal

import psutil
import pytest

from tests.support.apps import is_alive
from tests.support.nodes import Node, run_cli
from tests.support.waiting import wait_until

IN_COMMAND = f"os.getpid() != {os.getpid()}"


def result(m, job):
    return m.app.jobs.wait(job.id, 30).result


@pytest.mark.parametrize("unbuffered", [None, "1"])
def test_what_the_import_set_up_for_output_leads_to_each_jobs_own_log(define, unbuffered):
    m = define(f"""
        import sys
        if {IN_COMMAND}:
            mark("imported")
            print("importing")
            logging.basicConfig(level="DEBUG", format="app: %(message)s")
            logging.getLogger("asyncio").setLevel("INFO")
            held, write = sys.stdout, sys.stderr.write

        @app.task
        async def talk(n: int):
            mark("in")
            while len(marks("in")) < 2:
                await asyncio.sleep(0.01)
            logging.debug("logged %s", n)
            print("held", n, file=held)
            write(f"written {{n}}\\n")
    """)
    jobs = m.talk.enqueue_many({"n": n} for n in range(2))
    done = run_cli(m.HERE, "-A", m.__name__, "--log-format", "json", "run", env={"PYTHONUNBUFFERED": unbuffered})
    assert [m.app.jobs.log(job.id) for job in jobs] == [f"app: logged {n}\nheld {n}\nwritten {n}\n" for n in range(2)]
    assert (done.returncode, len(m.marks("imported")), done.stdout.count("importing")) == (0, 1, 1)
    own = [line for line in done.stderr.splitlines() if not line.startswith(("app: logged", "written"))]
    assert {json.loads(line)["level"] for line in own} == {"info"}


def test_a_child_has_nothing_of_the_worker_and_runs_the_apps_exit_handlers(define):
    m = define(f"""
        import atexit, gc, random, signal, psutil
        generator = random.Random()
        if {IN_COMMAND}:
            signal.signal(signal.SIGHUP, lambda *_: None)
            atexit.register(lambda: mark("exit", os.getpid(), signal.getsignal(signal.SIGINT) == signal.SIG_DFL))

        @app.task
        def look():
            mark("in")
            while len(marks("in")) < 2:
                time.sleep(0.01)
            return os.getpid(), generator.random(), {{
                "sockets": len(psutil.Process().net_connections("all")),
                "blocked": len(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
                "handled": [callable(signal.getsignal(each)) for each in (signal.SIGINT, signal.SIGHUP)],
                "session": os.getsid(0) == os.getppid(),
                "collector": gc.get_threshold()[0] < 10_000,
            }}
    """)
    jobs = m.look.enqueue_many([{}] * 2)
    with Node(m.HERE, "-A", m.__name__, "serve") as node:
        pids, numbers, states = zip(*(result(m, job) for job in jobs), strict=True)
        family = psutil.Process(node.pid).children(recursive=True)
        assert node.wait_ready().stop() == 0
    # The one socket is its own, for what its jobs ask of the worker.
    expected = {"sockets": 1, "blocked": 0, "handled": [False, True], "session": True, "collector": True}
    assert (list(states), len(set(numbers))) == ([expected] * 2, 2)
    assert {(str(pid), "True") for pid in pids} <= {tuple(each[1:]) for each in m.marks("exit")}
    assert ("Traceback" in node.output(), [each for each in family if is_alive(each.pid)]) == (False, [])


def test_the_command_runs_one_version_of_the_code_even_after_its_fork_server_dies(define, tmp_path):
    (tmp_path / "lazy_helper.py").write_text("VERSION = 1")
    m = define("""
        mark("imported")

        @app.task
        def look():
            import lazy_helper, traceback
            return os.getppid(), lazy_helper.VERSION, "extract_stack" in traceback.extract_stack()[-1].line
    """)
    with Node(m.HERE, "-A", m.__name__, "worker") as node:
        node.wait_ready()
        (tmp_path / "lazy_helper.py").write_text("VERSION = 2")
        (tmp_path / f"{m.__name__}.py").write_text("half written (")
        server, *seen = result(m, m.look.enqueue())
        assert (seen, psutil.Process(server).ppid(), len(m.marks("imported"))) == ([1, True], node.pid, 2)
        os.kill(server, signal.SIGKILL)
        wait_until(lambda: not psutil.pid_exists(server))
        assert (result(m, m.look.enqueue())[1:], len(m.marks("imported"))) == ([1, True], 3)


def test_a_log_file_that_is_the_workers_own_output_still_reaches_the_jobs_log(define):
    m = define(f"""
        if {IN_COMMAND}:
            logging.basicConfig(filename="/dev/stdout", format="app: %(message)s")

        @app.task
        def talk(): logging.warning("hello")
    """)
    job = m.talk.enqueue()
    with Node(m.HERE, "-A", m.__name__, "run") as node:
        assert node.wait() == 0
    assert "app: hello" in m.app.jobs.log(job.id)


def test_serve_with_reload_runs_the_new_code_on_the_same_port(define):
    m = define("""
        @app.task
        def version(): return "first"
    """)
    file = m.HERE / f"{m.__name__}.py"
    with Node(m.HERE, "-A", m.__name__, "serve", "--reload") as node:
        node.wait_ready()
        assert result(m, m.version.enqueue()) == "first"
        file.write_text(file.read_text().replace('"first"', '"the second"'))
        node.wait_for("(?s)Reloading.*Tickwatch is ready")
        assert (result(m, m.version.enqueue()), node.get("/metrics").status_code) == ("the second", 200)
        family = psutil.Process(node.pid).children(recursive=True)
        assert node.stop() == 0
    wait_until(lambda: not any(is_alive(each.pid) for each in family))
