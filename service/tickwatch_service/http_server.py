"""The HTTP side of `serve`: uvicorn on a thread of its own, so that it outlasts the worker's grace period."""

import asyncio
import errno
import logging
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from tickwatch.errors import ConfigurationError

# Seconds that open requests get to finish at shutdown. Without a limit, a client following a log would block the exit.
SHUTDOWN_TIMEOUT = 2
BACKLOG = 2048

_FIXES = {
    errno.EADDRINUSE: "Stop the program that uses the port, or choose another with --port.",
    errno.EACCES: "Choose a --port above 1023.",
}


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), port), family=family, backlog=BACKLOG)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        fix = _FIXES.get(getattr(error, "errno", 0), "Give --host an address of this machine.")
        raise ConfigurationError(f"Cannot listen on {host}:{port}: {cause}. {fix}") from None


def url_of(listener: socket.socket) -> str:
    """Return an address that a browser on this machine can open."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def serving(web: Any, listener: socket.socket, root_path: str, children: int = 0) -> Iterator[threading.Thread]:
    """`children` is the most child processes that this process runs, for which descriptors are kept free."""
    import uvicorn

    from tickwatch_service.connections import Connections, connection_limit

    connections = Connections(connection_limit(children))
    ending: Future[None] = Future()

    class Server(uvicorn.Server):
        async def main_loop(self) -> None:
            """Update the Date header once a second. uvicorn's ten wake-ups are a fifth of an idle node's CPU."""
            ended = asyncio.wrap_future(ending)
            while not ended.done() and not await self.on_tick(0):
                connections.close_stalled()
                await asyncio.wait([ended], timeout=1)

    config = uvicorn.Config(
        web,
        loop="uvloop",
        http=connections.protocol(),
        ws="none",
        root_path=f"/{root_path.strip('/')}".rstrip("/"),
        backlog=BACKLOG,
        # The access log would record the token, which a sign-in link has in its query.
        access_log=False,
        log_config=None,
        log_level=logging.WARNING,
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT,
    )
    server = Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="tickwatch-http", daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        ending.set_result(None)
        thread.join(SHUTDOWN_TIMEOUT + 1)
