import pytest

from mantrix_assets_tests.postgres.support import INCREMENTAL


@pytest.fixture
def copy(shop, app, warehouse):
    """Creates the same tables in both databases, and copies all of them."""

    def declare(ddl, rows, theirs=None, **settings):
        app.run(f"{ddl}; {rows}")
        warehouse.run(theirs or ddl)
        tables = app.rows(
            "select relname from pg_class where relnamespace = 'public'::regnamespace "
            "and relkind in ('r', 'p') and not relispartition order by 1"
        )
        shop.simple({f"public.{name}": INCREMENTAL for (name,) in tables}, {}, copy={"schema": "public", **settings})

    return declare


@pytest.fixture
def granted(shop, warehouse):
    """Delivers as a new user, who is ROLE in these grants."""

    def connect(grants):
        role = f"writer_{warehouse.name}"
        warehouse.run(f"create role {role} login password 'writes-4711'; {grants.replace('ROLE', role)}")
        shop.connect("warehouse", "postgres", url=warehouse.url_for(role, "writes-4711"))

    return connect
