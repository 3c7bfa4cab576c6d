import os

import pytest

from mantrix_assets.sync.diff import Diff
from mantrix_assets.sync.read import StreamRead
from mantrix_assets_tests.promise.machine import keep_the_promise


@pytest.fixture
def oracle(postgres):
    return postgres.database()


def test_every_table_equals_what_postgresql_returns(app, warehouse, oracle):
    counts = keep_the_promise(app, warehouse, oracle, examples=4, steps=25)
    assert counts["checked runs"] >= 10


def test_a_broken_audit_is_caught(app, warehouse, oracle, monkeypatch):
    monkeypatch.setattr(StreamRead, "_repair", lambda self, mirror, reader: mirror)
    with pytest.raises(AssertionError, match="differs from PostgreSQL's answer"):
        keep_the_promise(app, warehouse, oracle, examples=20, steps=25)


def test_a_broken_diff_is_caught(app, warehouse, oracle, monkeypatch):
    changes = Diff.changes
    monkeypatch.setattr(Diff, "changes", lambda self, sifted: (changes(self, sifted)[0], ()))
    with pytest.raises(AssertionError, match="differs from PostgreSQL's answer"):
        keep_the_promise(app, warehouse, oracle, examples=20, steps=25)


@pytest.mark.timeout(0)
@pytest.mark.skipif(not os.environ.get("MANTRIX_SOAK"), reason="`make soak` runs it")
def test_ten_thousand_random_steps(app, warehouse, oracle):
    counts = keep_the_promise(app, warehouse, oracle, examples=130, steps=100, seeded=False)
    print(dict(counts))
    assert counts["steps"] >= 10_000
