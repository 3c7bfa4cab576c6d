from pathlib import Path

import pytest

from mantrix_assets_tests.sql.lab import open_lab


@pytest.fixture(scope="session")
def lab(postgres, tmp_path_factory):
    database = postgres.database("template template0 locale_provider builtin builtin_locale 'C.UTF-8'")
    database.run((Path(__file__).parent / "tables.sql").read_text(encoding="utf-8"))
    with open_lab(tmp_path_factory.mktemp("lab"), database, ["things", "orders", "people", "odd"]) as opened:
        yield opened
    database.drop()
