import pytest

from mantrix_assets.connectors.duckdb.references import Removals
from mantrix_assets.errors import MantrixError

FAMILY = """
    create table p (id int primary key, code text {unique}, tags text[], n int);
    create table c (id int primary key, p int {parent});
    create table g (id int primary key, c int {child})
"""


def assert_same(source, target, *tables):
    for table in tables:
        assert target.execute(f"from {table} order by id") == source.execute(f"from {table} order by id")


@pytest.fixture
def family(project, source, target):
    source.execute(FAMILY.format(unique="", parent="", child=""))
    target.execute(FAMILY.format(unique="unique", parent="references P (ID)", child="references c (id)"))
    source.execute("""
        insert into p values (1, 'a', ['x'], 0), (2, 'b', [], 0), (3, 'c', null, 0), (4, 'd', null, 0);
        insert into c values (1, 1), (2, 2); insert into g values (1, 1), (2, 2)
    """)
    project.simple(dict.fromkeys(["main.p", "main.c", "main.g"]), {}, copy={"schema": "main", "deletes": "delete"})
    project.run()


def test_related_tables_follow_their_source(project, source, target, family):
    for edit in (
        "update p set n = 1; update p set code = if(id = 3, 'd', 'c') where id > 2",
        "update p set id = 5 where id = 4",
        "delete from g where id = 1; delete from c where id = 1; delete from p where id in (1, 3)",
    ):
        source.execute(edit)
        project.run()
        assert_same(source, target, "p", "c", "g")
    assert not any(model.compared_in_full for model in project.run().models)


def test_a_crash_before_the_parents_go_is_repaired(project, source, target, family, monkeypatch):
    source.execute("delete from g where id = 1; delete from c where id = 1; delete from p where id = 1")
    with monkeypatch.context() as patch:
        patch.setattr(Removals, "finish", lambda _: 1 / 0)
        assert project.attempt().errors
    assert target.execute("select count(*) from p") == [(4,)]
    project.run()
    assert_same(source, target, "p", "c", "g")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("delete from p where id = 1", r"main.p: 1 of the rows to delete are still referred to by main.c \(p\)"),
        (
            "update p set code = 'z' where id = 1",
            "column code or tags: DuckDB cannot change.*main.c refers.*without it",
        ),
        ("update p set id = 9 where id = 1; update c set p = 9 where p = 1", "DuckDB cannot free it.*without it"),
    ],
)
def test_what_duckdb_cannot_do_stops_with_nothing_written(project, source, target, family, edit, message):
    before = target.execute("from p order by id")
    source.execute(f"update p set n = 7; {edit}")
    with pytest.raises(MantrixError, match=message):
        project.run()
    assert target.execute("from p order by id") == before


def test_a_table_that_refers_to_itself_goes_level_by_level(project, source, target, copy):
    source.execute("create table t (id uuid primary key, boss uuid, n int)")
    target.execute("create table t (id uuid primary key, boss uuid references t (id), n int)")
    macro = "create temp macro u(n) as md5(n::varchar)::uuid;"
    source.execute(f"{macro} insert into t select u(n), u(nullif(n + 1, 5)), n from range(5) r(n)")
    copy(deletes="delete")
    assert_same(source, target, "t")
    source.execute(f"""{macro}
        insert into t values (u(8), u(9), 8), (u(9), u(4), 9); update t set boss = u(8) where n = 0;
        delete from t where n in (1, 2); update t set n = n + 10
    """)
    project.run()
    assert_same(source, target, "t")
    source.execute(f"{macro} insert into t values (u(6), u(7), 6), (u(7), u(6), 7)")
    with pytest.raises(MantrixError, match=r"column boss: 2 rows refer.*in a circle"):
        project.run()


def test_keys_that_a_collation_holds_equal_stay_apart(project, source, target, copy):
    for database in (source, target):
        database.execute("create table t (id text collate nocase primary key, n int)")
    source.execute("insert into t values ('ab', 1), ('AB', 2), ('Ab', 3)")
    copy(deletes="delete")
    source.execute("update t set n = 9 where n = 1; delete from t where n = 3")
    project.run()
    assert sorted(target.execute("from t")) == [("AB", 2), ("ab", 9)]


def test_a_unique_index_is_a_key_unless_it_is_on_an_expression(project, source, target, copy):
    source.execute("""create table t as select 1 as id, 'a' as "Odd, ""name", 'x' as v""")
    target.execute("""
        create table t (id int, "Odd, ""name" text, v text);
        create unique index plain on t (ID, "Odd, ""name"); create unique index computed on t (lower(v))
    """)
    copy()
    source.execute("update t set v = 'y'")
    project.run()
    assert_same(source, target, "t")
    with pytest.raises(MantrixError, match="not a primary or unique key"):
        copy(upsert_keys="v")
