"""The life of a process that runs tasks: `serve`, `worker` or `run`.

Settings are checked before the database is opened, so that a mistake in one changes nothing there.
"""

import gc
import logging
import sys
import time
from collections.abc import Callable
from typing import Any

from tickwatch import TaskSchedulerError, Worker
from tickwatch.runtime.log_setup import restore_logging
from tickwatch.runtime.loop import Sleeper
from tickwatch.runtime.signals import SIGNAL_CHECK, StopRequests, exit_on_signal
from tickwatch.worker.configuration import WorkerOptions
from tickwatch_service import http_server
from tickwatch_service.monitoring import alerts_of, health_of
from tickwatch_service.project import Project

# This logger has its own level, so that the database's location and the sign-in link show at any --log-level.
banner = logging.getLogger("tickwatch.start")
banner.setLevel(logging.INFO)

STOP_POLL = 0.05


def new_worker(project: Project, runs_jobs: bool = True) -> Worker:
    """Return a worker that has not started, on an app that is traced and counted."""
    from tickwatch_health import instrument
    from tickwatch_health.tracing import shutdown_tracing

    app, settings = project.app_to_run(runs_jobs), project.settings
    restore_logging()
    options: Any = {name: getattr(settings, name, None) for name in WorkerOptions.__optional_keys__}
    options = {name: value for name, value in options.items() if value is not None} | {"queues": settings.queue}
    worker = Worker(app, **options)
    # Called only because it raises on a malformed Redis URL. If Redis is merely down, the health check reports it.
    app.cache.reachable()
    instrument(app)
    project.callback(shutdown_tracing, app)
    return worker


def open_database(project: Project) -> None:
    app = project.app
    app.storage.migrate()
    banner.info("The database is %s", app.storage.location)
    if project.crontabs:
        project.crontabs.settle_names()


def serve(project: Project) -> bool:
    """Run with HTTP until stopped. Returns false if the worker stopped at its failure limit."""
    settings = project.settings
    listener = project.enter_context(http_server.listen(settings.host, settings.port))
    worker, url = new_worker(project, not settings.no_worker), http_server.url_of(listener)
    worker.configuration = worker.configuration.changed({"run_jobs": not settings.no_worker})

    from tickwatch_service import create_app
    from tickwatch_service.auth import sign_in_link
    from tickwatch_service.kept_token import kept_token

    token = settings.token or kept_token(settings.port)
    web = create_app(project.app, token)

    def start_http() -> Callable[[], bool]:
        children = worker.configuration.concurrency
        thread = project.enter_context(http_server.serving(web, listener, settings.root_path, children))
        banner.info("Listening on %s", url)
        if not settings.token:
            banner.info("Sign in at %s", sign_in_link(url, token))
        return thread.is_alive

    return run_daemon(project, worker, start_http)


def run_daemon(project: Project, worker: Worker, start_http: Callable[[], Callable[[], bool]] | None = None) -> bool:
    """Run until a signal or a limit. Returns false if that was the failure limit."""
    app, health, alerts = project.app, health_of(project), alerts_of(project)
    open_database(project)
    sleeper = Sleeper()
    requests = StopRequests(sleeper.wake)
    project.callback(app.events.tap("worker.stopped", sleeper.wake))
    worker.start()
    try:
        http_is_alive = start_http() if start_http else lambda: True
        if project.crontabs:
            from tickwatch_service.crontab.watcher import CrontabWatcher

            watcher = CrontabWatcher(project.crontabs)
            health.add_check("crontab", watcher.problem)
            watcher.loop.start()
            project.callback(watcher.loop.stop)
            if worker.configuration.run_jobs and not requests.count:
                project.crontabs.queue_reboot_lines()
        alerts.start()
        project.callback(alerts.stop)
        _tune_interpreter()
        banner.info("Tickwatch is ready")
        pause = SIGNAL_CHECK
        while worker.is_running and not requests.count:
            if not http_is_alive():
                raise TaskSchedulerError("The HTTP server has stopped. The log above has the cause.")
            # worker.stopped is sent just before is_running turns false, so after a wake-up this loop polls quickly.
            pause = STOP_POLL if sleeper.sleep(pause) else pause
    finally:
        _stop(worker, requests)
    within_limit = not worker.reached_failure_limit
    exit_on_signal(int(not within_limit))
    return within_limit


def _tune_interpreter() -> None:
    # Objects made during start-up live as long as the process, so the garbage collector need not walk them.
    gc.freeze()
    # A busy thread keeps the GIL this long. Python's default of 5 ms would delay every database call and probe.
    sys.setswitchinterval(0.001)


def _stop(worker: Worker, requests: StopRequests) -> None:
    if worker.is_running:
        # The worker is told first, since a slow reader of the log holds up this line.
        worker.stop(wait=False)
        banner.info("Stopping. Running jobs get %g s to end; a second signal ends them now", worker.configuration.grace)
    while worker.is_running:
        worker.stop(wait=False, now=requests.count > 1)
        time.sleep(STOP_POLL)
