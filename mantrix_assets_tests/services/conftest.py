import pytest

from mantrix_assets.connectors.http import pacing
from mantrix_assets_tests.services.fake import TOKEN, TOKEN_VARIABLE, FakeClock

pytest.register_assert_rewrite("mantrix_assets_tests.services.contract")


@pytest.fixture
def clock(monkeypatch):
    """The time of every client built during the test. It also sets the token that the fakes accept."""
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    monkeypatch.setattr(pacing, "clock", FakeClock())
    return pacing.clock
