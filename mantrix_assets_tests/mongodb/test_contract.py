"""The contract of every database connector, and the promise under a random history."""

import pytest

from mantrix_assets.testing.contract import DestinationContract, SourceContract
from mantrix_assets_tests.promise.machine import keep_the_promise


@pytest.fixture(params=["mongodb", "replica_set"])
def database(request):
    database = request.getfixturevalue(request.param).database()
    yield database
    database.drop()


class TestSource(SourceContract):
    pass


class TestDestination(DestinationContract):
    @pytest.fixture
    def database(self, target):
        return target


def test_the_promise_holds_from_mongodb(source, warehouse, app):
    assert keep_the_promise(source, warehouse, oracle=app, examples=2, steps=15)["checked runs"] >= 2


def test_the_promise_holds_into_mongodb(app, target, warehouse):
    assert keep_the_promise(app, target, oracle=warehouse, examples=2, steps=15)["checked runs"] >= 2
