import json
from pathlib import Path
from urllib.parse import quote

import pytest

from mantrix_assets.connectors.http import pacing
from mantrix_assets.project.connections import BUILT_IN
from mantrix_assets_tests.services.fake import FakeClock, FakeService, Reply

PLANTED = "pl@nted/Zq81:x%y#Kw93"


class Echoing(FakeService):
    """Refuses every token, and quotes it as some services do."""

    def error(self, status, message="Refused"):
        return Reply(401, {"message": f"Bad {PLANTED}", "error": {"message": f"Bad {PLANTED}"}})


def test_a_connection_is_tested_encrypted_and_added_below_comments(mantrix, app):
    mantrix("init")
    wrong = mantrix("connection add app postgres --stdin", exits=1, input=app.url_for("owner", PLANTED))
    assert "password" in wrong and "Nothing was saved" in wrong
    mantrix("connection add app postgres --stdin --set max_connections=2", input=f"{app.url}\n")
    assert "already has" in mantrix("connection add app postgres --env X", exits=1)
    assert "--stdin" in mantrix("connection add other postgres", exits=1)
    mantrix("connection add other postgres --env UNSET_URL --no-test")
    text = Path("connections.yaml").read_text()
    assert text.startswith("# yaml-language-server") and "4711" not in text
    assert [row["secret"] for row in mantrix.rows("connection list", "connections")] == ["encrypted", "env UNSET_URL"]
    (table,) = json.loads(mantrix("connection test --json", exits=1))["tables"]
    assert [row["works"] for row in table["rows"]] == [True, False]


@pytest.mark.parametrize("type", [name for name in BUILT_IN if name != "duckdb"])
def test_a_planted_secret_appears_nowhere(mantrix, project, monkeypatch, type):
    monkeypatch.setattr(pacing, "clock", FakeClock())
    mantrix("init")
    with Echoing(pacing.clock) as service:
        # Drivers quote a URL that they cannot use. To MongoDB's, the service is a server that never answers.
        place = f"owner:{quote(PLANTED, safe='')}@{service.url.removeprefix('http://')}/db"
        secret = {
            "postgres": f"postgresql://{place}?connect_timeout=2&bogus=1",
            "mysql": f"mysql://{place}?bogus=1",
            "mongodb": f"mongodb://{place}?serverSelectionTimeoutMS=50&connectTimeoutMS=50",
        }.get(type, PLANTED)
        settings = f"--set base_url={service.url}" if secret == PLANTED else ""
        fail_everywhere(mantrix, project, type, secret, settings)


@pytest.mark.parametrize("type", ["postgres", "mysql", "mongodb"])
def test_a_wrong_password_is_named_and_appears_nowhere(mantrix, project, request, type):
    database = request.getfixturevalue(type).database()
    request.addfinalizer(database.drop)
    mantrix("init")
    url = (database.server if type == "mongodb" else database).url_for("owner", PLANTED)
    assert all("password" in output for output in fail_everywhere(mantrix, project, type, url))


@pytest.mark.parametrize("line", ["connection add app postgres", "connection add app", "new shop --source", "discover"])
def test_a_url_in_the_wrong_place_is_not_quoted(mantrix, line):
    output = mantrix(f"{line} 'postgresql://owner:{PLANTED}@127.0.0.1/db'", exits=2)
    assert "--env NAME" in output and "Zq81" not in output


def fail_everywhere(mantrix, project, type, secret, settings=""):
    mantrix(f"connection add app {type} --stdin --no-test {settings}", input=secret)
    project.pipeline("shop", {"source": {"connection": "app", "streams": {f"{type}.customers": None}}})
    outputs = [mantrix(line, exits=1) for line in ("connection test", "preview shop", "run shop")]
    kept = b"".join(path.read_bytes() for path in project.folder.rglob("*") if path.is_file())
    for piece in ("Zq81", "Kw93"):
        assert piece not in "".join(outputs) + mantrix("runs") and piece.encode() not in kept
    return outputs
