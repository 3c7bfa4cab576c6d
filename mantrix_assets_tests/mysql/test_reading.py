import contextlib
import threading
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantrix_assets.connectors.source import BATCH_BYTES, VERSION, Notice, Position, Stream
from mantrix_assets.errors import MantrixError, TransientError

INCREMENTAL = {"sync": "incremental", "cursor": "at"}


def numbers(count):
    return (
        f"(with recursive d(n) as (select 0 union all select n + 1 from d where n < 999) "
        f"select a.n * 1000 + b.n + 1 n from d a, d b "
        f"where a.n * 1000 < {count} and a.n * 1000 + b.n < {count}) numbers"
    )


def batches(events):
    return [event for event in events if isinstance(event, pa.RecordBatch)]


def rows(events):
    return [tuple(row.values()) for batch in batches(events) for row in batch.to_pylist()]


@pytest.fixture
def reading(opened, source, tmp_path):
    """Starts a snapshot, and gives a function that opens a table's reader in it."""
    connector = opened(source.url)

    @contextlib.contextmanager
    def snapshot():
        with connector.snapshot(tmp_path) as view:
            yield lambda table="t", **options: view.reader(Stream(f"{source.name}.{table}", **options))

    return snapshot


@pytest.fixture
def stamped(within, source, target):
    for database in (source, target):
        database.run("create table t (id int primary key, v text, at datetime(6))")
    source.run("insert into t values (1, 'a', '2024-01-01 09:00:07.482917'), (2, 'b', '2024-01-01 08:00')")
    within.copy(stream=INCREMENTAL, deletes="delete")
    return within


def test_discovery_lists_tables_and_views_with_keys_and_cursors(opened, source, reading):
    source.run("""
        create table t (shop int, seq int, made datetime, touched timestamp on update now(), secret text,
            primary key (seq, shop));
        create table `a.b` (code int not null unique, alias int unique);
        create view v as select shop from t
    """)
    assert opened(source.url).discover() == [f"{source.name}.{name}" for name in ("a.b", "t", "v")]
    everything = opened(source.url.rpartition("/")[0]).discover()
    assert f"{source.name}.t" in everything and "mysql.user" not in everything
    with reading() as reader:
        layout = reader(exclude=frozenset({"secret", "seq"})).layout
        assert [column.name for column in layout.columns] == ["shop", "seq", "made", "touched"]
        assert (layout.key, layout.key_is_enforced, layout.cursors) == (("seq", "shop"), True, ("touched", "made"))
        assert (reader("a.b").layout.key, reader("v").layout.key) == (("code",), ())
        assert not reader("a.b", key=("alias",)).layout.key_is_enforced
        with pytest.raises(MantrixError, match=f"no table {source.name}.tt.*Did you mean"):
            reader("tt")


@pytest.mark.parametrize(
    ("change", "outcome", "repaired"),
    [
        ("do 0", (0, 0, 0), 0),
        ("insert into t values (3, 'tie', '2024-01-01 09:00:07.482917')", (1, 0, 0), 0),
        ("update t set v = 'same stamp' where id = 1", (0, 1, 0), 0),
        ("insert into t values (3, 'never edited', null)", (1, 0, 0), 1),
        ("update t set v = 'back-dated', at = '2020-01-01' where id = 2", (0, 1, 0), 1),
        ("update t set at = null where id = 2", (0, 1, 0), 1),
        ("delete from t where id = 2", (0, 0, 1), 1),
        ("update t set id = 5 where id = 2", (1, 0, 1), 2),
    ],
)
def test_the_cursor_or_the_audit_finds_each_change(stamped, source, target, change, outcome, repaired):
    source.run(change)
    result = stamped.project.run()
    assert (result.streams[0].mode, result.streams[0].repaired) == ("incremental", repaired)
    assert [(each.inserted, each.updated, each.deleted) for each in result.models] == [outcome]
    assert target.rows("select * from t") == source.rows("select * from t")


def test_a_late_commit_arrives(stamped, source, target):
    with source.connect(autocommit=False) as slow:
        slow.query("insert into t values (3, 'slow', '2024-01-01 10:00')")
        source.run("insert into t values (4, 'quick', '2024-01-01 10:01')")
        assert stamped.run() == (1, 0, 0)
        slow.commit()
    assert stamped.run() == (1, 0, 0)
    assert target.rows("select * from t") == source.rows("select * from t")


def test_the_position_passes_over_future_and_impossible_dates(reading, source):
    source.run("""
        set sql_mode = 'allow_invalid_dates';
        create table t (id int primary key, at datetime(6));
        insert into t values (1, '2024-01-01 00:00:00.482917'), (2, '2991-01-01'), (3, '2024-02-31'), (4, '2024-03-00')
    """)
    with reading() as reader:
        assert list(reader(incremental=True, cursor="at").read())[-1] == Position("2024-01-01 00:00:00.482917")


@pytest.mark.parametrize(
    ("type", "low", "high", "higher"),
    [
        ("bigint unsigned", 2**64 - 3, 2**64 - 2, 2**64 - 1),
        ("decimal(40,20)", "1.00000000000000000001", "1.00000000000000000002", "1.00000000000000000003"),
        ("float", 16777213, 16777214, 16777215),
        ("varchar(5) character set latin1", "'a'", "'B''é'", "'c'"),
        ("binary(2)", "x'0001'", "x'80FF'", "x'FF00'"),
        ("date", "'2020-01-01'", "'2020-01-02'", "'2020-01-03'"),
        ("time", "'-10:00'", "'99:00'", "'100:00'"),
    ],
)
def test_a_position_is_exact_and_inclusive(reading, source, type, low, high, higher):
    source.run(f"create table t (id int primary key, at {type}); insert into t values (1, {low}), (2, {high})")
    with reading() as reader:
        position = list(reader(incremental=True, cursor="at").read())[-1].value
    source.run(f"insert into t values (3, {higher})")
    with reading() as reader:
        assert [row[0] for row in rows(reader(incremental=True, cursor="at").read(position))] == [2, 3]


def test_the_audit_fetches_by_a_key_that_has_no_index(within, source, target):
    source.run("create table t (code varchar(9), at int); insert into t values ('a', 5), ('A', 5), ('b', 9)")
    target.run("create table t (code varchar(9) collate utf8mb4_0900_bin primary key, at int)")
    within.copy(stream={**INCREMENTAL, "key": "code"})
    source.run("update t set at = 1 where code = binary 'A'")
    [stream] = within.project.run().streams
    assert (stream.repaired, target.rows("select * from t")) == (1, [("A", 1), ("a", 5), ("b", 9)])


def test_a_filter_applies_to_reads_and_to_the_audit(stamped, source, target):
    stamped.copy(stream={**INCREMENTAL, "where": "v like 'a%' or v = '?' -- current"}, deletes="delete")
    assert target.rows("select id from t") == [(1,)]
    source.run("update t set v = if(id = 1, 'z', 'ab')")
    assert stamped.run() == (1, 0, 1)
    assert target.rows("select id from t") == [(2,)]


@pytest.mark.parametrize("where", ["nothing = 1", "id = ?", "true); delete from t; select (1"])
def test_a_faulty_filter_is_refused(reading, source, where):
    source.run("create table t (id int); insert into t values (1)")
    with reading() as reader:
        with pytest.raises(MantrixError, match=r"\.t, in its `where`"):
            reader(where=where)
        assert rows(reader().read()) == [(1,)]


def test_a_window_holds_its_start_and_not_its_end(reading, source):
    source.run("""
        create table t (id int primary key, at timestamp(6), day date as (date '2024-01-01' + interval id - 2 day));
        insert into t (id, at) values (1, '2023-12-31 23:59:59.999999'), (2, '2024-01-01'), (3, '2024-01-02')
    """)
    start = datetime(2024, 1, 1, tzinfo=UTC)
    with reading() as reader:
        for cursor in ("at", "day"):
            events = reader(incremental=True, cursor=cursor).read_between(start, start + timedelta(days=1))
            assert [row[0] for row in rows(events)] == [2]


def test_streams_and_their_audits_share_one_snapshot_across_threads(reading, source):
    for table in "abc":
        source.run(f"create table {table} (shop int, seq int, primary key (shop, seq))")
        source.run(f"insert into {table} select 1 + n % 50, n from {numbers(5000)}")
    seen = {}

    def read(reader, table):
        stream = reader(table, incremental=True, cursor="seq")
        versions = pa.Table.from_batches(batches(stream.read()))[VERSION].to_pylist()
        seen[table] = (len(set(versions)), stream.checksum() == (len(versions), sum(versions)))

    with reading() as reader:
        source.run("delete from a; update b set seq = -seq; insert into c values (0, 0)")
        threads = [threading.Thread(target=read, args=(reader, table)) for table in "abc"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert seen == dict.fromkeys("abc", (5000, True))


def test_a_table_emptied_after_the_snapshot_began_is_not_read_as_empty(reading, source):
    source.run("create table t (id int); insert into t values (1)")
    with reading() as reader:
        source.run("truncate t")
        with pytest.raises(TransientError):
            list(reader().read())


def test_a_table_without_snapshots_is_read_with_a_warning(reading, source):
    source.run("create table t (id int) engine = myisam; insert into t values (1)")
    with reading() as reader:
        events = list(reader().read())
    assert isinstance(events[0], Notice) and "MyISAM" in events[0].message and rows(events) == [(1,)]


@pytest.fixture
def wide(source):
    """A view of 200 MB, in rows of 100 KB."""
    source.run(f"create table n as select n from {numbers(2000)}")
    source.run("create view t as select n, repeat(lpad(n, 100, 'x'), 1000) v from n")


def test_wide_rows_come_in_batches_of_bounded_size(reading, wide):
    with reading() as reader:
        sizes = [(batch.num_rows, batch.nbytes) for batch in reader().read()]
        assert len(rows(reader(limit=3).read())) == 3
    assert sum(count for count, _ in sizes) == 2000
    assert max(size for _, size in sizes) < 1.2 * BATCH_BYTES


@pytest.mark.parametrize("how", ["kill", "kill query"])
def test_a_read_that_is_cut_short_raises(reading, source, wide, how):
    with reading() as reader:
        events = reader().read()
        next(events)
        [(id,)] = source.rows("select id from information_schema.processlist where command = 'Execute'")
        source.run(f"{how} {id}")
        with pytest.raises(TransientError):
            list(events)
    with reading() as reader:
        assert len(rows(reader("n").read())) == 2000


def test_a_stream_that_is_given_up_does_not_spoil_the_next(reading, wide):
    with reading() as reader:
        events = reader(where="n <= 400").read()
        next(events)
        events.close()
        assert len(rows(reader("n").read())) == 2000
        events = reader().read()
        next(events)
        events.close()
        with pytest.raises(TransientError):
            reader("n")


def test_rows_at_and_beyond_the_packet_size_arrive_whole(reading, source):
    # With 10 bytes of overhead, the second row fills one packet exactly and is followed by an empty one.
    sizes = [2**24 - 12, 2**24 - 11, 5, 2**25 + 7, 0]
    source.run(f"create table n (size int); insert into n values {', '.join(f'({size})' for size in sizes)}")
    source.run("create view t as select repeat('x', size) v, size from n")
    with reading() as reader:
        assert [(value.count("x"), size) for value, size in rows(reader().read())] == [(n, n) for n in sizes]


def test_every_day_of_a_gregorian_cycle_is_decoded(reading, source):
    source.run(f"create view t as select n, date '1799-12-31' + interval n day d from {numbers(146_097)}")
    with reading() as reader:
        days = sorted(rows(reader().read()))
    assert days == [(n, date(1799, 12, 31) + timedelta(n)) for n in range(1, 146_098)]


LONGEST_TIME = timedelta(hours=838, seconds=3599)
ROW = {
    "bigint": st.integers(-(2**63), 2**63 - 1),
    "text": st.text(max_size=5) | st.integers(245, 260).map(lambda size: "x" * size),
    "datetime(6)": st.datetimes() | st.dates().map(lambda day: datetime(day.year, day.month, day.day)),
    "tinyint unsigned": st.integers(0, 255),
    "blob": st.binary(),
    "double": st.floats(allow_nan=False, allow_infinity=False),
    "time(6)": st.timedeltas(-LONGEST_TIME, LONGEST_TIME),
    "decimal(30,10)": st.decimals(-(10**17), 10**17, places=10),
    "date": st.dates(),
}


@settings(max_examples=40)
@given(st.lists(st.tuples(*(st.none() | values for values in ROW.values())), max_size=12))
def test_rows_decode_as_the_driver_reads_them(reading, source, values):
    columns = ", ".join(f"c{number} {type}" for number, type in enumerate(ROW))
    source.run(f"create table if not exists t ({columns}); delete from t")
    if values:
        source.run(f"insert into t values {', '.join(['%s'] * len(values))}", values)
    with reading() as reader:
        read = rows(reader().read())
    spans = [None if row[6] is None else timedelta(microseconds=row[6]) for row in read]
    assert [(*row[:6], span, *row[7:]) for row, span in zip(read, spans, strict=True)] == source.rows("select * from t")
