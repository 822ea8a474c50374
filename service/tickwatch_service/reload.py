"""`--reload`: run the command in another process, and start it again whenever the code or the config file changes."""

import logging
import math
import os
import shlex
import signal
import sys
from pathlib import Path

import watchfiles

from tickwatch.worker.configuration import WorkerConfiguration
from tickwatch_service.auth import sign_in_link
from tickwatch_service.kept_token import kept_token
from tickwatch_service.node import banner
from tickwatch_service.settings import Settings

# The seconds that a worker may need, after its grace period, to interrupt its jobs and store their outcomes.
STOP_MARGIN = 10


def run_with_reload(settings: Settings, http: bool) -> None:
    """Return on a stop signal. A command that fails, as on a syntax error, is run again at the next change."""
    folders = {Path.cwd(), settings.folder.resolve()}
    if (file := Path((settings.app or "").partition(":")[0])).is_file():
        folders.add(file.resolve().parent)
    if http and settings.port and not settings.token:
        # Settled here, so that the link is printed once, and holds even where the token cannot be kept.
        token = os.environ["TICKWATCH_TOKEN"] = kept_token(settings.port)
        host = "localhost" if settings.host == "0.0.0.0" or ":" in settings.host else settings.host
        banner.info("Sign in at %s", sign_in_link(f"http://{host}:{settings.port}", token))
    logging.getLogger("watchfiles").setLevel(logging.ERROR)
    # watchfiles stops the other process when it gets a KeyboardInterrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    banner.info("Watching %s for changes", ", ".join(sorted(map(str, folders))))
    watchfiles.run_process(
        *folders,
        target=shlex.join([sys.executable, *(word for word in sys.orig_argv[1:] if word != "--reload")]),
        target_type="command",
        watch_filter=watchfiles.PythonFilter(extra_extensions=[".toml"]),
        callback=lambda changes: banner.info("Reloading, because %s changed", min(path for _, path in changes)),
        sigint_timeout=math.ceil(WorkerConfiguration.grace if settings.grace is None else settings.grace) + STOP_MARGIN,
        ignore_permission_denied=True,
    )
