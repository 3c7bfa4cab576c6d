import shutil
from pathlib import Path

import pytest

from mantrix_assets_tests.servers.postgres import PASSWORD

EXAMPLES = Path(__file__).parents[2] / "docs" / "deployment"


@pytest.fixture
def dagster_home(postgres, monkeypatch, tmp_path):
    """Makes a DAGSTER_HOME from a documented example. All share one empty database."""
    database = postgres.database()
    settings = {"HOST": "127.0.0.1", "PORT": postgres.port, "USER": "owner", "PASSWORD": PASSWORD}
    for name, value in (settings | {"DATABASE": database.name}).items():
        monkeypatch.setenv(f"DAGSTER_PG_{name}", str(value))
    yield lambda example, machine: shutil.copytree(EXAMPLES / example, tmp_path / machine / "dagster")
    database.drop()
