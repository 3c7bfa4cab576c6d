import pytest

from mantrix_assets.testing.contract import DestinationContract, SourceContract
from mantrix_assets_tests.promise.machine import keep_the_promise


@pytest.fixture
def database(source):
    return source


class TestSource(SourceContract):
    pass


class TestDestination(DestinationContract):
    pass


def test_the_promise_holds_from_mysql(source, warehouse, app):
    assert keep_the_promise(source, warehouse, app, examples=2, steps=15)["steps"] > 10


def test_the_promise_holds_into_mysql(app, target, warehouse):
    assert keep_the_promise(app, target, warehouse, examples=2, steps=15)["steps"] > 10
