"""A loopback TCP proxy that can go silent, as a broken network does."""

import socket
import threading
from contextlib import suppress

from tests.support.ports import HOST, free_port


class Proxy:
    """Forwards its own `port` to the given one while it is open as a context manager."""

    def __init__(self, port):
        self.target_port = port
        self.port = free_port()
        self._flowing = threading.Event()
        self._flowing.set()
        self._closing = False
        self._sockets = []
        self._threads = []

    def __enter__(self):
        self._listener = socket.create_server((HOST, self.port))
        # Closing a socket does not wake a thread that waits in accept().
        self._listener.settimeout(0.05)
        self._acceptor = _in_thread(self._accept)
        return self

    def __exit__(self, *_):
        self._closing = True
        self._acceptor.join()
        self._listener.close()
        _hang_up(*self._sockets)
        self.resume()
        for thread in self._threads:
            thread.join()

    def url(self, direct_url):
        """Return the URL that reaches the same place through the proxy."""
        return direct_url.replace(f"{HOST}:{self.target_port}", f"{HOST}:{self.port}")

    def drop(self):
        """Pass nothing in either direction, not even a close. New connections open and then hear nothing."""
        self._flowing.clear()

    def resume(self):
        """Carry traffic again, starting with what was held back, as TCP's retransmissions would."""
        self._flowing.set()

    def _accept(self):
        while not self._closing:
            with suppress(TimeoutError, ConnectionAbortedError):
                client, _ = self._listener.accept()
                server = socket.socket()
                self._sockets += [client, server]
                self._threads.append(_in_thread(self._serve, client, server))

    def _serve(self, client, server):
        with client, server, suppress(OSError):
            self._flowing.wait()
            if self._closing:
                return
            server.connect((HOST, self.target_port))
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = _in_thread(self._pump, server, client)
            self._pump(client, server)
            replies.join()

    def _pump(self, source, sink):
        try:
            while data := source.recv(65_536):
                self._flowing.wait()
                sink.sendall(data)
            self._flowing.wait()
            sink.shutdown(socket.SHUT_WR)
        except OSError:
            self._flowing.wait()
            _hang_up(source, sink)


def _in_thread(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread


def _hang_up(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
