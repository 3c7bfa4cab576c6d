"""The base of the fake services: a real HTTP server on a loopback port, on a clock that never waits."""

import json
import re
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from traceback import format_exc
from urllib.parse import parse_qs, unquote, urlsplit

import msgspec

from mantrix_assets.connectors.connector import connect
from mantrix_assets.connectors.http.pacing import Clock
from mantrix_assets.project.connections import Connection, connection_type

TOKEN = "tok-5ecret-0123456789"
TOKEN_VARIABLE = "MANTRIX_FAKE_TOKEN"
_encode = msgspec.json.Encoder(decimal_format="number").encode


class FakeClock(Clock):
    """Sleeping moves it forward. The client and the fake share one."""

    START = datetime(2026, 6, 1, 12, tzinfo=UTC)

    def __init__(self):
        self._seconds = 0.0
        self._lock = threading.Lock()

    def now(self):
        return self.START + timedelta(seconds=self._seconds)

    def monotonic(self):
        return self._seconds

    def sleep_until(self, moment):
        with self._lock:
            self._seconds = max(self._seconds, moment)

    def advance(self, **duration):
        self.sleep_until(self._seconds + timedelta(**duration).total_seconds())


@dataclass
class Request:
    method: str
    target: str
    """The path and query as they were sent."""
    path: str
    lists: dict
    """Every value of each query parameter."""
    headers: object
    json: object
    at: float
    status: int = 0
    answer: bytes = b""

    @property
    def query(self):
        return {name: values[-1] for name, values in self.lists.items()}


@dataclass
class Reply(Exception):
    """Returned or raised by a route. Bytes are sent as they are, anything else as JSON."""

    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)


DROP = Reply(0)
"""Closes the connection without an answer."""


@dataclass
class Fault:
    reply: Reply | Callable
    when: Callable
    after: int
    times: float


def route(method, pattern):
    """Marks a method of a fake. It is called with the request and the pattern's groups."""

    def mark(function):
        function.routes = [*getattr(function, "routes", []), (method, re.compile(pattern))]
        return function

    return mark


class FakeService:
    """A subclass sets TYPE, adds routes, and overrides `error` and `admit`. Requests take turns."""

    TYPE = ""
    PREFIX = ""
    """The path that `base_url` ends with."""

    def __init__(self, clock):
        self.clock = clock
        self.token = TOKEN
        self.requests = []
        self.faults = []
        self.crashes = []
        self._windows = defaultdict(deque)
        self._lock = threading.RLock()
        members = {name: member for cls in type(self).__mro__[::-1] for name, member in vars(cls).items()}
        self._routes = [(*r, m) for m in members.values() for r in getattr(m, "routes", [])]

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}{self.PREFIX}"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        assert not self.crashes, self.crashes[0]

    def settings(self, **extra):
        """Its entry in connections.yaml."""
        return {"type": self.TYPE, "token": {"env": TOKEN_VARIABLE}, "base_url": self.url, **extra}

    def connect(self, **extra):
        settings = connection_type(self.TYPE).settings.model_validate(self.settings(**extra))
        return connect(Connection(self.TYPE, settings, Path()))

    def error(self, status, message="Refused"):
        """A `Reply` with the service's own form of error."""
        return Reply(status, {"error": {"message": message}})

    def admit(self, request):
        """Raises a `Reply` for a request over the limit, or without a header that the service requires."""

    def over_limit(self, requests, seconds, bucket=""):
        """Counts a request in a sliding window."""
        window, now = self._windows[bucket], self.clock.monotonic()
        while window and window[0] + seconds <= now:
            window.popleft()
        window.append(now)
        return len(window) > requests

    def fail(self, reply, when=lambda request: True, after=0, times=float("inf")):
        """Lets `after` matching requests pass, then answers `times` of them with `reply`.

        `reply` may be a function of the request. If that returns None the request is served as usual, so it
        can change the data in the middle of a listing.
        """
        self.faults.append(Fault(reply, when, after, times))

    @property
    def throttled(self):
        return sum(request.status == 429 for request in self.requests)

    def answer(self, request):
        with self._lock:
            request.at = self.clock.monotonic()
            self.requests.append(request)
            try:
                found = self._injected(request) or self._routed(request)
            except Reply as raised:
                found = raised
            except Exception:
                self.crashes.append(format_exc())
                found = Reply(400)
            reply = found if isinstance(found, Reply) else Reply(200, found)
            request.status = reply.status
            request.answer = reply.body if isinstance(reply.body, bytes) else _encode(reply.body)
            return reply, request.answer

    def _injected(self, request):
        for fault in self.faults:
            if fault.times and fault.when(request):
                if fault.after:
                    fault.after -= 1
                    continue
                fault.times -= 1
                if reply := fault.reply(request) if callable(fault.reply) else fault.reply:
                    return reply
        return None

    def _routed(self, request):
        sent = request.headers.get("Authorization", "")
        if sent != f"Bearer {self.token}":
            # Echoed, as some services and proxies do, so that tests see whether it is scrubbed.
            return self.error(401, f"Invalid credentials: {sent}")
        self.admit(request)
        for method, pattern, function in self._routes:
            if method == request.method and (found := pattern.fullmatch(request.path)):
                return function(self, request, *(part and unquote(part) for part in found.groups()))
        return self.error(404, "No such route")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        service, url = self.server.service, urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply, body = service.answer(
            Request(
                self.command,
                self.path,
                url.path.removeprefix(service.PREFIX),
                parse_qs(url.query, keep_blank_values=True),
                self.headers,
                json.loads(sent, parse_float=Decimal) if sent else None,
                0.0,
            )
        )
        if reply is DROP:
            self.close_connection = True
            return
        self.send_response_only(reply.status)
        headers = {
            "Date": format_datetime(service.clock.now(), usegmt=True),
            "Content-Type": "text/html" if isinstance(reply.body, bytes) else "application/json",
            "Content-Length": len(body),
            **reply.headers,
        }
        for name, value in headers.items():
            self.send_header(name, str(value))
        # The client may have timed out and gone.
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = serve


def iso(moment):
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
