"""PostgreSQL to MongoDB, and MongoDB to MongoDB."""

import math
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from bson import Binary, Code, DatetimeMS, Decimal128, Int64, MinKey, ObjectId, Regex, Timestamp

from mantrix_assets.connectors.destination import Assignment, Field, Plan, Rows, TableColumn
from mantrix_assets.connectors.mongodb import writer
from mantrix_assets.errors import MantrixError
from mantrix_assets_tests.mongodb.support import counts, exactly, failing, load

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
CASELESS = {"locale": "en", "strength": 2}


@pytest.fixture
def deliver(to_mongo, app, target):
    """Publishes a table of PostgreSQL's to the collection `items`, which has a unique index on `id`."""
    target["items"].create_index("id", unique=True)

    def publish(columns, rows, **model):
        app.run(f"create table items ({columns}); insert into items values {rows}")
        load(to_mongo, app, f"{target.name}.items", **{"upsert_keys": ["id"], **model})
        return to_mongo

    return publish


def items(target):
    return list(target["items"].find({}, {"_id": 0}).sort("id"))


def typed(value):
    if isinstance(value, dict):
        return {name: typed(each) for name, each in value.items()}
    return [typed(each) for each in value] if isinstance(value, list) else (type(value).__name__, repr(value))


def stored(target, expected):
    """The same as `expected` once it has been through the driver, types included."""
    target["expected"].insert_one(dict(expected))
    return typed(target.documents("expected", hide_id=True))


def test_bson_types_are_restored_at_any_depth(within_mongo, source, target):
    values = {
        "id": ObjectId(),
        "int": 1,
        "long": Int64(1),
        "double": 1.0,
        "nan": math.nan,
        "decimal": Decimal128("19.990000000000000001"),
        "infinite": Decimal128("-Infinity"),
        "date": DatetimeMS(1_700_000_000_289),
        "ancient": DatetimeMS(-(10**14) - 1),
        "bytes": b"\0\xff",
        "uuid": Binary.from_uuid(uuid.uuid4()),
        "legacy": Binary(bytes(16), 3),
        "text": "a\0b",
        "flag": False,
        "null": None,
        "others": [Regex("^a", "i"), Timestamp(1, 2), MinKey(), Code("f()")],
        "lookalike": {"$oid": str(ObjectId()), "a.b": {"$numberLong": "1"}},
    }
    source["items"].insert_many([{**values, "deep": {"lines": [values]}}, {"sparse": True, "null": None}])
    target.db.create_collection("items")
    load(within_mongo, source, f"{target.name}.items")
    assert counts(within_mongo.run()) == (2, 0, 0)
    assert exactly(target["items"]) == exactly(source["items"])
    within_mongo.lose_staging()
    assert counts(within_mongo.run()) == (0, 0, 0)
    source["items"].update_one({"int": 1}, {"$set": {"int": 2}, "$unset": {"text": 1, "deep.lines.0.id": 1}})
    assert counts(within_mongo.run()) == (0, 1, 0)
    assert exactly(target["items"]) == exactly(source["items"])


def test_any_value_can_be_an_id(within_mongo, source, target):
    ids = [None, 1, 2.5, "1", ObjectId(), {"shop": 1, "n": Int64(2)}, NOON, b"1"]
    source["items"].insert_many({"_id": each, "n": 0} for each in ids)
    target.db.create_collection("items")
    load(within_mongo, source, f"{target.name}.items", {"sync": "incremental", "cursor": "n"}, deletes="delete")
    within_mongo.run()
    source["items"].update_many({}, {"$set": {"n": -1}})
    source["items"].delete_many({"_id": {"$in": [None, ids[5]]}})
    assert counts(within_mongo.run()) == (0, 6, 2)
    assert exactly(target["items"]) == exactly(source["items"])


def test_sql_types_become_bson_types(deliver, target):
    token = uuid.uuid4()
    project = deliver(
        "id int primary key, big bigint, price numeric(12,2), free numeric, nan numeric, f float8, ok bool, day date, "
        "at timestamptz, early timestamp, token uuid, b bytea, empty text, none text, wait interval, opens time, "
        "tags text[], costs numeric(6,2)[], j jsonb, jnull jsonb",
        f"""(1, 2, 45.10, 0.31415926535897932384626433, 'NaN', '-Infinity', true, '0001-01-01',
        '2024-05-01 12:00:00.0015+00', '1969-12-31 23:59:59.9994', '{token}', '\\x00ff', '', null, '1 mon -3 days',
        '08:15', '{{a,NULL}}', '{{1.50}}',
        '{{"a": [1, 5000000000, 0.1, 19.990000000000000001, "s"], "b": {{"$oid": "x"}}}}', 'null')""",
    )
    project.run()
    expected = {
        "id": 1,
        "big": Int64(2),
        "price": Decimal128("45.10"),
        "free": Decimal128("0.31415926535897932384626433"),
        "nan": Decimal128("NaN"),
        "f": -math.inf,
        "ok": True,
        "day": datetime(1, 1, 1),
        "at": NOON.replace(microsecond=2000),
        "early": datetime(1969, 12, 31, 23, 59, 59, 999_000),
        "token": Binary.from_uuid(token),
        "b": b"\0\xff",
        "empty": "",
        "none": None,
        "wait": "1 mon -3 days",
        "opens": "08:15:00",
        "tags": ["a", None],
        "costs": [Decimal128("1.50")],
        "j": {"a": [1, 5_000_000_000, 0.1, Decimal128("19.990000000000000001"), "s"], "b": {"$oid": "x"}},
        "jnull": None,
    }
    assert typed(items(target)) == stored(target, expected)
    project.lose_staging()
    assert counts(project.run()) == (0, 0, 0)


def test_a_model_builds_documents_with_typed_members(deliver, target):
    sql = """select id, sum(n) as total, sum(n) * 10000000000000000000 as huge, map {'k': 0.5::double} as m, [] as none,
        list({'n': n::bigint, 'at': "at", 'raw': 'a'::blob, 'it''s': null::text} order by n) as lines
        from {items} group by 1"""
    project = deliver(
        "id int, n int, at timestamptz", "(1, 2, '2024-05-01 12:00Z'), (1, 3, null)", sql=sql, deletes="delete"
    )
    project.run()
    lines = [{"n": Int64(n), "at": at, "raw": b"a", "it's": None} for n, at in ((2, NOON), (3, None))]
    expected = {
        "id": 1,
        "total": Int64(5),
        "huge": Decimal128(str(5 * 10**19)),
        "m": {"k": 0.5},
        "none": [],
        "lines": lines,
    }
    assert typed(items(target)) == stored(target, expected)
    project.lose_staging()
    assert counts(project.run()) == (0, 0, 0)


@pytest.mark.parametrize(
    ("type", "value", "problem"),
    [
        ("numeric", "0." + "1" * 35, "column v, in the row with id = 1: .*34 digits"),
        ("timestamptz", "'infinity'", "column v, in the row with id = 1: .*infinite"),
        ("json", r"""'{"a\u0000": 1}'""", "'v' has JSON that MongoDB cannot store"),
        ("text", "repeat('x', 17000000)", "the row with id = 1 is larger than the 16 MB"),
    ],
    ids=["digits", "infinity", "zero byte", "size"],
)
def test_a_value_that_does_not_fit_stops_the_run(deliver, target, type, value, problem):
    project = deliver(f"id int primary key, v {type}", f"(0, null), (1, {value})")
    with pytest.raises(MantrixError, match=problem):
        project.run()
    assert items(target) == []


def test_json_that_is_only_spelled_differently_is_not_sent_again(deliver, mongodb):
    project = deliver("id int primary key, j jsonb", """(1, '{"a": [1.50, 5000000000]}')""")
    project.run()
    project.lose_staging()
    with failing(mongodb, ["update"], "alwaysOn", errorCode=2):
        assert counts(project.run()) == (0, 0, 0)


def test_an_update_touches_only_the_models_fields_and_values_stay_values(deliver, app, target):
    project = deliver(
        'id text primary key, "a.b" text, "$set" text, j jsonb',
        """('$gt', '', '', '{"old": 1}'), ('x', '', '', null)""",
    )
    project.run()
    target["items"].update_many({}, {"$set": {"a": {"b": "theirs"}}})
    app.run("""update items set "a.b" = '$id', "$set" = '$$ROOT', j = '{"$inc": {"n": 1}}' where id = '$gt'""")
    assert counts(project.run()) == (0, 1, 0)
    assert items(target) == [
        {"id": "$gt", "a.b": "$id", "$set": "$$ROOT", "j": {"$inc": {"n": 1}}, "a": {"b": "theirs"}},
        {"id": "x", "a.b": "", "$set": "", "j": None, "a": {"b": "theirs"}},
    ]


def test_a_key_that_looks_like_an_operator_matches_only_itself(deliver, app, target):
    project = deliver("id jsonb primary key, n int", """('{"$ne": null}', 1), ('5', 1), ('"x"', 1)""", deletes="delete")
    project.run()
    app.run("""update items set n = 2 where id = '{"$ne": null}'""")
    assert counts(project.run()) == (0, 1, 0)
    app.run("delete from items where n = 2")
    assert counts(project.run()) == (0, 0, 1)
    assert items(target) == [{"id": 5, "n": 1}, {"id": "x", "n": 1}]
    app.run("insert into items values ('[5]', 3)")
    assert "is an array" in project.attempt().errors[0]


def test_outside_edits_are_repaired_whatever_their_type(deliver, target):
    project = deliver("id int primary key, n bigint, ok bool, at date, t text", "(1, null, null, null, null)")
    project.run()
    for field in ("n", "ok", "at", "t"):
        target["items"].update_one({}, {"$set": {field: ["stray"]}})
        assert counts(project.run()) == (0, 1, 0)
    assert items(target) == [{"id": 1, "n": None, "ok": None, "at": None, "t": None}]


def test_keys_match_across_number_types_and_no_others(deliver, target):
    target["items"].insert_many([{"id": 1.0}, {"id": Int64(2)}, {"id": Decimal128("3.0")}])
    project = deliver("id int primary key, n int", "(1, 1), (2, 2), (3, 3)", deletes="delete")
    assert counts(project.run()) == (0, 3, 0)
    target["items"].insert_one({"_id": "odd", "id": "4"})
    project.lose_staging()
    assert """_id "odd" has a value of type string in the upsert key 'id'""" in project.attempt().errors[0]


def test_a_deleted_row_can_be_marked_and_come_back(deliver, app, target):
    project = deliver("id int primary key, n int", "(1, 1), (2, 2)", deletes={"mark": "gone_at"})
    project.run()
    app.run("delete from items where id = 2")
    assert counts(project.run()) == (0, 0, 1)
    kept, marked = items(target)
    assert kept["gone_at"] is None and marked["n"] == 2 and isinstance(marked["gone_at"], datetime)
    app.run("insert into items values (2, 2)")
    assert counts(project.run()) == (0, 1, 0)
    assert items(target)[1]["gone_at"] is None


def test_a_partly_written_delivery_is_completed_by_the_next_run(deliver, target, mongodb, monkeypatch):
    monkeypatch.setattr(writer, "_ROWS_AT_ONCE", 2)
    project = deliver("id int primary key", "(1), (2), (3), (4), (5)")
    with failing(mongodb, ["insert"], {"skip": 1}, closeConnection=True):
        assert project.attempt().errors
    assert len(items(target)) == 2
    assert counts(project.run()) == (3, 0, 0)
    assert items(target) == [{"id": n} for n in range(1, 6)]
    assert target.db.list_collection_names() == ["items"]


def test_a_replay_adds_nothing_to_a_collection_with_no_key(deliver, app, target):
    project = deliver("n int, j jsonb", """(1, '{"a": 1.50}'), (1, '{"a": 1.50}')""", upsert_keys=[])
    target["items"].drop_indexes()
    assert counts(project.run()) == (2, 0, 0)
    project.lose_staging()
    assert counts(project.run()) == (0, 0, 0)
    assert target.documents("items", hide_id=True) == [{"n": 1, "j": {"a": 1.5}}] * 2


@pytest.mark.parametrize("unique", [True, False])
def test_two_runs_that_both_found_nothing_do_not_duplicate(connector, target, unique):
    target["items"].create_index("id", unique=unique)

    def insert(_):
        destination = connector(target.url)
        table, field, column = destination.table(f"{target.name}.items"), Field("id", "BIGINT", "id"), TableColumn("id")
        plan = Plan(table, (Assignment(field, column, destination.convert(field, table, column)),), ("id",))
        with destination.transaction([plan]) as (into,):
            return into.upsert(Rows(300, [pa.record_batch({"id": range(300)})]), Rows(0, ()))[0]

    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(insert, range(2))) == 300
    assert items(target) == [{"id": n} for n in range(300)]


def test_a_clash_on_another_unique_index_stops_the_run(deliver, target):
    target["items"].create_index("handle", unique=True)
    target["items"].insert_one({"id": 1, "handle": "kit", "city": "Oslo"})
    project = deliver("id int primary key, handle text, city text", "(9, 'kit', 'Lima')")
    assert "id = 9 clashes with another document on the unique index over (handle)" in project.attempt().errors[0]
    assert items(target) == [{"id": 1, "handle": "kit", "city": "Oslo"}]


def test_keys_that_a_collation_holds_equal_stop_the_run(to_mongo, app, target):
    target.db.create_collection("items", collation=CASELESS).create_index("id", unique=True)
    target["items"].insert_one({"id": "ab", "n": 1})
    app.run("create table items (id text primary key, n int); insert into items values ('ab', 1), ('AB', 2)")
    load(to_mongo, app, f"{target.name}.items", upsert_keys=["id"])
    assert "id = AB clashes" in to_mongo.attempt().errors[0]
    assert items(target) == [{"id": "ab", "n": 1}]


def test_a_validators_refusal_names_the_field_and_not_the_value(deliver, target):
    target.db.command("collMod", "items", validator={"$jsonSchema": {"properties": {"pin": {"maxLength": 2}}}})
    (error,) = deliver("id int primary key, pin text", "(1, 'private')").attempt().errors
    assert "id = 1 fails the collection's validator in pin" in error and "private" not in error


def test_a_changed_id_is_explained(deliver, target):
    target["items"].insert_one({"_id": "old", "id": 1})
    assert "another _id" in deliver("id int primary key, _id text", "(1, 'new')").attempt().errors[0]


@pytest.mark.parametrize(
    "index",
    [
        {"keys": [("n", 1), ("id", 1)]},
        {"keys": "id", "unique": True, "partialFilterExpression": {"n": 1}},
        {"keys": "id", "hidden": True},
        {"keys": [("id", "text")]},
        {"keys": "id", "collation": CASELESS},
    ],
    ids=["not a prefix", "partial", "hidden", "text", "loose"],
)
def test_the_upsert_key_must_be_indexed(within_mongo, source, target, index):
    source["items"].insert_one({"id": 1})
    target["items"].create_index(**index)
    with pytest.raises(MantrixError, match=r"no index on the upsert key \(id\).*createIndexes"):
        load(within_mongo, source, f"{target.name}.items", upsert_keys=["id"])


def test_ddl_creates_the_collection_and_its_index(connector, target):
    destination, name = connector(target.url), f'{target.name}.it").ems'
    with pytest.raises(MantrixError, match="no collection"):
        destination.table(name)
    destination.apply(destination.ddl(name, [], ["shop", "seq"]))
    (index,) = (each for each in target['it").ems'].list_indexes() if each.get("unique"))
    assert list(index["key"]) == ["shop", "seq"]
    assert destination.ddl(name, [], ["shop", "seq"]) == []


@pytest.mark.parametrize("options", [{"viewOn": "x", "pipeline": []}, {"capped": True, "size": 4096}], ids=str)
def test_only_an_ordinary_collection_is_a_destination(connector, target, options):
    target.db.create_collection("items", **options)
    with pytest.raises(MantrixError, match="ordinary collection"):
        connector(target.url).table(f"{target.name}.items")


def test_a_pipeline_may_not_write_to_its_own_stream(within_mongo, source):
    source["items"].insert_one({})
    with pytest.raises(MantrixError, match=r"own|source"):
        load(within_mongo, source, f"{source.name}.items")


def test_a_model_can_ask_for_an_object_id(deliver, app, target):
    known = ObjectId()
    target["items"].insert_one({"_id": known, "id": 1})
    sql = "select {'$oid': ref} as _id, [{'$oid': ref}, {'$oid': null::text}] as refs from {items}"
    project = deliver("ref text primary key", f"('{known}')", sql=sql, upsert_keys=["_id"])
    assert counts(project.run()) == (0, 1, 0)
    assert target.documents("items") == [{"_id": known, "id": 1, "refs": [known, None]}]
    app.run("insert into items values ('nonsense')")
    assert "24 hex digits" in project.attempt().errors[0]


def test_an_object_id_survives_a_join_and_an_aggregate(within_mongo, source, target):
    owner = ObjectId()
    source["items"].insert_many([{"_id": owner}, {"owner": owner}, {"owner": owner}])
    target.db.create_collection("items")
    sql = "select a._id, count(*) as n from {items} a join {items} b on b.owner = a._id group by 1"
    load(within_mongo, source, f"{target.name}.items", sql=sql, deletes="delete")
    within_mongo.run()
    assert target.documents("items") == [{"_id": owner, "n": 2}]


def test_a_unique_value_can_pass_from_a_deleted_row_to_a_new_one(deliver, app, target):
    target["items"].create_index("handle", unique=True)
    project = deliver("id int primary key, handle text", "(1, 'kit')", deletes="delete")
    project.run()
    app.run("update items set id = 2")
    project.run()
    assert items(target) == [{"id": 2, "handle": "kit"}]


def test_a_change_of_scale_rewrites_no_equal_number(within_mongo, source, target):
    source["items"].insert_many({"_id": n, "price": Decimal128(text)} for n, text in enumerate(["60", "-7", "0"]))
    target.db.create_collection("items")
    load(within_mongo, source, f"{target.name}.items", sql="select _id, price * 2 as price from {items}")
    within_mongo.run()
    for text, written in (("1.25", "2.50"), ("1.2", "2.4"), ("1", "2")):
        source["items"].update_one({"_id": 2}, {"$set": {"price": Decimal128(text)}})
        assert counts(within_mongo.run()) == (0, 1, 0)
        assert [str(each["price"]) for each in target.documents("items")] == ["120", "-14", written]
