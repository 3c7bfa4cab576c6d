import contextlib
import shutil

import pytest

from mantrix_assets_tests.harness import Harness
from mantrix_assets_tests.orchestration.site import Site


@pytest.fixture(scope="session")
def site_template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        for name in ("MANTRIX_STAGING", "MANTRIX_READ_ONLY", "DAGSTER_HOME"):
            patch.delenv(name, raising=False)
        site = Site(Harness(folder))
        site.create()
        site.instance.dispose()
    return folder


@pytest.fixture
def site(project, site_template, monkeypatch):
    """The pipeline `shop` between two DuckDB files, and a Dagster instance in the project's folder."""
    shutil.copytree(site_template, project.folder)
    monkeypatch.chdir(project.folder)
    site = Site(project)
    yield site
    site.instance.dispose()
