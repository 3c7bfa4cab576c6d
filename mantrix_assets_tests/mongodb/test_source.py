"""MongoDB to PostgreSQL."""

import math
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from bson import Binary, Decimal128, Int64, ObjectId, Timestamp

from mantrix_assets.connectors.mongodb import reader
from mantrix_assets.connectors.source import BATCH_BYTES, VERSION, Reshape, Stream
from mantrix_assets.errors import MantrixError
from mantrix_assets_tests.mongodb.support import counts, failing, load, warnings

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
BY_TIME = {"sync": "incremental", "cursor": "at"}


def rows_of(events):
    batches = []
    for event in events:
        batches = [] if isinstance(event, Reshape) else batches + [event] * isinstance(event, pa.RecordBatch)
    return [row for batch in batches for row in batch.to_pylist()]


@pytest.fixture
def notes(from_mongo, source, warehouse):
    """Three documents, loaded incrementally. Gives a function that runs again and checks the table."""
    source["items"].insert_many({"_id": n, "note": "first", "at": NOON + timedelta(hours=n)} for n in range(3))
    warehouse.run("create table items (_id int primary key, note text)")
    load(from_mongo, source, "public.items", BY_TIME, "select _id, note from {items}", deletes="delete")

    def run():
        result = from_mongo.run()
        expected = [(each["_id"], each["note"]) for each in source.documents("items")]
        assert warehouse.rows("table items order by 1") == expected
        return result

    run()
    return run


def test_bson_types_are_usable_in_sql(from_mongo, source, warehouse):
    owner, token = ObjectId(), uuid.uuid4()
    document = {"owner": owner, "at": NOON, "blob": b"\0\xff", "token": Binary.from_uuid(token)}
    source["items"].insert_many(
        [
            {**document, "price": Decimal128("0.10"), "lines": [{"ref": owner, "n": Int64(2)}]},
            {**document, "price": Decimal128("19.990000000000000001"), "lines": [{"ref": owner, "n": 3}]},
        ]
    )
    warehouse.run("create table items (owner text primary key, total numeric, due date, size int, token uuid, n int)")
    sql = """select owner, sum(price) as total, max("at" + interval 1 day)::date as due,
        max(octet_length(blob)) as size, max(token) as token, sum((lines->0->>'n')::int) as n
        from {items} where (lines->>'$[0].ref."$oid"') = owner group by 1"""
    load(from_mongo, source, "public.items", sql=sql, deletes="delete")
    from_mongo.run()
    total, due = Decimal("20.090000000000000001"), NOON.date() + timedelta(days=1)
    assert warehouse.rows("table items") == [(str(owner), total, due, 2, token, 5)]


def test_special_numbers_and_every_decimal_digit_arrive(from_mongo, source, warehouse):
    decimals = ["NaN", "Infinity", "-1234567890.123456789012345678901234", "1E-60", None]
    doubles = [math.nan, math.inf, -math.inf, 0.1, None]
    source["items"].insert_many(
        {"_id": n, "d": text and Decimal128(text), "f": doubles[n]} for n, text in enumerate(decimals)
    )
    warehouse.run("create table items (_id int primary key, d numeric, f float8)")
    load(from_mongo, source, "public.items")
    from_mongo.run()
    assert warehouse.rows("select d::text, f::text from items order by _id") == [
        ("NaN", "NaN"),
        ("Infinity", "Infinity"),
        (decimals[2], "-Infinity"),
        ("0." + "0" * 59 + "1", "0.1"),
        (None, None),
    ]


def test_mixed_and_nested_values_arrive_exactly_as_json(from_mongo, source, warehouse):
    ref = ObjectId()
    values = [
        6,
        "six",
        6.75,
        True,
        5_000_000_000,
        {"lines": [{"ref": ref, "cost": Decimal128("19.990000000000000001")}]},
    ]
    source["items"].insert_many({"_id": n, "qty": value} for n, value in enumerate(values))
    warehouse.run("create table items (_id int primary key, qty jsonb)")
    load(from_mongo, source, "public.items")
    from_mongo.run()
    nested = {"lines": [{"ref": {"$oid": str(ref)}, "cost": {"$numberDecimal": "19.990000000000000001"}}]}
    found = [value for (value,) in warehouse.rows("select qty from items order by _id")]
    assert [(type(each), each) for each in found] == [(type(each), each) for each in [*values[:5], nested]]


def test_a_stray_type_stops_the_run_until_it_is_corrected(from_mongo, source, warehouse):
    source["items"].insert_one({"_id": 1, "qty": 6, "at": NOON})
    warehouse.run("create table items (_id int primary key, qty int)")
    load(from_mongo, source, "public.items", BY_TIME, "select _id, qty from {items}")
    from_mongo.run()
    source["items"].insert_one({"_id": 2, "qty": "six", "at": NOON})
    result = from_mongo.attempt()
    assert "qty" in result.errors[0] and "qty changed from int to string|int" in warnings(result)
    assert warehouse.rows("table items") == [(1, 6)]
    source["items"].update_one({"_id": 2}, {"$set": {"qty": 7}})
    from_mongo.run()
    assert warehouse.rows("table items order by 1") == [(1, 6), (2, 7)]


def test_rare_and_always_null_fields_are_columns(from_mongo, source, warehouse):
    source["items"].insert_many(
        {"_id": n, "note": None} | ({"coupon": f"c{n}"} if n >= 49_960 else {}) for n in range(50_000)
    )
    warehouse.run("create table items (_id int primary key, note text, coupon text)")
    load(from_mongo, source, "public.items", sql="select _id, note, coupon from {items}")
    from_mongo.run()
    assert warehouse.rows("select count(*), count(note), count(coupon) from items") == [(50_000, 0, 40)]


def test_a_field_that_the_first_guess_missed_restarts_the_read(from_mongo, source, warehouse, monkeypatch):
    monkeypatch.setattr(reader, "_MANY_DOCUMENTS", 1)
    source["items"].insert_many(
        {"_id": n, "n": n} | ({"rare": "x", "n": 0.5} if n == 17_000 else {}) for n in range(20_000)
    )
    warehouse.run("create table items (_id int primary key, n float8, rare text)")
    load(from_mongo, source, "public.items")
    result = from_mongo.run()
    assert result.streams[0].columns == {"_id": "INTEGER", "n": "DOUBLE", "rare": "VARCHAR"}
    assert warehouse.rows("select count(*) from items") == [(20_000,)]
    assert warehouse.rows("select * from items where n <> _id") == [(17_000, 0.5, "x")]


def test_a_field_with_no_value_yet_fits_any_column(from_mongo, source, warehouse):
    source["items"].insert_one({"_id": 1, "closed": None})
    warehouse.run("create table items (_id int primary key, closed timestamptz)")
    load(from_mongo, source, "public.items")
    from_mongo.run()
    source["items"].insert_one({"_id": 2, "closed": NOON})
    from_mongo.run()
    assert warehouse.rows("table items order by 1") == [(1, None), (2, NOON)]


def test_field_names_are_never_paths(from_mongo, source, warehouse):
    document = {"a": {"b": 1}, "a.b": 2, "$p": 3, "cost#": 4, "cost?": 5, "s.x": "secret", "s": {"x": "kept"}}
    source["items"].insert_one({"_id": 1, **document})
    warehouse.run(
        'create table items (_id int primary key, a jsonb, "a.b" int, "$p" int, "cost#" int, "cost?" int, s jsonb)'
    )
    load(from_mongo, source, "public.items", {"sync": "incremental", "cursor": "a.b", "key": "$p", "exclude": ["s.x"]})
    from_mongo.run()
    source["items"].insert_many([{"_id": 2, **document, "$p": 4, "a.b": 9}, {"_id": 3, **document, "$p": 5, "a.b": 0}])
    stream = from_mongo.run().streams[0]
    assert (stream.mode, stream.repaired, "s.x" in stream.columns) == ("incremental", 1, False)
    assert warehouse.rows("table items order by 1") == [
        (n, {"b": 1}, cursor, n + 2, 4, 5, {"x": "kept"}) for n, cursor in ((1, 2), (2, 9), (3, 0))
    ]


def test_names_that_differ_only_in_case_stop_the_run(from_mongo, source, warehouse):
    source["items"].insert_one({"_id": 1, "Cost": 1, "cost": 2})
    warehouse.run("create table items (_id int primary key, cost int)")
    with pytest.raises(MantrixError, match="'Cost' and 'cost'"):
        load(from_mongo, source, "public.items")
    load(from_mongo, source, "public.items", {"exclude": ["Cost"]})
    for _ in range(2):
        from_mongo.run()
        assert warehouse.rows("table items") == [(1, 2)]


@pytest.mark.parametrize("spelling", ["phone", "Phone"])
def test_an_excluded_field_stays_out_however_rare(from_mongo, source, warehouse, spelling, monkeypatch):
    monkeypatch.setattr(reader, "_MANY_DOCUMENTS", 1)
    monkeypatch.setattr(reader, "_FEW_DOCUMENTS", 1)
    source["items"].insert_many([{"_id": 1}, {"_id": 2, "phone": "555"}, {"_id": 3}])
    warehouse.run("create table items (_id int primary key, phone text)")
    load(from_mongo, source, "public.items", {"exclude": [spelling]})
    for _ in range(2):
        result = from_mongo.run()
        assert (list(result.streams[0].columns), result.streams[0].warnings) == (["_id"], [])


@pytest.mark.parametrize(
    "value",
    [
        lambda n: NOON + timedelta(milliseconds=n),
        lambda n: ObjectId.from_datetime(NOON + timedelta(seconds=n)),
        lambda n: Int64(2**60 + n),
        lambda n: n / 8,
        lambda n: Decimal128(f"{n}.10"),
        lambda n: f"v{n}",
        lambda n: Timestamp(100, n),
    ],
    ids=["date", "objectId", "long", "double", "decimal", "string", "timestamp"],
)
def test_the_cursor_keeps_its_bson_type(connector, source, tmp_path, value):
    source["items"].insert_many({"_id": value(n), "n": n} for n in (1, 3, 2))
    with connector(source.url).snapshot(tmp_path) as snapshot:
        stream = snapshot.reader(Stream(f"{source.name}.items", incremental=True, cursor="_id"))
        *_, position = stream.read()
        source["items"].insert_one({"_id": value(4), "n": 4})
        assert sorted(row["n"] for row in rows_of(stream.read(position.value))) == [3, 4]


def test_an_incremental_run_reads_only_from_the_cursor_on(notes, source):
    source["items"].insert_one({"_id": 9, "note": "new", "at": NOON + timedelta(days=1)})
    result = notes()
    stream = result.streams[0]
    assert (stream.mode, stream.rows_read, stream.repaired, counts(result)) == ("incremental", 2, 0, (1, 0, 0))
    assert counts(notes()) == (0, 0, 0)


def test_the_audit_finds_what_the_cursor_misses(notes, source):
    source["items"].insert_many(
        [{"_id": 7, "note": "late", "at": NOON - timedelta(days=9)}, {"_id": 8, "note": "no time"}]
    )
    source["items"].update_one({"_id": 0}, {"$set": {"note": "edited without the cursor"}})
    source["items"].delete_one({"_id": 1})
    result = notes()
    assert (result.streams[0].mode, result.streams[0].repaired, counts(result)) == ("incremental", 4, (2, 1, 1))


def test_a_date_in_the_future_does_not_move_the_cursor(notes, source):
    source["items"].insert_one({"_id": 5, "note": "future", "at": datetime(2091, 1, 1)})
    notes()
    source["items"].insert_one({"_id": 6, "note": "now", "at": datetime.now(UTC)})
    assert notes().streams[0].repaired == 0


def test_mixed_cursor_types_are_reported_and_lose_nothing(notes, source):
    source["items"].insert_one({"_id": 5, "note": "text", "at": "2024-06-01"})
    assert "cursor 'at' has mixed types (date in 3, string in 1)" in warnings(notes())
    source["items"].insert_many(
        [{"_id": 6, "note": "text", "at": "2024-06-02"}, {"_id": 7, "note": "", "at": datetime(2025, 1, 1)}]
    )
    stream = notes().streams[0]
    assert (stream.mode, stream.repaired) == ("incremental", 1)


@pytest.mark.parametrize("at", [NOON + timedelta(days=1), NOON - timedelta(days=1)], ids=["ahead", "behind"])
def test_a_new_field_is_noticed_on_either_side_of_the_cursor(notes, source, at):
    source["items"].insert_one({"_id": 5, "note": "wider", "at": at, "coupon": "c"})
    assert "coupon was added" in warnings(notes())


def test_a_late_document_with_another_type_of_id_arrives(within_mongo, source, target):
    source["items"].insert_one({"_id": 1, "at": NOON})
    target.db.create_collection("items")
    load(within_mongo, source, f"{target.name}.items", BY_TIME)
    within_mongo.run()
    source["items"].insert_one({"_id": "one", "at": NOON - timedelta(days=1)})
    assert counts(within_mongo.run()) == (1, 0, 0)
    assert target.documents("items") == source.documents("items")


def test_an_emptied_collection_keeps_its_columns(notes, source):
    source["items"].drop()
    source.db.create_collection("items")
    assert counts(notes()) == (0, 0, 3)


def test_a_read_that_is_cut_is_tried_again_and_never_deletes(from_mongo, source, warehouse, mongodb):
    source["items"].insert_many({"_id": n} for n in range(9000))
    warehouse.run("create table items (_id int primary key)")
    load(from_mongo, source, "public.items", deletes="delete")
    with failing(mongodb, ["getMore"], {"times": 1}, closeConnection=True):
        from_mongo.run()
    with failing(mongodb, ["getMore"], "alwaysOn", errorCode=43):
        assert "MongoDB error 43" in from_mongo.attempt().errors[0]
    assert warehouse.rows("select count(*) from items") == [(9000,)]


def test_where_filters_at_the_source_and_rows_may_leave_it(from_mongo, source, warehouse):
    source["items"].insert_many({"_id": n, "state": "open", "at": NOON + timedelta(days=n)} for n in range(3))
    warehouse.run("create table items (_id int primary key)")
    where = '{"state": "open", "at": {"$gt": {"$date": "2024-05-01T12:00:00Z"}}}'
    load(from_mongo, source, "public.items", BY_TIME | {"where": where}, "select _id from {items}", deletes="delete")
    assert counts(from_mongo.run()) == (2, 0, 0)
    source["items"].update_one({"_id": 1}, {"$set": {"state": "closed"}})
    from_mongo.run()
    assert warehouse.rows("table items") == [(2,)]


@pytest.mark.parametrize(("where", "problem"), [("state = 1", "Extended JSON"), ('{"a": {"$nope": 1}}', r"\$nope")])
def test_a_bad_filter_is_explained(from_mongo, source, where, problem):
    source["items"].insert_one({})
    with pytest.raises(MantrixError, match=problem):
        load(from_mongo, source, "public.items", {"where": where})


@pytest.mark.parametrize("cursor", ["at", "_id"])
def test_a_window_holds_its_start_and_not_its_end(connector, source, tmp_path, cursor):
    moments = [NOON + timedelta(seconds=n) for n in range(4)]
    source["items"].insert_many({"_id": ObjectId.from_datetime(at), "at": at} for at in moments)
    with connector(source.url).snapshot(tmp_path) as snapshot:
        stream = snapshot.reader(Stream(f"{source.name}.items", incremental=True, cursor=cursor))
        assert [row["at"] for row in rows_of(stream.read_between(moments[1], moments[3]))] == moments[1:3]
        just_after = moments[1] + timedelta(microseconds=1)
        assert [row["at"] for row in rows_of(stream.read_between(just_after, moments[3]))] == moments[2:3]


def test_views_are_streams_with_no_key(connector, source, tmp_path):
    source["items"].insert_one({"_id": 1, "tags": ["a", "b"]})
    source.db.create_collection("tags", viewOn="items", pipeline=[{"$unwind": "$tags"}])
    opened = connector(source.url)
    assert [name for name in opened.discover() if name.startswith(f"{source.name}.")] == [
        f"{source.name}.items",
        f"{source.name}.tags",
    ]
    with opened.snapshot(tmp_path) as snapshot:
        view = snapshot.reader(Stream(f"{source.name}.tags"))
        assert view.layout.key == ()
        assert rows_of(view.read()) == [{"_id": 1, "tags": "a"}, {"_id": 1, "tags": "b"}]
        assert len(rows_of(snapshot.reader(Stream(f"{source.name}.tags", limit=1)).read())) == 1
        with pytest.raises(MantrixError, match=f"Did you mean '{source.name}.items'"):
            snapshot.reader(Stream(f"{source.name}.itemz"))


def test_wide_documents_come_in_bounded_batches(connector, source, tmp_path):
    source["items"].insert_many({"_id": n, "text": "x" * 100_000} for n in range(500))
    with connector(source.url).snapshot(tmp_path) as snapshot:
        batches = list(snapshot.reader(Stream(f"{source.name}.items")).read())
    assert sum(map(len, batches)) == 500
    assert max(batch.nbytes for batch in batches) < 1.1 * BATCH_BYTES


def test_a_replica_set_is_read_in_one_snapshot(connector, replica_set, tmp_path):
    database = replica_set.database()
    for name in ("orders", "lines"):
        database[name].insert_one({"_id": 1, "at": NOON})
    with connector(database.url).snapshot(tmp_path) as snapshot:
        orders = snapshot.reader(Stream(f"{database.name}.orders", incremental=True, cursor="at"))
        for name in ("orders", "lines"):
            database[name].insert_one({"_id": 2, "at": NOON})
        (row,) = rows_of(orders.read())
        assert orders.checksum() == (1, row[VERSION])
        assert len(rows_of(snapshot.reader(Stream(f"{database.name}.lines")).read())) == 1


def test_a_read_that_outlasts_its_snapshot_goes_on_without_one(project, replica_set):
    source, target = replica_set.database(), replica_set.database()
    source["items"].insert_many({"_id": n} for n in range(5))
    target.db.create_collection("items")
    project.connect("app", "mongodb", url=source.url)
    project.connect("warehouse", "mongodb", url=target.url)
    load(project, source, f"{target.name}.items")
    source.db.command("profile", 2)
    with failing(replica_set, ["aggregate"], {"times": 1}, errorCode=239):
        assert counts(project.run()) == (5, 0, 0)
    reads = list(source["system.profile"].find({"command.aggregate": "items"}))
    assert reads and not any("readConcern" in each["command"] for each in reads)


@pytest.mark.parametrize("options", [{"capped": True, "size": 4096}, {"timeseries": {"timeField": "at"}}], ids=str)
def test_collections_with_no_history_are_read_as_they_are(connector, replica_set, tmp_path, options):
    database = replica_set.database()
    database.db.create_collection("items", **options).insert_one({"_id": 1, "at": NOON})
    with connector(database.url).snapshot(tmp_path) as snapshot:
        assert rows_of(snapshot.reader(Stream(f"{database.name}.items")).read()) == [{"_id": 1, "at": NOON}]


@pytest.mark.parametrize("preference", ["primary", "secondaryPreferred"])
def test_a_long_result_is_read_whole_and_an_abandoned_one_is_closed(connector, replica_set, tmp_path, preference):
    database = replica_set.database()
    database["items"].insert_many({"_id": n} for n in range(25_000))
    with connector(f"{database.url}&readPreference={preference}").snapshot(tmp_path) as snapshot:
        stream = snapshot.reader(Stream(f"{database.name}.items", incremental=True, cursor="_id"))
        rows = rows_of(stream.read())
        assert sorted(row["_id"] for row in rows) == list(range(25_000))
        assert stream.checksum() == (25_000, sum(row[VERSION] for row in rows))
        next(events := stream.read())
        events.close()
    idle = [{"$currentOp": {"idleCursors": True, "allUsers": True}}, {"$match": {"ns": f"{database.name}.items"}}]
    assert list(replica_set.client.admin.aggregate(idle)) == []
