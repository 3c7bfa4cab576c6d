import pytest

from mantrix_assets.testing.contract import DestinationContract, SourceContract


@pytest.fixture
def database(app):
    return app


class TestSource(SourceContract):
    pass


class TestDestination(DestinationContract):
    pass
