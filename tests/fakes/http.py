"""A loopback HTTP server whose replies can be delayed, cut short or dropped."""

import contextlib
import json
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Incoming:
    method: str
    path: str
    query: dict
    headers: object
    body: bytes
    target: str
    """As the request line has it."""

    def json(self):
        return json.loads(self.body)


@dataclass
class Outgoing:
    status: int = 200
    body: object = None
    headers: dict = field(default_factory=dict)
    delay: float = 0
    drop: bool = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self)

    def do_GET(self):
        url = urlsplit(self.path)
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            self.close_connection = True
            return
        query = dict(parse_qsl(url.query))
        reply = self.server.respond(
            Incoming(self.command, url.path, query, self.headers, body, self.path),
        )
        time.sleep(reply.delay)
        if reply.drop:
            self.close_connection = True
            return
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **reply.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PUT = do_DELETE = do_CONNECT = do_GET

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


@contextlib.contextmanager
def listening(respond, connections=None, tls=None):
    """The base URL of a server that answers each `Incoming` with `respond`'s `Outgoing`.

    The set `connections` holds those that are open. `tls` is a server's SSL context.
    """
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.respond = respond
        server.connections = set() if connections is None else connections
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
