import json
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from email.utils import format_datetime

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from mantrix_assets.connectors.http import HttpSettings, columns
from mantrix_assets.connectors.http import client as client_module
from mantrix_assets.connectors.http.client import ATTEMPTS, Client, segment
from mantrix_assets.connectors.http.columns import Attribute, Batch
from mantrix_assets.connectors.http.pacing import Rate
from mantrix_assets_tests.services.contract import failure
from mantrix_assets_tests.services.fake import DROP, TOKEN, TOKEN_VARIABLE, FakeService, Reply, route


class Echo(FakeService):
    TYPE = "echo"

    def admit(self, request):
        if self.over_limit(5, 1):
            raise self.error(429)

    @route("GET", "/echo/(.*)")
    def echo(self, request, text):
        return {"text": text}


class EchoClient(Client):
    TITLE = "Echo"
    RATE = Rate(5, 1)


@pytest.fixture
def service(clock):
    with Echo(clock) as running:
        yield running


def client_of(service, **settings):
    return EchoClient(HttpSettings.model_validate(service.settings(**settings)))


def converted(kind, value):
    batch = Batch([Attribute("id", columns.TEXT), Attribute("cell", kind)], ["id"])
    batch.add({"id": "r1", "cell": value})
    return batch.take()["cell"][0].as_py()


def test_concurrent_requests_keep_their_order_and_the_limit(service, clock):
    client = client_of(service)
    texts = [str(number) for number in range(50)]
    assert [reply["text"] for reply in client.each(lambda text: client.call(f"/echo/{text}"), texts)] == texts
    assert not service.throttled
    assert 9 <= clock.monotonic() < 25


def test_clients_with_one_token_share_the_limit(service):
    for _ in range(12):
        client_of(service).call("/echo/a")
    assert not service.throttled


def test_max_connections_bounds_requests_in_flight(service, monkeypatch):
    client, send = client_of(service, max_connections=2), requests.Session.send
    together, active, peaks = threading.Barrier(2, timeout=10), [], []

    def counted(*args, **options):
        active.append(None)
        together.wait()
        reply = send(*args, **options)
        peaks.append(len(active))
        active.pop()
        return reply

    monkeypatch.setattr(requests.Session, "send", counted)
    threads = [threading.Thread(target=client.call, args=("/echo/a",)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(peaks) == 4
    assert max(peaks) == 2


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed(service, clock, as_date):
    header = format_datetime(clock.now() + timedelta(seconds=120), usegmt=True) if as_date else "120"
    service.fail(Reply(429, headers={"Retry-After": header}), times=1)
    client_of(service).call("/echo/a")
    assert [request.at for request in service.requests] == [0, 120]


def test_a_429_pauses_the_other_threads(service, clock, monkeypatch):
    client, sleep = client_of(service), clock.sleep_until

    def another_request_meanwhile(moment):
        if moment >= 60:
            monkeypatch.setattr(clock, "sleep_until", sleep)
            client.call("/echo/other")
        sleep(moment)

    monkeypatch.setattr(clock, "sleep_until", another_request_meanwhile)
    service.fail(Reply(429, headers={"Retry-After": "60"}), times=1)
    client.call("/echo/a")
    assert (service.requests[1].path, service.requests[1].at) == ("/echo/other", 60)


def test_a_very_long_retry_after_stops_the_run(service, clock):
    service.fail(Reply(429, headers={"Retry-After": "7200"}))
    assert "120 minutes" in failure(lambda: client_of(service).call("/echo/a"))
    assert clock.monotonic() == 0


@pytest.mark.parametrize(("status", "attempts"), [(503, ATTEMPTS), (429, ATTEMPTS), (400, 1), (401, 1), (404, 1)])
def test_only_passing_faults_are_retried_and_not_forever(service, status, attempts):
    service.fail(service.error(status))
    assert str(status) in failure(lambda: client_of(service).call("/echo/a"))
    assert len(service.requests) == attempts


def test_an_address_that_never_answered_fails_within_seconds(service, clock):
    client = client_of(service)
    service.fail(DROP, times=3)
    assert "could not be reached" in failure(lambda: client.call("/echo/a"))
    assert clock.monotonic() < 6
    client.call("/echo/a")
    service.fail(DROP, times=ATTEMPTS - 1)
    assert client.call("/echo/a") == {"text": "a"}


def test_a_silent_server_times_out(service, monkeypatch):
    monkeypatch.setattr(client_module, "TIMEOUT", (5, 0.01))
    released = threading.Event()
    service.fail(lambda _: released.wait(10) and None)
    try:
        assert "did not answer in time" in failure(lambda: client_of(service).call("/echo/a"))
    finally:
        released.set()


def test_a_url_on_another_origin_is_not_opened(service, clock):
    with Echo(clock) as other:
        assert "outside" in failure(lambda: client_of(service).get(f"{other.url}/echo/a"))
    assert not other.requests


def test_netrc_does_not_replace_the_token(service, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login someone password else")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert client_of(service).call("/echo/a") == {"text": "a"}


def test_a_token_with_a_line_break_is_not_quoted(service, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, f"{TOKEN}\nmore")
    assert "line break" in failure(lambda: client_of(service).call("/echo/a"))


@pytest.mark.parametrize("url", ["api.example.com", "ftp://a.test", "https://me:pw@a.test", "https://a.test?k=1"])
def test_a_bad_base_url_is_refused(url):
    with pytest.raises(ValidationError, match="base_url"):
        HttpSettings.model_validate({"type": "echo", "token": {"env": "T"}, "base_url": url})


def test_an_id_stays_one_part_of_the_path(service):
    assert client_of(service).call(f"/echo/{segment('../a b?c#d%2F')}") == {"text": "../a b?c#d%2F"}
    assert "cannot be an id" in failure(lambda: segment(".."))


def test_a_cursor_that_repeats_ends_in_an_error(service):
    assert "same page twice" in failure(lambda: list(client_of(service).pages(lambda _: {}, lambda _: "next")))


def test_times_follow_the_clock_of_the_service(service, clock):
    behind = clock.now() - timedelta(hours=2)
    service.fail(Reply(200, {}, {"Date": format_datetime(behind, usegmt=True)}))
    client = client_of(service)
    client.call("/echo/a")
    assert client.service_time(clock.now()) == behind


def test_numbers_lose_no_digit(service):
    service.fail(Reply(200, b'{"b": 0.1234567890123456789012345, "a": 123456789012345678901234567890}'))
    body = client_of(service).call("/echo/a")
    assert converted(columns.DECIMAL, body["b"]) == "0.1234567890123456789012345"
    assert converted(columns.JSON, body) == '{"a":123456789012345678901234567890,"b":0.1234567890123456789012345}'


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.text() | st.decimals(allow_nan=False, allow_infinity=False),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_json_survives(value):
    assert json.loads(converted(columns.JSON, [value]), parse_float=Decimal) == [value]


@pytest.mark.parametrize(
    ("kind", "value", "stored"),
    [
        (columns.INTEGER, "9223372036854775807", 2**63 - 1),
        (columns.INTEGER, Decimal("3.0"), 3),
        (columns.DECIMAL, "1.0E-7", "0.00000010"),
        (columns.TIMESTAMP, "2026-03-01T08:00:00.12+02:00", datetime(2026, 3, 1, 6, 0, 0, 120000, UTC)),
        (columns.UNIX_MILLISECONDS, "-1", datetime(1969, 12, 31, 23, 59, 59, 999000, UTC)),
        (columns.JSON, "text", '"text"'),
        (columns.JSON, None, None),
    ],
)
def test_values_are_stored_exactly(kind, value, stored):
    assert converted(kind, value) == stored


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (columns.INTEGER, Decimal("1.5")),
        (columns.INTEGER, 2**63),
        (columns.INTEGER, True),
        (columns.DECIMAL, "31;42"),
        (columns.DECIMAL, "NaN"),
        (columns.DECIMAL, "1_000"),
        (columns.DOUBLE, Decimal("1e350")),
        (columns.BOOLEAN, "false"),
        (columns.TEXT, {"id": "x"}),
        (columns.TEXT, "half \ud83d"),
        (columns.DATE, "2026-03-01T23:00:00Z"),
        (columns.TIMESTAMP, "2026-03-01T08:00:00"),
        (columns.TIME, "08:00:00+02:00"),
        (columns.UNIX_SECONDS, 10**15),
    ],
    ids=lambda value: getattr(value, "type", None) or ascii(value),
)
def test_a_value_that_does_not_fit_stops_the_read(kind, value):
    message = failure(lambda: converted(kind, value))
    assert "'cell' of the record with id r1" in message
    assert str(value) not in message


def test_wide_rows_fill_a_batch_sooner():
    batch = Batch([Attribute("cell", columns.TEXT)])
    while not batch.is_full:
        batch.add({"cell": "x" * 2**20})
    assert batch.take().num_rows == 16
    assert not batch.is_full
