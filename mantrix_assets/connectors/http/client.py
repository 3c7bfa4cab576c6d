"""A `requests` session that paces, retries, and talks to one origin only."""

import hashlib
import itertools
import json
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta
from decimal import Decimal
from email.utils import parsedate_to_datetime
from typing import Any, ClassVar, TypeVar
from urllib.parse import quote, urlsplit

import requests
import tenacity
from requests.adapters import HTTPAdapter
from urllib3.util import parse_url

from mantrix_assets.connectors.http import HttpSettings, pacing
from mantrix_assets.connectors.http.pacing import Pacer, Rate, shared_pacer
from mantrix_assets.errors import MantrixError, scrub

T = TypeVar("T")
R = TypeVar("R")

ATTEMPTS = 8
FIRST_ATTEMPTS = 3
"""Until the service has answered once, a wrong address is likelier than an outage."""
LONGEST_WAIT = 900
TIMEOUT = (10.0, 90.0)
"""Seconds to connect, and seconds of silence in a reply."""

_backoff = tenacity.wait_exponential_jitter(max=30)


class HttpError(MantrixError):
    """A request failed. `status` is 0 where no usable reply came, and `body` is empty unless it was JSON."""

    timed_out = False

    def __init__(self, message: str, response: requests.Response | None = None, body: Any = None) -> None:
        super().__init__(message)
        self.status = 0 if response is None else response.status_code
        self.headers: Mapping[str, str] = {} if response is None else response.headers
        self.body: dict[str, Any] = body if isinstance(body, dict) else {}

    @property
    def problem(self) -> dict[str, Any]:
        """The body's `error` object; empty if it has none."""
        found = self.body.get("error")
        return found if isinstance(found, dict) else {}


class Client(requests.Session):
    """A service declares its differences in a subclass. Any reply but a 2xx raises `HttpError`."""

    TITLE: ClassVar[str]
    RATE: ClassVar[Rate | None] = None
    HEADERS: ClassVar[Mapping[str, str]] = {}
    CONCURRENCY: ClassVar[int] = 16
    PENALTY: ClassVar[float] = 0
    """The seconds to wait after a 429 that has no Retry-After, if the service fixes them."""

    def __init__(self, settings: HttpSettings, rate: Rate | None = None) -> None:
        super().__init__()
        self.base_url = settings.base_url
        self.clock = pacing.clock
        self.workers = min(settings.max_connections, self.CONCURRENCY)
        self.headers.update({"Accept": "application/json", "User-Agent": "mantrix", **self.HEADERS})
        self.auth = self._sign
        self.mount(f"{urlsplit(self.base_url).scheme}://", HTTPAdapter(pool_maxsize=self.workers))
        self._token = settings.token
        self._in_flight = threading.Semaphore(self.workers)
        rate = rate or self.RATE
        self._pacers = [shared_pacer((self.base_url, self._token), rate, self.clock)] if rate else []
        self._lock = threading.Lock()
        self._paused_until = self.clock.monotonic()
        self._skew = timedelta()
        self._reached = False

    @property
    def token_digest(self) -> str:
        return hashlib.sha256(self._token.reveal().encode()).hexdigest()[:8]

    def pacers(self, url: str) -> list[Pacer]:
        """The limits that a request counts against, narrowest first."""
        return self._pacers

    def is_transient(self, error: HttpError) -> bool:
        return error.status in (0, 408, 429) or error.status >= 500

    def detail(self, body: dict[str, Any]) -> str:
        """The service's own words in the body of an error."""
        error = body.get("error") or body.get("errors") or body
        error = error[0] if isinstance(error, list) else error
        return str(error.get("message") or error.get("type") or "") if isinstance(error, dict) else str(error)

    def call(self, path: str, params: Mapping[str, Any] | None = None, *, body: Any = None) -> Any:
        """The JSON at a path under `base_url`: a GET, or a POST of `body`. Fractions are Decimal."""
        method = "GET" if body is None else "POST"
        return self._retried(lambda: self._json(self._once(method, f"{self.base_url}{path}", params=params, json=body)))

    def request(self, method: str, url: str, **options: Any) -> requests.Response:  # type: ignore[override]
        return self._retried(lambda: self._once(method, url, **options))

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """`map` on several threads. It keeps the order, and runs only a little ahead of its consumer."""
        pool = ThreadPoolExecutor(self.workers)
        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) >= 2 * self.workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def service_time(self, local: datetime) -> datetime:
        """What the service's clock showed at a moment on ours, going by its latest reply. Errs early."""
        return local + self._skew

    def listed(self, body: Any, name: str) -> list[Any]:
        """The rows of a page. A reply without them must not pass for an empty page."""
        rows = body.get(name) if isinstance(body, dict) else None
        if not isinstance(rows, list):
            raise MantrixError(f"{self.TITLE} sent a page without its `{name}` list. Check base_url.")
        return rows

    def pages(self, fetch: Callable[[Any], T], following: Callable[[T], Any]) -> Iterator[T]:
        """Calls `fetch` with None, then with each cursor that `following` finds in a page, until None."""
        cursor, recent = None, deque[Any](maxlen=100)
        while True:
            page = fetch(cursor)
            cursor = following(page)
            yield page
            if cursor is None:
                return
            if cursor in recent:
                raise MantrixError(f"{self.TITLE} sent the same page twice, so the listing cannot finish.")
            recent.append(cursor)

    def allows(self, path: str, params: Mapping[str, Any]) -> bool:
        """Whether the token may read a path. Any other fault raises."""
        try:
            self.call(path, params)
        except HttpError as error:
            if error.status != 403:
                raise
            return False
        return True

    @contextmanager
    def naming(self, where: str, scope: str = "") -> Iterator[None]:
        """Puts the stream in front of errors, and adds the scope that a refused request needs."""
        try:
            yield
        except MantrixError as error:
            message = str(error) if str(error).startswith(f"{where}: ") else f"{where}: {error}"
            if isinstance(error, HttpError) and error.status == 403 and scope:
                raise MantrixError(f"{message} The token needs {scope}.") from None
            error.args = (message,)
            raise

    def get_redirect_target(self, resp: requests.Response) -> None:
        """No redirect is followed: it could lead elsewhere, or turn a filtered POST into a bare GET."""

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if _origin(request.url or "") != _origin(self.base_url):
            raise MantrixError(f"{self.TITLE} pointed to an address outside {self.base_url}. It was not opened.")
        token = self._token.reveal()
        if not (token.isascii() and token.isprintable()):
            raise MantrixError(f"The {self.TITLE} token has a line break or an odd character. Copy it again.")
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    def _retried(self, attempt: Callable[[], T]) -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda e: isinstance(e, HttpError) and self.is_transient(e)),
            stop=lambda state: state.attempt_number >= (ATTEMPTS if self._reached else FIRST_ATTEMPTS),
            wait=self._wait,
            sleep=lambda seconds: self.clock.sleep_until(self.clock.monotonic() + seconds),
        )
        try:
            return retrying(attempt)
        except tenacity.RetryError as spent:
            error = spent.last_attempt.exception()
            assert isinstance(error, HttpError)
            error.args = (f"{error} Gave up after {spent.last_attempt.attempt_number} attempts.",)
            raise error from None

    def _wait(self, state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        assert isinstance(error, HttpError)
        asked = self._retry_after(error.headers.get("Retry-After", ""))
        if asked > LONGEST_WAIT:
            raise MantrixError(f"{error} It asks for a wait of {asked / 60:.0f} minutes. Run again then.")
        seconds = asked or (error.status == 429 and self.PENALTY) or _backoff(state)
        if error.status == 429:
            # The limit is the token's, so every thread waits.
            with self._lock:
                self._paused_until = max(self._paused_until, self.clock.monotonic() + seconds)
        return seconds

    def _retry_after(self, header: str) -> float:
        with suppress(ValueError):
            return max(0.0, float(header))
        with suppress(ValueError, TypeError):
            wait = parsedate_to_datetime(header) - self.service_time(self.clock.now())
            return max(0.0, wait.total_seconds())
        return 0.0

    def _once(self, method: str, url: str, **options: Any) -> requests.Response:
        with ExitStack() as held:
            for pacer in self.pacers(url):
                held.enter_context(pacer.turn())
            held.enter_context(self._in_flight)
            while (until := self._paused_until) > self.clock.monotonic():
                self.clock.sleep_until(until)
            response = self._send(method, url, {**options, "timeout": options.get("timeout") or TIMEOUT})
        self._reached = True
        with suppress(KeyError, ValueError, TypeError):
            self._skew = parsedate_to_datetime(response.headers["Date"]) - self.clock.now()
        if response.status_code >= 300:
            raise self._refusal(response)
        return response

    def _send(self, method: str, url: str, options: dict[str, Any]) -> requests.Response:
        try:
            return super().request(method, url, **options)
        except requests.ReadTimeout:
            slow = HttpError(f"{self.TITLE} at {self.base_url} did not answer in time.")
            slow.timed_out = True
            raise slow from None
        except requests.RequestException as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise MantrixError(
                    f"The certificate of {self.base_url} is not trusted. Check base_url, or name the "
                    "authority's certificate in REQUESTS_CA_BUNDLE."
                ) from None
            raise HttpError(
                f"{self.TITLE} at {self.base_url} could not be reached ({type(error).__name__}). "
                "Check base_url and the network."
            ) from None

    def _json(self, response: requests.Response) -> Any:
        with suppress(ValueError):
            return json.loads(response.content, parse_float=Decimal)
        raise HttpError(f"{self.TITLE} did not answer {_asked(response)} with JSON. Check base_url.")

    def _refusal(self, response: requests.Response) -> HttpError:
        body, status = None, response.status_code
        with suppress(HttpError):
            body = self._json(response)
        detail = scrub(self.detail(body))[:400].rstrip(". ") if isinstance(body, dict) else ""
        message = f"{self.TITLE} answered {status} to {_asked(response)}{f': {detail}' if detail else ''}."
        if status < 400:
            message += " Redirects are not followed. Set base_url to the service's own address."
        elif status == 401:
            message += " The token is wrong, expired or revoked. Replace it."
        return HttpError(message, response, body)


def segment(name: str) -> str:
    """A name or id as one part of a path, whatever it holds."""
    if name in ("", ".", ".."):
        raise MantrixError(f"{name!r} cannot be an id.")
    return quote(name, safe="")


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, size)), [])


def _origin(url: str) -> tuple[str | None, str | None, int]:
    parts = parse_url(url)
    return parts.scheme, parts.host, parts.port or (443 if parts.scheme == "https" else 80)


def _asked(response: requests.Response) -> str:
    return f"{response.request.method} {urlsplit(response.url).path}"
