"""Locations, timeouts, cancellation and collations."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from mantrix_assets.connectors.postgres.catalog import find_relation
from mantrix_assets.connectors.postgres.reading import BulkReader, Reading, Selection
from mantrix_assets.connectors.postgres.server import Server
from mantrix_assets.errors import MantrixError
from mantrix_assets_tests.servers import wait_until


def test_a_location_tells_tenants_apart_but_not_users_or_settings():
    def location(user, query=""):
        return Server("app", f"postgresql://{user}:secret@localhost/db?{query}").location

    assert location("reader") == location("writer", "options=-c%20statement_timeout%3D5s")
    assert location("reader.one") == location("writer.one")
    others = (location("u", query) for query in ("options=endpoint%3Done", "service=one", "hostaddr=127.0.0.2", ""))
    assert len({location("u.one"), location("u.two"), *others}) == 6


@pytest.mark.parametrize("bulk", [False, True], ids=["through the connection", "through ADBC"])
def test_a_slow_read_ends_only_by_the_urls_timeout_or_a_cancellation(app, bulk):
    app.run(f"create view v as select 1 as id; alter database {app.name} set statement_timeout = '100ms'")

    def read(server, seconds):
        reader = BulkReader(server, 1) if bulk else None
        try:
            with server.transaction() as session:
                selection = Selection(find_relation(session, "v"), ["id"])
                batches = Reading(server, session, reader).rows(selection, f"pg_sleep({seconds}) IS NOT NULL")
                return sum(map(len, batches))
        finally:
            server.close()
            if reader:
                reader.close()

    assert read(Server("app", app.url), 0.2) == 1
    with pytest.raises(MantrixError, match="statement timeout"):
        read(Server("app", f"{app.url}?options=-cstatement_timeout%3D300"), 20)
    server = Server("app", app.url)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read, server, 20)
        wait_until(lambda: app.rows("select 1 from pg_stat_activity where wait_event = 'PgSleep'"), "the read")
        server.cancel()
        with pytest.raises(MantrixError, match="user request"):
            reading.result(5)


def test_a_column_says_how_its_collation_orders_and_folds(app):
    collations = {"default": "ascii", "POSIX": "ascii", "ucs_basic": "ascii", "pg_c_utf8": "C", "unicode": ""}
    columns = ", ".join(f'"{name}" text collate "{name}"' for name in collations)
    app.run(f"create table t ({columns})")
    server = Server("app", app.url)
    with server.transaction() as session:
        assert {name: each.collation for name, each in find_relation(session, "t").attributes.items()} == collations
    server.close()
