"""What every HTTP source must do. A service's tests subclass `SourceContract` and add a `case` fixture."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pytest

from mantrix_assets.connectors.source import (
    VERSION,
    AuditedReader,
    Gone,
    Notice,
    Position,
    PositionExpiredError,
    Reshape,
    Stream,
)
from mantrix_assets.errors import MantrixError, TransientError
from mantrix_assets_tests.services.fake import DROP, TOKEN, TOKEN_VARIABLE, FakeService, Reply

MANY = 230


@dataclass
class Case:
    """One stream of a running fake, which starts without records."""

    service: FakeService
    stream: str
    key: str
    """The column that holds what `add` returns."""
    column: str
    """A text column."""
    add: Callable[[str], str]
    """Creates a record with this text, and returns its id."""
    edit: Callable[[str, str], None]
    delete: Callable[[str], None]
    is_listing: Callable
    """Whether a request asks for a page of the stream in a full read."""
    scope: str
    """Words that the error for a 403 must hold."""
    incremental: bool = True
    lists_deletions: bool = True
    """An incremental read reports deletions. Otherwise the next full read does."""
    sends_only_changes: bool = True


class Replica:
    """Applies reads as the source protocol describes them. A read that fails changes nothing."""

    def __init__(self, service, name, settings=None, **stream):
        self.service, self.settings = service, settings or {}
        self.stream = Stream(name, **{"incremental": True, **stream})
        self.rows, self.position, self.layout, self.versions = {}, None, None, {}

    def sync(self, full=False):
        before = len(self.service.requests)
        connector = self.service.connect(**self.settings)
        try:
            with connector.snapshot(Path()) as snapshot:
                known = self.layout.columns if self.layout else ()
                reader = snapshot.reader(replace(self.stream, known=known))
                layout = replace(reader.layout, title="")
                is_partial = not full and self.stream.incremental and layout.incremental
                since = self.position if is_partial and layout == self.layout else None
                try:
                    events = list(reader.read(since))
                except PositionExpiredError:
                    since, events = None, list(reader.read())
                if isinstance(reader, AuditedReader) and self.stream.incremental and layout.incremental:
                    events = self._audited(reader, events, self.versions if since else {})
        finally:
            connector.close()
        self.spent, self.was_full = len(self.service.requests) - before, since is None
        self._apply(layout, events)
        return self

    def values(self, column, by=None):
        return {row[by or self.layout.key[0]]: row[column] for row in self.rows.values()}

    def _audited(self, reader, events, versions):
        """The events without their versions, and those that the audit adds."""
        [key] = reader.layout.key

        def pairs(events):
            batches = [event for event in events if isinstance(event, pa.RecordBatch)]
            return {row[key]: row[VERSION] for batch in batches for row in batch.to_pylist()}

        versions = versions | pairs(events)
        if reader.checksum() != (len(versions), sum(versions.values())):
            listed = pairs(reader.versions())
            wanted = [id for id, version in listed.items() if versions.get(id) != version]
            fetched = list(reader.fetch(pa.table({key: pa.array(wanted, pa.string())})))
            events = [*events, *fetched, Gone(pa.table({key: list(versions.keys() - listed.keys())}))]
            versions = {id: version for id, version in versions.items() if id in listed} | pairs(fetched)
        self.versions = versions
        return [e.drop_columns(VERSION) if isinstance(e, pa.RecordBatch) else e for e in events]

    def _apply(self, layout, events):
        rows = {} if self.was_full and not layout.expires else self.rows
        self.read, self.notices, self.position = [], [], None
        for event in events:
            if isinstance(event, Reshape):
                layout = replace(layout, columns=event.columns)
            elif isinstance(event, Gone):
                names = event.rows.column_names
                matches = {tuple(row.values()) for row in event.rows.to_pylist()}
                rows = {k: row for k, row in rows.items() if tuple(row[n] for n in names) not in matches}
            elif isinstance(event, Position):
                self.position = event.value
            elif isinstance(event, Notice):
                self.notices.append(event.message)
            else:
                assert isinstance(event, pa.RecordBatch)
                assert event.schema.names == [column.name for column in layout.columns]
                self.read += event.to_pylist()
        keys = [tuple(row[name] for name in layout.key) for row in self.read]
        assert layout.repeats or len(set(keys)) == len(keys)
        keyed = {key[0] if len(key) == 1 else key: row for key, row in zip(keys, self.read, strict=True)}
        self.rows, self.layout = rows | keyed, layout


def failure(action):
    with pytest.raises(MantrixError) as caught:
        action()
    error = caught.value
    assert not isinstance(error, TransientError), "the client has retried already"
    assert error.__cause__ is None
    assert TOKEN not in str(error) + repr(error)
    return str(error)


def fill(case, count=MANY):
    texts = [f"row {number}" for number in range(count)]
    filled = {case.add(text): text for text in texts}
    case.service.clock.advance(days=1)
    return filled


def held(case, replica):
    return replica.values(case.column, by=case.key)


class SourceContract:
    @pytest.fixture
    def replica(self, case):
        return Replica(case.service, case.stream)

    def test_connection_test_tells_faults_apart(self, case, monkeypatch):
        fill(case, 1)
        assert TOKEN not in case.service.connect().test()
        monkeypatch.setenv(TOKEN_VARIABLE, "tok-wrong-9876543210")
        wrong = failure(lambda: case.service.connect().test())
        assert "token is wrong" in wrong
        assert "tok-wrong" not in wrong
        case.service.fail(DROP)
        assert "could not be reached" in failure(lambda: case.service.connect().test())

    def test_building_a_connector_needs_no_request(self, case):
        connector = case.service.connect()
        assert TOKEN not in connector.location
        assert not case.service.requests

    def test_discovery_gives_the_stream_its_fields_and_its_key(self, case):
        fill(case, 1)
        connector = case.service.connect()
        assert case.stream in connector.discover()
        layout = connector.reader(Stream(case.stream)).layout
        assert case.key in layout.key
        assert {column.name: column.type for column in layout.columns}[case.column] == "VARCHAR"
        assert layout.incremental == case.incremental
        assert layout.full_read_every is not None

    def test_an_unknown_stream_is_named(self, case):
        assert f"{case.stream}x" in failure(Replica(case.service, f"{case.stream}x").sync)

    def test_where_is_refused(self, case):
        assert "where" in failure(Replica(case.service, case.stream, where="a = 1").sync)

    def test_a_preview_stops_early(self, case, replica):
        fill(case)
        preview = Replica(case.service, case.stream, incremental=False, limit=3).sync()
        assert len(preview.read) == 3
        assert preview.spent < replica.sync().spent

    def test_a_full_read_returns_every_page_within_the_limit(self, case, replica):
        expected = fill(case)
        assert held(case, replica.sync()) == expected
        assert not case.service.throttled

    def test_an_empty_stream_reads_as_empty(self, replica):
        assert replica.sync().rows == {}

    def test_text_arrives_unchanged(self, case, replica):
        texts = ["naïve 🦐 שלום", "'; drop table x; --", 'a "b"\\n\n\tc', "007", "null"]
        expected = {case.add(text): text for text in texts}
        assert held(case, replica.sync()) == expected

    def test_an_excluded_column_is_left_out_and_the_key_is_not(self, case):
        expected = fill(case, 2)
        replica = Replica(case.service, case.stream, exclude=frozenset({case.column, case.key})).sync()
        assert {row[case.key] for row in replica.read} == set(expected)
        assert case.column not in replica.read[0]

    def test_edits_and_new_records_arrive(self, case, replica):
        expected = fill(case)
        replica.sync()
        first = next(iter(expected))
        case.edit(first, "edited")
        expected |= {first: "edited", case.add("new"): "new"}
        case.service.clock.advance(hours=3)
        assert held(case, replica.sync()) == expected
        assert replica.was_full != case.incremental
        if case.incremental and case.sends_only_changes:
            assert len(replica.read) < 10

    def test_an_edit_during_a_read_arrives_by_the_next(self, case, replica):
        expected = fill(case)

        def edit_all(_):
            for record in expected:
                case.edit(record, "edited")
            case.service.clock.advance(seconds=20)

        case.service.fail(edit_all, case.is_listing, after=1, times=1)
        replica.sync()
        case.service.clock.advance(hours=3)
        assert held(case, replica.sync()) == dict.fromkeys(expected, "edited")

    def test_another_token_starts_with_a_full_read(self, case, replica, monkeypatch):
        fill(case, 1)
        replica.sync()
        case.service.token = "tok-other-5555555555"
        monkeypatch.setenv(TOKEN_VARIABLE, case.service.token)
        assert replica.sync().was_full

    def test_deleted_records_leave(self, case, replica):
        expected = fill(case, 5)
        replica.sync()
        case.delete(expected.popitem()[0])
        case.service.clock.advance(hours=3)
        assert held(case, replica.sync(full=not case.lists_deletions)) == expected

    @pytest.mark.parametrize("status", [400, 404, 500])
    def test_a_listing_that_fails_midway_raises(self, case, replica, status):
        fill(case)
        case.service.fail(case.service.error(status), case.is_listing, after=1)
        assert case.stream in failure(replica.sync)

    @pytest.mark.parametrize("body", [{}, b"<html>Sign in</html>", b'{"data": [{"id'])
    def test_a_page_without_rows_is_not_the_end(self, case, replica, body):
        fill(case)
        case.service.fail(Reply(200, body), case.is_listing, after=1)
        assert case.stream in failure(replica.sync)

    def test_passing_faults_are_outlasted(self, case, replica):
        expected = fill(case)
        for reply in (DROP, Reply(502, b"<html>Bad gateway</html>"), case.service.error(429)):
            case.service.fail(reply, case.is_listing, after=1, times=1)
        assert held(case, replica.sync()) == expected
        assert not any(fault.times for fault in case.service.faults)

    def test_a_missing_scope_is_named_with_the_stream(self, case, replica):
        fill(case, 1)
        case.service.fail(case.service.error(403), case.is_listing)
        message = failure(replica.sync)
        assert case.stream in message
        assert case.scope in message

    def test_the_token_is_in_no_error(self, case, replica):
        fill(case, 1)
        case.service.fail(case.service.error(400, f"Bad header: Bearer {TOKEN}"), case.is_listing)
        assert "400" in failure(replica.sync)

    def test_a_redirect_to_another_origin_is_not_followed(self, case, replica):
        fill(case, 1)
        with FakeService(case.service.clock) as other:
            case.service.fail(Reply(307, headers={"Location": f"{other.url}/"}), case.is_listing)
            assert "base_url" in failure(replica.sync)
        assert not other.requests
