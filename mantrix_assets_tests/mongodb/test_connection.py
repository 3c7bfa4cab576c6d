import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from mantrix_assets.connectors.source import Stream
from mantrix_assets.errors import MantrixError
from mantrix_assets_tests.mongodb.support import failing, load
from mantrix_assets_tests.servers import free_port

PASSWORD = "plum-42"


@pytest.fixture
def account(mongodb, source):
    """Gives the url of a new user with these roles on the source database."""

    def create(*roles):
        name = f"user_{source.name}"
        mongodb.client.admin.command(
            "createUser", name, pwd=PASSWORD, roles=[{"role": r, "db": source.name} for r in roles]
        )
        return mongodb.url_for(name, PASSWORD)

    return create


def refusal(connector):
    with pytest.raises(MantrixError) as raised:
        connector.test()
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


def test_it_says_what_it_found(connector, source, account, replica_set):
    source["items"].insert_one({})
    reader = connector(account("read"))
    assert (
        f"(standalone) with 1 collections; user_{source.name} may read {source.name} and write nothing" in reader.test()
    )
    assert reader.discover() == [f"{source.name}.items"]
    assert "replica set tests" in connector(replica_set.database().url).test()


def test_each_fault_has_its_own_message_and_none_shows_the_password(connector, mongodb, account):
    closed = f"mongodb://app:{PASSWORD}@127.0.0.1:{free_port()}/?serverSelectionTimeoutMS=100"
    assert "cannot reach MongoDB" in refusal(connector(closed))
    assert "refused the user or password" in refusal(connector(mongodb.url_for("owner", PASSWORD)))
    assert "wants a login" in refusal(connector(f"mongodb://127.0.0.1:{mongodb.port}"))
    assert "lacks the privilege" in refusal(connector(account()))
    assert "cannot be used" in refusal(connector(f"mongodb://app:{PASSWORD}@x@127.0.0.1:{mongodb.port}"))
    assert "must start with mongodb://" in refusal(connector(f"postgresql://app:{PASSWORD}@127.0.0.1"))
    assert "Unknown option" in refusal(connector(mongodb.url_for("owner", PASSWORD) + "?tsl=true"))
    assert "w=0" in refusal(connector(mongodb.url_for("owner", PASSWORD) + "?w=0"))


def test_the_location_is_the_hosts_alone(connector):
    locations = {
        connector(url).location
        for url in (f"mongodb://app:{PASSWORD}@127.0.0.2,127.0.0.1:27017/a?tls=true", "mongodb://127.0.0.1,127.0.0.2")
    }
    assert locations == {"mongodb://127.0.0.1,127.0.0.2"}


def test_reading_is_enough_for_a_source_and_not_for_a_destination(project, source, target, account):
    source["items"].insert_one({"_id": 1})
    for database in (source, target):
        database.db.create_collection("copy")
    project.connect("app", "mongodb", url=(url := account("read")))
    project.connect("warehouse", "mongodb", url=url)
    with pytest.raises(MantrixError, match="lacks the privilege insert, update on"):
        load(project, source, f"{source.name}.copy")
    project.connect("warehouse", "mongodb", url=target.url)
    load(project, source, f"{target.name}.copy", {"sync": "incremental", "cursor": "_id"})
    project.run()
    assert target.documents("copy") == [{"_id": 1}]


def test_streams_share_at_most_max_connections(connector, mongodb, source, tmp_path):
    def logins():
        mechanisms = mongodb.client.admin.command("serverStatus")["security"]["authentication"]["mechanisms"]
        return sum(each["authenticate"]["successful"] for each in mechanisms.values() if "authenticate" in each)

    source["items"].insert_one({})
    before, limited = logins(), connector(source.url, max_connections=2)
    with (
        failing(mongodb, ["aggregate"], "alwaysOn", blockConnection=True, blockTimeMS=30),
        limited.snapshot(tmp_path) as snapshot,
        ThreadPoolExecutor(6) as pool,
    ):
        assert all(pool.map(lambda _: list(snapshot.reader(Stream(f"{source.name}.items")).read()), range(6)))
    assert logins() - before == 2
