import re
from dataclasses import replace

import duckdb
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from mantrix_assets.errors import ProjectError
from mantrix_assets.project.editing import YamlEdit
from mantrix_assets.project.project import Project
from mantrix_assets.project.revisions import Revision, Revisions

START = "source:\n  connection: app\n  streams:\n"


def load(project, text):
    project.connect("app", "duckdb", path="app.duckdb")
    project.write("pipelines/shop/pipeline.yaml", text)
    return Project(project.folder).pipeline("shop")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("    a: {cursr: x}", ":4: unknown key 'cursr'. Did you mean 'cursor'"),
        ("    a:\n    a:", ":5: duplicate key 'a', first on line 4"),
        ("    a: {sync: incremental}", ":4: a is incremental. Add `cursor"),
        ("    a:\xa0x\n    b: {}", ":5: .*non-breaking space"),
        ("    a: {key: [~]}", ":4: key: has no value"),
        ("\ta:", ":4: .*Indent with spaces"),
        ("    a:\nschedule: {every_hours: 25}", ":5: every_hours"),
        ("    a: {where: {env: UNSET_FILTER}}", ":4: .*UNSET_FILTER is not set"),
        ("    a: " + "[" * 40 + "]" * 40, "limit of 32 levels"),
        ("#" * 2**21, "limit of 2 MB"),
        (
            "    a0: &a0 [x]\n" + "".join(f"    a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "200000 values",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_names_its_place_and_fix(project, text, message):
    with pytest.raises(ProjectError, match=f"^pipelines/shop/pipeline.yaml.*{message}"):
        load(project, START + text)


def test_keywords_are_lenient_and_names_stay_names(project):
    stream = load(project, f"\ufeff{START}    a: {{sync: Full Table, key: [no, on, 010]}}\r\n").source.streams["a"]
    assert (stream.sync, stream.key) == ("full_table", ("no", "on", "010"))


def test_a_draft_without_a_model_says_where_to_declare_it(project):
    project.write("pipelines/shop/db/sums.sql", "select 1")
    with pytest.raises(ProjectError, match="add sums to the destination's `models`"):
        load(project, f"{START}    a:\n").model("db", "sums")


def test_a_plain_secret_is_refused_unquoted(project):
    project.write("connections.yaml", "app: {type: postgres, url: 'postgresql://u:hunter22@h/d'}")
    with pytest.raises(ProjectError, match=r"connections.yaml:1: .*cannot be plain text") as caught:
        Project(project.folder).connection("app")
    assert "hunter22" not in str(caught.value)


def test_a_revision_survives_line_ends_but_not_edits(tmp_path):
    revisions, path = Revisions(tmp_path, "r"), tmp_path / "0001.sql"
    added = revisions.add(Revision(1, "select 1\n\nfrom t", "select 1\n\nfrom t", "duckdb", (), {}))
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert revisions.live() == added
    path.write_bytes(path.read_bytes().replace(b"select 1", b"select 2", 1))
    with pytest.raises(ProjectError, match="was edited"):
        revisions.live()


def hooked(text):
    return re.sub(r"[ \t]+\n", "\n", text)


PLAIN = ["'é€'", "1 -- it's \t\n", '/* " \n */ 2', "3 \n \n", "'a' \n 'b'", "4 --\n"]
QUOTED = ["'é \n'", "$x$ ' \n$x$", "E'\\' \n'", '5 as "a \n"', "'-- \n'"]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(PLAIN + QUOTED), min_size=1, max_size=4))
def test_trimming_lines_edits_a_revision_only_inside_quotes(tmp_path_factory, columns):
    sql = "select \n" + ", \t\n".join(columns) + " \nfrom range(1)"
    folder = tmp_path_factory.mktemp("revisions")
    revisions, path, compiled = Revisions(folder, "r"), folder / "0001.sql", Revision(1, sql, sql, "duckdb", (), {})
    revisions.add(compiled)
    live = revisions.live()
    results = [(each.columns, each.fetchall()) for each in map(duckdb.sql, (sql, live.sql, live.draft))]
    assert results[0] == results[1] == results[2] and compiled.does_the_same_as(live)
    path.write_bytes(hooked(path.read_bytes().decode()).encode())
    if quoted := bool(set(columns) & set(QUOTED)):
        with pytest.raises(ProjectError, match="was edited"):
            revisions.live()
    else:
        assert revisions.live() == live
    assert replace(compiled, sql=hooked(sql)).does_the_same_as(live) != quoted


@pytest.mark.parametrize(
    "last", ["a: {x: 1}  # beside", "a:  # beside", "a:\n      x: 1  # beside", "a: [x]  # beside"]
)
@given(name=st.text("ab: #{'\"*&.1no~", min_size=2, max_size=8))
def test_an_edit_keeps_comments_and_adds_exactly_one_key(last, name):
    text = f"# top\nsource:\n  streams:\n    {last}\n\n# next\nactive: no\n"
    edit = YamlEdit(text, "file")
    edit.put("source", "streams", name, value={"cursor": name})
    expected = yaml.load(text, yaml.BaseLoader)
    expected["source"]["streams"][name] = {"cursor": name}
    assert yaml.load(edit.text, yaml.BaseLoader) == expected
    assert all(comment in edit.text for comment in ("# top", "# beside", "# next\nactive"))
