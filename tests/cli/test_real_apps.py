"""What apps do to the process that imports them, and reloading."""

import pytest

from tests.support.nodes import Node, run_cli

SET_UPS = {
    "silencing": "logging.config.dictConfig({'version': 1, 'root': {'handlers': [], 'level': 'ERROR'}})",
    "forced": "logging.basicConfig(level='WARNING', force=True)",
    "own handler": "logging.root.addHandler(console)",
    "named logger": "logging.getLogger('shop').addHandler(console)",
    "django": "import django.conf; django.conf.settings.configure(LOGGING={'version': 1, 'handlers': {'c': "
    "{'class': 'logging.StreamHandler'}}, 'loggers': {'shop': {'handlers': ['c']}}}); django.setup()",
}


@pytest.mark.parametrize("set_up", SET_UPS)
def test_an_apps_logging_neither_silences_the_worker_nor_doubles_lines(define, set_up):
    m = define(f"""
        if os.environ.get("SET_UP"):
            import logging.config
            console = logging.StreamHandler()
            {SET_UPS[set_up]}

        @app.task
        def work(): logging.getLogger("shop").error("out of stock")
    """)
    job = m.work.enqueue()
    log = run_cli(m.HERE, "-A", m.__name__, "run", env={"SET_UP": 1}).stderr
    assert [log.count(words) for words in ("The database is", "work succeeded", "out of stock")] == [1, 1, 1], log
    assert m.app.jobs.log(job.id).count("out of stock") == 1


def test_an_app_that_gevent_has_patched_is_refused(tmp_path):
    source = "from gevent import monkey; monkey.patch_all()\nfrom tickwatch import Scheduler\napp = Scheduler()\n"
    (tmp_path / "tasks.py").write_text(source + "app.task(name='work')(lambda: None)")
    done = run_cli(tmp_path, "-A", "tasks", "serve", "--port", 0)
    assert (done.returncode, "gevent has monkey-patched this process" in done.stderr) == (2, True)


def test_reload_runs_the_new_code_and_outlasts_a_syntax_error(define):
    m = define("""
        @app.task
        def version(): return "first"
    """)
    file = m.HERE / f"{m.__name__}.py"
    source = file.read_text()
    with Node(m.HERE, "-A", m.__name__, "worker", "--reload") as node:
        assert m.app.jobs.wait(m.version.enqueue().id, 30).result == "first"
        file.write_text("half written (")
        node.wait_for("SyntaxError")
        file.write_text(source.replace('"first"', '"second"'))
        assert m.app.jobs.wait(m.version.enqueue().id, 30).result == "second"
        assert (node.stop(), m.app.status().workers) == (0, [])
