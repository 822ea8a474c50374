"""Keep HTTP clients from using up the descriptors that jobs need, or from locking out the probes."""

import resource
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# Seconds that a client gets to send a whole request, or to resume reading an answer.
CLIENT_TIMEOUT = 60.0
# Descriptors kept for the database's connections, logs and alerts, and for each child's pipes.
RESERVED, RESERVED_PER_CHILD = 256, 8
# Each connection costs memory, so a high limit on descriptors is not used in full.
MOST_CONNECTIONS = 10_000


def connection_limit(children: int) -> int:
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if descriptors == resource.RLIM_INFINITY:
        return MOST_CONNECTIONS
    spare = descriptors - RESERVED - RESERVED_PER_CHILD * children
    return min(MOST_CONNECTIONS, max(spare, descriptors // 16))


class Connections:
    """At the limit, the connection that has waited longest for its client is closed, so a new one always gets in."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        # Both are in order of age. `_waiting` says since when each connection has been waiting for its client.
        self._open: dict[HttpToolsProtocol, None] = {}
        self._waiting: dict[HttpToolsProtocol, float] = {}

    def close_stalled(self) -> None:
        deadline = time.monotonic() - CLIENT_TIMEOUT
        for connection in [each for each, since in self._waiting.items() if since < deadline]:
            self._close(connection)

    def protocol(self) -> type[HttpToolsProtocol]:
        owner, waiting = self, self._waiting

        class Watched(HttpToolsProtocol):
            def connection_made(self, transport: Any) -> None:
                super().connection_made(transport)
                owner._admit(self)

            def connection_lost(self, exc: Exception | None) -> None:
                owner._forget(self)
                super().connection_lost(exc)

            def on_message_complete(self) -> None:
                super().on_message_complete()
                # A refusal can be complete before its request is, and then the client is still the one awaited.
                if not (self.cycle is None or self.cycle.response_complete or self.flow.write_paused):
                    waiting.pop(self, None)

            def on_response_complete(self) -> None:
                super().on_response_complete()
                owner._await_client(self)

            def pause_writing(self) -> None:
                super().pause_writing()
                owner._await_client(self)

            def resume_writing(self) -> None:
                super().resume_writing()
                if self.cycle.response_complete:
                    owner._await_client(self)
                else:
                    waiting.pop(self, None)

        return Watched

    def _admit(self, connection: HttpToolsProtocol) -> None:
        if len(self._open) >= self._limit:
            self._close(next(iter(self._waiting or self._open)))
        self._open[connection] = None
        self._await_client(connection)

    def _await_client(self, connection: HttpToolsProtocol) -> None:
        if connection in self._open:
            self._waiting.pop(connection, None)
            self._waiting[connection] = time.monotonic()

    def _close(self, connection: HttpToolsProtocol) -> None:
        self._forget(connection)
        # `close` would wait for the client to read what is buffered.
        connection.transport.abort()

    def _forget(self, connection: HttpToolsProtocol) -> None:
        self._open.pop(connection, None)
        self._waiting.pop(connection, None)
