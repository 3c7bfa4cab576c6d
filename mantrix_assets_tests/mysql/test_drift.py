"""Columns that change type at the source. No cursor moves, so only the change itself can prompt a new read."""

import pytest

from mantrix_assets.errors import MantrixError

INCREMENTAL = {"sync": "incremental", "cursor": "at"}


@pytest.fixture
def delivered(within, source, target):
    def deliver(type, value, column):
        source.run(f"create table t (id int primary key, v {type}, at int)")
        source.run(f"insert into t values (1, {value}, 1), (2, null, 2)")
        target.run(f"create table t (id int primary key, v {column}, at int)")
        assert within.copy(stream=INCREMENTAL) == (2, 0, 0)
        return within.project

    return deliver


@pytest.mark.parametrize(
    ("old", "value", "new", "column", "expected"),
    [
        ("decimal(60,3)", "1.256", "decimal(60,1)", "decimal(65,3)", "1.300"),
        ("datetime(6)", "'2024-01-01 10:00:00.6'", "datetime", "datetime(6)", "2024-01-01 10:00:01.000000"),
        ("varchar(9)", "'007'", "int", "text", "7"),
        ("enum('ab')", "'ab'", "enum('AB')", "text", "AB"),
        ("varchar(9) charset utf8mb4", "'é日'", "varchar(9) charset latin1", "text charset utf8mb4", "é?"),
    ],
)
def test_values_that_a_new_type_rewrites_arrive(delivered, source, target, old, value, new, column, expected):
    project = delivered(old, value, column)
    source.run(f"alter table t modify v {new}")
    [model] = project.run().models
    assert (model.inserted, model.updated) == (0, 1)
    assert target.rows("select cast(v as char) from t order by id") == [(expected,), (None,)]


def test_a_widened_column_stops_at_the_first_value_that_does_not_fit(delivered, source, target):
    project = delivered("int", "1", "int")
    source.run("alter table t modify v bigint unsigned")
    project.run()
    source.run("insert into t values (3, 18446744073709551615, 3)")
    with pytest.raises(MantrixError, match="column v, in the row with id = 3"):
        project.run()
    target.run("alter table t modify v bigint unsigned")
    project.run()
    assert target.rows("select * from t") == source.rows("select * from t")


def test_a_type_that_no_longer_suits_the_table_stops(delivered, source, target):
    project = delivered("int", "20240101", "int")
    source.run("alter table t modify v date")
    with pytest.raises(MantrixError, match="Column v: the model gives DATE"):
        project.run()
    assert target.rows("select v from t order by id") == [(20240101,), (None,)]


def test_a_cursor_and_a_key_may_change_type(delivered, source, target):
    project = delivered("int", "1", "int")
    source.run("alter table t modify id bigint unsigned, modify at decimal(9,0); insert into t values (3, 3, 10)")
    project.run()
    source.run("update t set v = 4, at = 11 where id = 1")
    assert project.run().streams[0].mode == "incremental"
    assert target.rows("select * from t") == source.rows("select * from t")


def test_a_new_character_set_is_noticed_through_a_view(within, source, target):
    source.run("""
        create table base (id int primary key, v varchar(9), at int) charset utf8mb4;
        insert into base values (1, 'é日', 1), (2, '', 2); create view t as select * from base
    """)
    target.run("create table t (id int primary key, v text, at int) charset utf8mb4")
    within.copy(stream={**INCREMENTAL, "key": "id"})
    source.run("alter table base modify v varchar(9) charset latin1")
    assert within.run() == (0, 1, 0)
    assert target.rows("select v from t where id = 1") == [("é?",)]
