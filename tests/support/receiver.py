"""A loopback HTTP server that keeps what it is sent, standing in for a webhook or a collector."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.ports import HOST, free_port


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class Receiver:
    """Answers with `status`, or with None never. Only requests that it accepted are in `requests`."""

    def __init__(self, status=200):
        self.status = status
        self.requests = []
        self.refused = 0
        self.address = f"{HOST}:{(port := free_port())}"
        self.url = f"http://{self.address}"
        self._closing = threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = self.rfile.read(int(self.headers.get("Content-Length", 0))), receiver.status
                if status == 200:
                    receiver.requests.append(Received(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
                else:
                    receiver.refused += 1
                if status is None:
                    receiver._closing.wait()
                    return
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((HOST, port), Handler)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
