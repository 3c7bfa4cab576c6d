import contextlib

import pytest

from mantrix_assets.connectors.connector import connect
from mantrix_assets.connectors.duckdb import DuckdbSettings
from mantrix_assets.connectors.source import Stream
from mantrix_assets.errors import MantrixError, TransientError
from mantrix_assets.project.connections import Connection


@pytest.fixture
def read(source, tmp_path):
    source.execute("create table t as from (values (1, 'a;b'), (2, ')')) v(id, s)")
    connector = connect(Connection("app", DuckdbSettings(type="duckdb", **source.settings), tmp_path))
    with contextlib.closing(connector), connector.snapshot(tmp_path) as snapshot:
        yield lambda where: [
            id for batch in snapshot.reader(Stream("main.t", where=where)).read() for id in batch["id"].to_pylist()
        ]


def test_a_filter_may_hold_comments_subqueries_and_any_text(read):
    assert read("s = 'a;b' -- the first") == [1]
    assert read("s = ')' or id > (select max(id) from t)") == [2]


def test_a_filter_is_one_expression(read, tmp_path):
    written = tmp_path / "out.csv"
    for where in (
        "id = 1) or (true",
        f"true); copy t to '{written}'; select count(*) from t where (true",
        "true; select 1",
        "true union select true",
        "true, true",
        "true /*",
        "exists (from query('select 1'))",
    ):
        with pytest.raises(MantrixError, match="`where` must be one condition"):
            read(where)
    assert not written.exists()


def test_a_mistake_that_mentions_a_lock_is_not_tried_again(read):
    with pytest.raises(MantrixError, match="locked") as raised:
        read("locked")
    assert not isinstance(raised.value, TransientError)
