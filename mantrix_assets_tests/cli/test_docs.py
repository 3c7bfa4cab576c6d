import os
import re
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import jsonschema
import yaml

from mantrix_assets.cli import main
from mantrix_assets.connectors.http import pacing
from mantrix_assets.project.declared import PipelineFile
from mantrix_assets.workspace.init import STARTER
from mantrix_assets.workspace.schema import json_schema
from mantrix_assets_tests.services.airtable import BASE, FakeAirtable
from mantrix_assets_tests.services.fake import TOKEN, FakeClock
from mantrix_assets_tests.services.stripe import FakeStripe

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    """The file that each block is for, if any, its language and its text."""
    return re.findall(r"(?:`(\S+)`:\n\n)?```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_tutorial_word_for_word(tmp_path, app, warehouse):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"APP_URL": app.url, "WAREHOUSE_URL": warehouse.url, "PATH": path}
    for file, language, text in blocks("tutorial.md"):
        if file:
            (tmp_path / file).write_text(text)
        elif language == "sql":
            app.run(text)
            app.run("insert into customers values (1, 'a', 'NO', now()), (2, 'b', 'SE', now())")
            app.run("insert into orders values (1, 1, 'paid', 1.5), (2, 1, 'paid', 2), (3, 2, 'open', 9)")
        else:
            done = subprocess.run(["bash", "-ec", text], cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
    assert warehouse.rows("select * from analytics.revenue") == [("NO", Decimal("3.50"))]
    assert warehouse.rows("select count(*) from analytics.orders") == [(3,)]
    assert re.search(r"every 6 hours +yes +success.*UTC +\d{4}-.* UTC", done.stdout)


def test_the_example_in_development_and_production(mantrix, project, postgres, app, warehouse, monkeypatch):
    shutil.copytree(DOCS / "example", project.folder, dirs_exist_ok=True)
    app.run("""
        create table customers (
            id int primary key, name text, stripe_id text, password_hash text, is_test bool, updated_at timestamptz);
        insert into customers values (1, 'Real', 'cus_1', 'x', false, now()), (2, 'Test', 'cus_2', 'x', true, now());
        create table schema_migrations (version text)""")
    app.run(";".join(f"create table t{n} (id int primary key); insert into t{n} values ({n})" for n in range(59)))
    development, production = ([*re.findall("mantrix (.*)", text)] for _, _, text in blocks("example/README.md"))
    monkeypatch.setattr(pacing, "clock", FakeClock())
    live = postgres.database()
    for database, lines in ((warehouse, development), (live, production)):
        with FakeStripe(pacing.clock) as stripe, FakeAirtable(pacing.clock) as airtable:
            for customer, paid in (("cus_1", 1250), ("cus_1", 100), ("cus_2", 5)):
                stripe.add("invoice", customer=customer, amount_paid=paid)
            fields = {"Customer ID": ("number", {"precision": 0}), "Name": "singleLineText"}
            accounts = airtable.table("Accounts", fields | {"Lifetime revenue": ("currency", {"precision": 2})})
            settings = {"APP_URL": app.url, "WAREHOUSE_URL": database.url, "AIRTABLE_BASE": BASE}
            settings |= {"STRIPE_URL": stripe.url, "AIRTABLE_URL": airtable.url}
            for name, value in (settings | {"STRIPE_KEY": TOKEN, "AIRTABLE_TOKEN": TOKEN}).items():
                monkeypatch.setenv(name, value)
            project.lose_staging()
            for line in lines:
                mantrix(line)
            assert accounts.rows() == [{"Customer ID": 1, "Name": "Real", "Lifetime revenue": 13.5}]
            assert database.rows("select count(*) from pg_tables where schemaname = 'app'") == [(60,)]
            assert database.rows("select * from app.t58") == [(58,)]
    assert (
        "\n\n# One copy of every stream, and one model.\ndestinations:"
        in Path("pipelines/app/pipeline.yaml").read_text()
    )
    app.run("alter table t3 add note text")
    assert 'ALTER TABLE "app"."t3" ADD COLUMN "note" text;' in mantrix("ddl app/warehouse/t3 --check", exits=1)
    live.drop()


def test_every_command_and_key_is_documented():
    def names(group, prefix):
        for name, command in group.commands.items():
            yield from names(command, f"{prefix} {name}") if hasattr(command, "commands") else [f"{prefix} {name}"]

    assert [name for name in names(main, "mantrix") if f"`{name}" not in (DOCS / "commands.md").read_text()] == []
    schema = PipelineFile.model_json_schema()
    shapes = [schema, *(shape for name, shape in schema["$defs"].items() if name != "FromEnv")]
    page = (DOCS / "project-files.md").read_text()
    assert [key for shape in shapes for key in shape.get("properties", ()) if f"`{key}`" not in page] == []


def test_the_schemas_accept_the_example_and_refuse_a_slip():
    pipeline, connections = (jsonschema.Draft202012Validator(yaml.safe_load(json_schema(n))) for n in ("pipeline", "c"))
    for path in DOCS.glob("example/pipelines/*/pipeline.yaml"):
        pipeline.validate(yaml.safe_load(path.read_text()))
    connections.validate(yaml.safe_load((DOCS / "example/connections.yaml").read_text()))
    assert not pipeline.is_valid({"source": {"connection": "a", "streams": {"t": {"cursr": "x"}}}})
    assert not connections.is_valid({"a": {"type": "postgres", "url": "plain"}})


def test_new_projects_get_the_settings_of_the_repository():
    for name in ("dagster.yaml", "workspace.yaml"):
        assert (STARTER / name).read_text() == (DOCS.parent / name).read_text()
