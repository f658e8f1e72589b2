"""A proxy on loopback in front of a store's emulator. It counts requests, and can page and spoil them."""

from __future__ import annotations

import contextlib
import http.client
import json
import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

KINDS = ("read", "stat", "list", "write", "copy", "delete")


class Request(NamedTuple):
    kind: str
    target: str
    """The path and the query, decoded."""


Fault = int | str | None
"""An HTTP status to answer with, or one of:

- "reset": the connection closes before the request is passed on;
- "lost": it closes after that, with no answer;
- "drop": it closes halfway through the body;
- "short": half of the body comes, under a Content-Length to match.
"""


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, emulator_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.emulator_port = emulator_port
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        self.bytes_read = 0
        self.fault: Callable[[Request], Fault] = lambda request: None
        self.page_size = 1000
        self.turn = threading.Lock()
        """The emulators are not safe for threads."""
        self.connections: set[socket.socket] = set()
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()

    def server_close(self) -> None:
        self.shutdown()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        super().server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that was killed is no news."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self._kind(), unquote(self.path))
        self.server.requests.append(request)
        fault = self.server.fault(request)
        if isinstance(fault, int):
            self._answer(fault, [], b"")
            return
        self.close_connection = fault in ("reset", "lost", "drop")
        if fault == "reset":
            return
        status, headers, content = self._forward(request, body)
        if fault == "short":
            content = content[: len(content) // 2]
        if fault != "lost":
            self._answer(status, headers, content, len(content) // 2 if fault == "drop" else None)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, format: str, *arguments: Any) -> None:
        pass

    def _kind(self) -> str:
        path, query = urlsplit(self.path)[2:4]
        if self.command == "DELETE":
            return "delete"
        if self.command in ("PUT", "POST"):
            return "copy" if "/rewriteTo/" in path or "x-amz-copy-source" in self.headers else "write"
        if path.startswith("/storage/v1/"):
            return "list" if path.endswith("/o") else "stat"
        return "stat" if self.command == "HEAD" else "list" if "prefix=" in query else "read"

    def _forward(self, request: Request, body: bytes) -> tuple[int, list[tuple[str, str]], bytes]:
        path = self.path.replace("max-keys=1000", f"max-keys={self.server.page_size}")
        asked = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
        emulator = http.client.HTTPConnection("127.0.0.1", self.server.emulator_port, timeout=60)
        with self.server.turn, contextlib.closing(emulator):
            emulator.request(self.command, path, body, asked)
            answer = emulator.getresponse()
            content = answer.read()
            self.server.bytes_read += len(content) * (request.kind == "read")
        if request.kind == "list" and path.startswith("/storage/v1/") and answer.status == 200:
            content = self._google_page(json.loads(content))
        own = {"connection", "transfer-encoding"} | ({"content-length"} if self.command != "HEAD" else set())
        return answer.status, [pair for pair in answer.getheaders() if pair[0].lower() not in own], content

    def _google_page(self, listing: dict[str, Any]) -> bytes:
        """Google's emulator answers with the whole listing."""
        query = {name: values[0] for name, values in parse_qs(urlsplit(self.path).query).items()}
        items = {item["name"]: item for item in listing["items"]}
        names = sorted(name for name in (*items, *listing["prefixes"]) if name > query.get("pageToken", ""))
        shown = names[: min(int(query.get("maxResults", 1000)), self.server.page_size)]
        page: dict[str, Any] = {
            "items": [items[name] for name in shown if name in items],
            "prefixes": [name for name in shown if name not in items],
        }
        return json.dumps(page | ({"nextPageToken": shown[-1]} if shown != names else {})).encode()

    def _answer(
        self, status: int, headers: list[tuple[str, str]], body: bytes, cut: int | None = None
    ) -> None:
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        if self.command != "HEAD":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:cut])
