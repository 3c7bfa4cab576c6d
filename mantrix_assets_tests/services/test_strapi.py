"""Tests that take `site` run on the fake, and also on a real Strapi when MANTRIX_TEST_STRAPI is set."""

import json
import os
from datetime import UTC, date, datetime, time

import pytest

from mantrix_assets.connectors.strapi import StrapiOptions
from mantrix_assets.errors import TransientError
from mantrix_assets_tests.services.contract import Case, Replica, SourceContract, failure
from mantrix_assets_tests.services.fake import TOKEN_VARIABLE, Reply
from mantrix_assets_tests.services.live import smoke
from mantrix_assets_tests.services.strapi import FakeStrapi, is_listing
from mantrix_assets_tests.services.strapi_server import strapi_server

MOMENT = datetime(2026, 3, 1, 8, 0, 0, 123000, UTC)


@pytest.fixture
def fake(clock):
    with FakeStrapi(clock) as service:
        yield service


@pytest.fixture(scope="module")
def real(postgres, tmp_path_factory):
    with strapi_server(tmp_path_factory.mktemp("strapi"), postgres.database()) as server:
        yield server


@pytest.fixture(params=["fake", "real"] if os.environ.get("MANTRIX_TEST_STRAPI") else ["fake"])
def site(request, monkeypatch):
    site = request.getfixturevalue(request.param)
    site.grant("full-access", monkeypatch)
    yield site
    if request.param == "real":
        site.clear()


@pytest.fixture(params=["full-access", "read-only"])
def either_token(request, site, monkeypatch):
    site.grant(request.param, monkeypatch)
    return request.param


def read(site, name, exclude=(), where=None, **options):
    stream = {"exclude": frozenset(exclude), "where": where, "options": StrapiOptions(**options)}
    return Replica(site, f"strapi.{name}", **stream).sync()


def titles(replica):
    return {key: row["title"] for key, row in replica.rows.items()}


def types(replica):
    return {column.name: column.type for column in replica.layout.columns}


def save_book_with_components(site):
    person = site.save("people", {"name": "Writer"})
    seo = {"headline": "h", "editor": person, "links": [{"url": "u", "owner": person}]}
    zone = [{"__component": "shared.quote", "words": "w"}, {"__component": "shared.seo", **seo}]
    site.save("books", {"title": "T", "cost": 5, "writer": person, "seo": seo, "zone": zone})
    return person


class TestContract(SourceContract):
    @pytest.fixture
    def case(self, fake):
        return Case(
            fake,
            "strapi.people",
            key="documentId",
            column="name",
            add=lambda text: fake.save("people", {"name": text}),
            edit=lambda id, text: fake.save("people", {"name": text}, id),
            delete=lambda id: fake.delete("people", id),
            is_listing=is_listing,
            scope="`find` permission on people",
            incremental=False,
        )


def test_discovery_lists_collections_and_single_types(site):
    assert sorted(site.connect().discover()) == [f"strapi.{n}" for n in ("books", "home", "people", "samples")]
    assert "Did you mean 'strapi.books'" in failure(lambda: read(site, "book"))


def test_a_read_only_token_uses_typed_in_api_ids(site, monkeypatch):
    site.grant("read-only", monkeypatch)
    assert "api_ids" in failure(site.connect().discover)
    connector = site.connect(api_ids=["books", "home"])
    assert connector.discover() == ["strapi.books", "strapi.home"]
    assert "Readable content types: books, home." in connector.test()
    assert "plural API id" in failure(site.connect(api_ids="book").test)
    assert "plural API id" in failure(lambda: read(site, "book"))


def test_attributes_have_their_types(site, either_token):
    cases = {
        "string": ("007", "VARCHAR", "007"),
        "text": ("a\nb", "VARCHAR", "a\nb"),
        "email": ("a@example.com", "VARCHAR", "a@example.com"),
        "uid": ("a-b", "VARCHAR", "a-b"),
        "integer": (7, "BIGINT", 7),
        "biginteger": ("9007199254740993", "BIGINT", 9007199254740993),
        "float": (1e-7, "DOUBLE", 1e-7),
        "decimal": (1.25, "DECIMAL", "1.25"),
        "boolean": (False, "BOOLEAN", False),
        "date": ("2026-03-01", "DATE", date(2026, 3, 1)),
        "time": ("08:30:00", "TIME", time(8, 30)),
        "datetime": ("2026-03-01T08:00:00.123Z", "TIMESTAMPTZ", MOMENT),
        "timestamp": ("1772352000123", "TIMESTAMPTZ", MOMENT),
        "json": ({"b": [1], "a": None}, "JSON", '{"a":null,"b":[1]}'),
    }
    expected = {type: case[1:] for type, case in cases.items()}
    if either_token == "read-only":
        expected |= {type: ("VARCHAR", cases[type][0]) for type in ("biginteger", "time", "timestamp")}
        expected |= {"integer": ("DOUBLE", 7), "decimal": ("DOUBLE", 1.25)}
    id = site.save("samples", {f"a_{type}": case[0] for type, case in cases.items()})
    replica = read(site, "samples")
    assert {type: (types(replica)[f"a_{type}"], replica.rows[id][f"a_{type}"]) for type in cases} == expected
    assert replica.rows[id]["a_richtext"] is None


def test_a_republished_entry_keeps_its_key(site, either_token):
    id = site.save("books", {"title": "One"})
    before = read(site, "books").rows[id, "en"]
    site.save("books", {"title": "Two"}, id)
    replica = read(site, "books")
    assert titles(replica) == {(id, "en"): "Two"}
    assert replica.rows[id, "en"]["id"] != before["id"]


def test_drafts_and_locales_come_only_on_request(site, either_token):
    both = site.save("books", {"title": "Sea"})
    site.save("books", {"title": "Mer"}, both, locale="fr")
    site.save("books", {"title": "Sea, revised"}, both, publish=False)
    unpublished = site.save("books", {"title": "Secret"}, publish=False)
    assert titles(read(site, "books")) == {(both, "en"): "Sea"}
    assert titles(read(site, "books", locales="fr")) == {(both, "fr"): "Mer"}
    for locales in ("all", ["en", "fr"]):
        assert titles(read(site, "books", locales=locales)) == {(both, "en"): "Sea", (both, "fr"): "Mer"}
    assert titles(read(site, "books", drafts=True)) == {
        (both, "en", "published"): "Sea",
        (both, "en", "draft"): "Sea, revised",
        (unpublished, "en", "draft"): "Secret",
    }


def test_a_type_without_drafts_or_locales_gives_each_entry_once(site, either_token):
    id = site.save("people", {"name": "A"})
    replica = read(site, "people", drafts=True, locales=["en", "fr"])
    assert [(row["documentId"], row["_status"]) for row in replica.read] == [(id, "published")]


def test_an_unknown_locale_does_not_pass_unnoticed(site, either_token):
    site.save("books", {"title": "Sea"})
    if either_token == "full-access":
        assert "Did you mean 'fr'" in failure(lambda: read(site, "books", locales="fra"))
    else:
        assert "'fra'" in read(site, "books", locales="fra").notices[0]


def test_pages_cut_short_by_the_site_and_split_within_a_document_lose_nothing(site, either_token):
    keys = {(site.save("books", {"title": "same"}, locale="fr"), "fr")}
    for _ in range(41):
        id = site.save("books", {"title": "same"})
        site.save("books", {"title": "same"}, id, locale="fr")
        keys |= {(id, "en"), (id, "fr")}
    replica = read(site, "books", locales="all")
    assert set(replica.rows) == keys
    assert len(replica.read) == len(keys)


def test_a_single_type(site, either_token):
    empty = read(site, "home", locales="all")
    assert (empty.rows, empty.layout.key) == ({}, ("documentId", "locale"))
    id = site.save("home", {"title": "Bienvenue"}, locale="fr")
    assert titles(read(site, "home")) == {}
    assert titles(read(site, "home", locales="all")) == {(id, "fr"): "Bienvenue"}
    site.save("home", {"title": "Welcome"})
    assert titles(read(site, "home")) == {(id, "en"): "Welcome"}
    assert titles(read(site, "home", locales="all")) == {(id, "en"): "Welcome", (id, "fr"): "Bienvenue"}
    assert len(read(site, "home", locales="all", drafts=True).rows) == 4


def test_relations_and_components_are_populated(site, either_token):
    site.save("books", {"title": "Bare"}, publish=False)
    person = save_book_with_components(site)
    replica = read(site, "books")
    [row] = replica.read
    writer, seo, (quote, in_zone) = (json.loads(row[name]) for name in ("writer", "seo", "zone"))
    assert (writer["documentId"], writer["name"], quote["words"]) == (person, "Writer", "w")
    assert (row["readers"], row["cover"]) == ("[]", None)
    assert not {"cost", "pin", "localizations"} & set(row)
    for component in (seo, in_zone):
        assert (component["editor"], component["links"][0]["url"]) == (writer, "u")
        assert component["links"][0].get("owner") == (writer if either_token == "full-access" else None)
    assert len(replica.notices) == (0 if either_token == "full-access" else 2)

    site.delete("people", person)
    assert replica.sync().read[0]["writer"] is None


def test_a_relation_that_the_token_cannot_read_is_not_taken_for_empty(site, monkeypatch):
    save_book_with_components(site)
    site.grant("books-only", monkeypatch)
    assert "`find` permission on api::person.person" in failure(lambda: read(site, "books"))
    assert "'seo.editor'" in failure(lambda: read(site, "books", exclude={"writer", "readers"}))
    assert len(read(site, "books", exclude={"writer", "readers", "seo", "zone"}).rows) == 1
    assert "Not readable: " in site.connect().test()
    assert "`find` permission on people" in failure(site.connect(api_ids="people").test)


def test_exclude_and_where(site, either_token):
    kept = site.save("samples", {"a_string": "Ann", "a_text": "secret", "a_uid": "a"})
    site.save("samples", {"a_string": "Bo", "a_uid": "b"})
    replica = read(site, "samples", exclude={"a_text"}, where='{"a_string": {"$startsWith": "A"}}')
    assert replica.values("a_string") == {kept: "Ann"}
    assert "a_text" not in replica.read[0]
    assert "colour" in failure(lambda: read(site, "samples", where='{"colour": {"$eq": "red"}}'))
    assert "empty list" in failure(lambda: read(site, "samples", where='{"a_string": {"$in": []}}'))


def test_an_emptied_collection_keeps_its_columns(site, either_token):
    id = site.save("samples", {"a_boolean": True, "a_uid": "a"})
    replica = read(site, "samples")
    before = replica.layout
    site.delete("samples", id)
    assert (replica.sync().rows, replica.layout) == ({}, before)


def test_an_excluded_attribute_is_not_asked_for(fake):
    save_book_with_components(fake)
    read(fake, "books", exclude={"title", "seo"})
    listing = next(filter(is_listing, fake.requests)).query
    assert listing["fields"] == "documentId,locale,createdAt,updatedAt,publishedAt"
    assert not [name for name in listing if name.startswith("populate[seo]")]


def test_an_inferred_type_fits_values_beyond_the_sample(fake):
    fake.access, fake.max_limit = "read-only", 2
    for number in range(9):
        id = fake.save("samples", {"a_string": "2026-03-01", "a_json": number}, id=f"doc{number}")
    fake.save("samples", {"a_string": "2026-02-31", "a_json": "eight", "a_float": 1.5}, id="doc4")
    replica = read(fake, "samples")
    assert [types(replica)[name] for name in ("a_string", "a_json", "a_float")] == ["VARCHAR", "JSON", "DOUBLE"]
    assert (replica.rows[id]["a_json"], replica.rows["doc4"]["a_json"]) == ("8", '"eight"')


def test_a_deletion_during_a_read_makes_it_skip_nothing(fake):
    ids = sorted(fake.save("people", {"name": "same"}) for _ in range(90))
    for gone in (ids[0], ids.pop()):
        fake.fail(lambda _, gone=gone: fake.delete("people", gone), is_listing, after=1, times=1)
    assert list(read(fake, "people").rows) == ids


def test_a_total_of_zero_across_locales_is_not_believed(fake):
    fake.miscounts = True
    ids = {fake.save("books", {"title": "a"}) for _ in range(50)}
    assert {id for id, _ in read(fake, "books", locales="all").rows} == ids


def test_a_controller_that_drops_the_sort_or_filter_fails_the_read(fake):
    for _ in range(200):
        fake.save("people", {"name": "a"})
    fake.controller = lambda query: {**query, "filters": {}}
    assert "same page twice" in failure(lambda: read(fake, "people"))
    fake.controller = lambda query: {**query, "sort": "id:asc"}
    with pytest.raises(TransientError, match="controller"):
        read(fake, "people")


def test_a_404_from_a_proxy_is_no_empty_single_type(fake):
    fake.save("home", {"title": "Welcome"})
    fake.fail(Reply(404, b"<html>Not found</html>"), lambda request: "status" in request.query)
    assert "404" in failure(lambda: read(fake, "home"))


@pytest.mark.parametrize("access", ["full-access", "read-only"])
def test_version_4_is_refused(fake, access):
    fake.version, fake.access = 4, access
    fake.save("people", {"name": "A"})
    assert "Strapi 4" in failure(fake.connect(api_ids="people").test)
    assert "Strapi 4" in failure(lambda: read(fake, "people"))


def test_an_empty_collection_of_version_4_is_refused(fake):
    fake.version = 4
    assert "Strapi 4" in failure(lambda: read(fake, "people"))


def test_the_prefix_can_be_changed(fake):
    assert "api_prefix" in failure(fake.connect(api_prefix="/content", api_ids="people").test)
    assert fake.requests[-1].path == "/content/people"


@pytest.mark.skipif(not os.environ.get("MANTRIX_TEST_STRAPI"), reason="MANTRIX_TEST_STRAPI is not set")
def test_a_real_site_through_dagster(real, project, warehouse, monkeypatch):
    real.grant("full-access", monkeypatch)
    save_book_with_components(real)
    project.connect("app", "strapi", token=os.environ[TOKEN_VARIABLE], base_url=real.url)
    project.connect("warehouse", "postgres", url=warehouse.url)
    warehouse.run("create table books (title text primary key, writer text)")
    sql = "select title, writer ->> 'name' as writer from {{ source('raw', 'strapi__books') }}"
    project.simple({"strapi.books": {}}, {"books": {"table": "public.books", "sql": sql}})
    project.materialize()
    monkeypatch.setenv("MANTRIX_LIVE_STRAPI_TOKEN", os.environ[TOKEN_VARIABLE])
    smoke("strapi", base_url=real.url)
    real.clear()
    assert warehouse.rows("select * from books") == [("T", "Writer")]


def test_live():
    api_ids = os.environ.get("MANTRIX_LIVE_STRAPI_API_IDS", "").split()
    smoke("strapi", base_url=os.environ.get("MANTRIX_LIVE_STRAPI_URL"), api_ids=api_ids)
