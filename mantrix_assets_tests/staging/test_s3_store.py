"""All in one file, so that SeaweedFS starts once."""

import contextlib
import http.server
import json
import shutil
import signal
import stat
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import EndpointConnectionError

from mantrix_assets.errors import MantrixError, TransientError
from mantrix_assets.staging.lease import LockLostError
from mantrix_assets.staging.store import FORMAT, DamagedError, open_store
from mantrix_assets.sync.delivery import Delivery
from mantrix_assets_tests.harness import written
from mantrix_assets_tests.servers import free_port
from mantrix_assets_tests.servers.seaweedfs import ACCESS_KEY, SECRET_KEY

HOLDER = """
import sys
from mantrix_assets.staging import lease, store
lease.LEASE_SECONDS = 1
opened = store.open_store(sys.argv[1])
slot = opened.slot("shop", "raw", "orders")
with opened.lock("shop", print):
    print("holding", flush=True)
    input()
    (slot.create() / "late.parquet").write_text("late")
    for attempt in (lambda: slot.save({"by": "former"}, {"late.parquet"}), slot.clear, opened.confirm_locks):
        try:
            print(attempt())
        except Exception as error:
            print(type(error).__name__)
"""


@pytest.fixture
def machine(location, monkeypatch, tmp_path):
    """Opens staging as the machine of that name does, and has later runs take place there."""

    def move_to(name):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))
        return open_store(location)

    monkeypatch.setenv("MANTRIX_STAGING", location)
    return move_to


@pytest.fixture
def objects(seaweedfs, location):
    return Objects(seaweedfs, location)


class Objects:
    """Staging as the store's own administrator sees it."""

    def __init__(self, server, location):
        self._server, self._location = server, location

    def keys(self, ending):
        return [key for key in self._server.keys(self._location) if key.endswith(ending)]

    @property
    def parts(self):
        return [key.rpartition("/")[2] for key in self.keys(".parquet")]

    @property
    def documents(self):
        return [key for key in self.keys(".json") if not key.endswith("index.json")]

    def put(self, key, content):
        self._server.client.put_object(Bucket=self._server.bucket, Key=key, Body=content)

    def remove(self, *keys):
        for key in keys:
            self._server.client.delete_object(Bucket=self._server.bucket, Key=key)


@contextlib.contextmanager
def locked(store, waiting=lambda: pytest.fail("the lock was not free")):
    with store.lock("shop", waiting):
        yield orders(store)


def orders(store):
    return store.slot("shop", "raw", "orders")


def save(slot, state, *new, kept=()):
    for name in new:
        (slot.create() / name).write_text(name)
    slot.save(state, {*new, *kept})


def cached(store):
    return sorted(path.name for path in store.root.rglob("*.parquet"))


def on(store, event, handler):
    store._bucket._client.meta.events.register_first(event, handler)


def test_another_machine_gets_the_document_and_only_the_parts_it_asks_for(machine):
    with locked(machine("one")) as slot:
        save(slot, {"rows": 2}, "a.parquet", "b.parquet")
    other = machine("two")
    assert orders(other).load() == {"rows": 2}
    assert not other.root.exists()
    orders(other).fetch(["b.parquet", "never.parquet"])
    assert {path.name: path.read_text() for path in orders(other).folder.iterdir()} == {"b.parquet": "b.parquet"}
    assert stat.S_IMODE(other.root.stat().st_mode) == 0o700


def test_what_is_no_longer_named_leaves_the_store_and_the_caches(machine, objects):
    one, two = machine("one"), machine("two")
    with locked(one) as slot:
        save(slot, {"n": 1}, "a.parquet", "b.parquet")
    objects.put(objects.keys("a.parquet")[0].replace("a.parquet", "of-a-killed-run.parquet"), b"rows")
    with locked(two) as slot:
        save(slot, {"n": 2}, "c.parquet", kept=["b.parquet"])
    assert (objects.parts, len(objects.documents)) == (["b.parquet", "c.parquet"], 1)
    with locked(one) as slot:
        assert slot.load() == {"n": 2}
    assert cached(one) == ["b.parquet"]
    with locked(one) as slot:
        slot.clear()
    assert (orders(two).load(), objects.parts, objects.documents, cached(one)) == (None, [], [], [])


def test_nothing_is_replaced_if_a_new_part_cannot_be_uploaded(machine, objects):
    with locked(machine("one")) as slot:
        save(slot, {"n": 1}, "a.parquet")
        with pytest.raises(MantrixError, match="removed during the run"):
            slot.save({"n": 2}, {"cleaned-away.parquet"})
    assert (slot.load(), objects.parts) == ({"n": 1}, ["a.parquet"])


def test_a_reader_without_the_lock_follows_a_document_that_is_replaced_under_it(machine):
    reader, moves = machine("two"), [{"n": 2}]
    with locked(machine("one")) as slot:
        save(slot, {"n": 1})

        def replace_first(request, **_):
            if "/raw/" in request.url and moves:
                save(slot, moves.pop())

        on(reader, "before-send.s3.GetObject", replace_first)
        assert orders(reader).load() == {"n": 2}


def test_machines_that_race_for_the_lock_take_turns(machine, monkeypatch):
    monkeypatch.setattr("mantrix_assets.staging.lease.LEASE_SECONDS", 10)

    def count(store):
        for _ in range(2):
            with locked(store, lambda: None) as slot:
                slot.save({"n": (slot.load() or {"n": 0})["n"] + 1}, ())

    stores = [machine(name) for name in ("one", "two", "three")]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count, stores))
    assert orders(stores[0]).load() == {"n": 6}


def test_a_lock_outlasts_its_lease_while_its_holder_lives_and_runs_out_when_it_dies(machine, location, process):
    holder, waits = process(HOLDER, location), []
    killing = threading.Timer(2.5, holder.kill)
    killing.start()
    started = time.monotonic()
    with locked(machine("two"), lambda: waits.append(1)):
        assert holder.poll() == -signal.SIGKILL
        assert time.monotonic() - started < 15
    assert waits == [1]


def test_a_stalled_holder_can_change_nothing_once_its_lock_has_passed_on(machine, location, objects, process):
    former, two = process(HOLDER, location), machine("two")
    former.send_signal(signal.SIGSTOP)
    with locked(two, lambda: None) as slot:
        save(slot, {"by": "next"}, "a.parquet")
        former.send_signal(signal.SIGCONT)
        assert former.communicate("\n")[0].split() == ["LockLostError"] * 3
        assert (orders(machine("three")).load(), objects.parts) == ({"by": "next"}, ["a.parquet"])
        # Nor did it give the lock back on its way out.
        save(slot, {"by": "next", "again": True})


@pytest.mark.parametrize("saves", [False, True])
def test_a_holder_that_does_not_yet_know_of_its_loss_is_stopped_by_the_store(machine, objects, saves):
    with locked(machine("one")) as former:
        save(former, {"n": 1}, "a.parquet")
        with taking_over(machine("two")) as slot:
            if saves:
                save(slot, {"n": 2}, "b.parquet", kept=["a.parquet"])
            with pytest.raises(LockLostError, match="lost its lock on pipeline shop"):
                save(former, {"n": 99})
    assert slot.load() == {"n": 2 if saves else 1}
    assert objects.parts == (["a.parquet", "b.parquet"] if saves else ["a.parquet"])


def test_a_former_holder_does_not_take_its_successors_changes_for_damage(machine):
    for look in (lambda slot: slot.load(), lambda slot: slot.fetch(["a.parquet"])):
        with locked(machine("one")) as former:
            save(former, {"n": 1}, "a.parquet")
            with taking_over(machine("two")) as slot:
                save(slot, {"n": 2}, "b.parquet")
            with pytest.raises(LockLostError):
                look(former)


def test_removals_that_arrive_late_spare_the_next_holders_parts(machine, objects):
    one, waiting = machine("one"), [machine("two")]

    def overtake(**_):
        if waiting:
            with taking_over(waiting.pop()) as slot:
                save(slot, {"n": 3}, "c.parquet", kept=["b.parquet"])

    with locked(one) as slot:
        save(slot, {"n": 1}, "a.parquet")
        on(one, "after-call.s3.PutObject", lambda http_response, **_: "index" in http_response.url and overtake())
        save(slot, {"n": 2}, "b.parquet")
    assert (slot.load(), objects.parts) == ({"n": 3}, ["b.parquet", "c.parquet"])


def taking_over(store):
    """As if the store's clock had jumped ahead."""

    def jump(parsed, **_):
        parsed["ResponseMetadata"]["HTTPHeaders"]["date"] = "Fri, 01 Jan 2100 00:00:00 GMT"

    on(store, "after-call.s3.GetObject", jump)
    return locked(store, lambda: None)


def test_a_write_whose_answer_was_lost_does_not_cost_the_lock(machine):
    store, seen = machine("one"), []

    def send_every_other_again(request_dict, attempts, **_):
        if request_dict["url"].endswith("index.json") and attempts == 1:
            seen.append(request_dict)
            return 0 if len(seen) % 2 else None
        return None

    on(store, "needs-retry.s3.PutObject", send_every_other_again)
    with locked(store, lambda: None) as slot:
        save(slot, {"n": 1}, "a.parquet")
    with locked(machine("two")) as slot:
        assert slot.load() == {"n": 1}
    assert len(seen) >= 5


def test_a_holder_that_is_cut_off_stops_before_its_lock_runs_out(machine, monkeypatch):
    monkeypatch.setattr("mantrix_assets.staging.lease.LEASE_SECONDS", 0.6)
    monkeypatch.setattr("mantrix_assets.staging.bucket.ATTEMPTS", 1)

    def cut(request, **_):
        raise EndpointConnectionError(endpoint_url=request.url)

    with locked(store := machine("one")):
        store.confirm_locks()
        on(store, "before-send.s3", cut)
        time.sleep(0.4)
        with pytest.raises(TransientError, match=r"cannot be reached on 127\.0\.0\.1"):
            store.confirm_locks()


def test_damage_and_newer_formats_are_told_apart(machine, objects):
    with locked(store := machine("one")) as slot:
        save(slot, {"n": 1})
    (document,), (index,), newer = objects.documents, objects.keys("index.json"), json.dumps({"format": FORMAT + 1})
    for spoil in (lambda: objects.put(document, b"{"), lambda: objects.remove(document)):
        spoil()
        with pytest.raises(DamagedError, match=f"s3://staging/{document}"), locked(store):
            slot.load()
    for key, content, message in [(document, newer, "newer"), (index, newer, "newer"), (index, "{", "Restore it")]:
        objects.put(key, content)
        with pytest.raises(MantrixError, match=message) as raised, locked(store):
            slot.load()
        assert not isinstance(raised.value, DamagedError)


@pytest.fixture
def imitation(location, monkeypatch):
    """A store that answers each write with what a function makes of its headers."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            status, code = server.answer(self.headers)
            body = f"<Error><Code>{code}</Code><Message>{self.headers['Authorization']}</Message></Error>"
            self.send_response(status)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", str(len(body) if code else 0))
            self.end_headers()
            self.wfile.write(body.encode() if code else b"")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr("mantrix_assets.staging.bucket.ATTEMPTS", 1)
        yield server
        server.shutdown()


def refusal(location):
    with pytest.raises(MantrixError) as raised, locked(open_store(location)):
        pass
    shown = "".join(traceback.format_exception(raised.value))
    assert not any(secret in shown for secret in (ACCESS_KEY, SECRET_KEY, "hunter2"))
    return raised.value


@pytest.mark.parametrize("enforced", ["neither", "If-Match", "If-None-Match"])
def test_a_store_that_ignores_a_condition_is_refused(imitation, location, enforced):
    imitation.answer = lambda headers: (412, "PreconditionFailed") if enforced in headers else (200, "")
    assert "does not enforce conditional writes" in str(refusal(location))


@pytest.mark.parametrize(
    ("status", "code", "message", "passes"),
    [
        (501, "NotImplemented", "does not enforce conditional writes", False),
        (503, "SlowDown", "not available (SlowDown)", True),
        (404, "NoSuchBucket", "Create the bucket", False),
        (403, "AccessDenied", "refused PutObject (AccessDenied)", False),
    ],
)
def test_a_stores_own_words_are_not_repeated(imitation, location, status, code, message, passes):
    imitation.answer = lambda headers: (status, code)
    error = refusal(location)
    assert message in str(error)
    assert isinstance(error, TransientError) == passes


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("AWS_SECRET_ACCESS_KEY", "hunter2", "SignatureDoesNotMatch"),
        ("AWS_ACCESS_KEY_ID", "hunter2", "InvalidAccessKeyId"),
        ("AWS_ACCESS_KEY_ID", "hunter2\n", "Check AWS_ACCESS_KEY_ID"),
        ("AWS_ENDPOINT_URL", "http://me:hunter2@127.0.0.1:{closed}", "cannot be reached on 127.0.0.1"),
        ("AWS_ENDPOINT_URL", "me:hunter2@127.0.0.1:{closed}", "AWS_ENDPOINT_URL"),
    ],
)
def test_wrong_settings_are_explained_without_credentials(location, monkeypatch, name, value, message):
    monkeypatch.setattr("mantrix_assets.staging.bucket.ATTEMPTS", 1)
    monkeypatch.setenv(name, value.format(closed=free_port()))
    assert message in str(refusal(location))


@pytest.mark.parametrize(
    "wrong", ["s3://me:hunter2@staging/a", "s3://me:a/hunter2@staging", "s3://staging/a?key=hunter2", "gs://a", "s3://"]
)
def test_a_wrong_location_is_explained_without_quoting_it(location, wrong):
    assert "must be a folder or s3://BUCKET/PREFIX" in str(refusal(wrong))


@pytest.fixture
def synced(shop, app, warehouse, machine):
    """A pipeline that has run once, on machine `one`. Gives a function that runs it and checks its tables."""
    app.run("""
        create table orders (id int primary key, customer int, total int, at timestamptz default now());
        insert into orders select n, n % 10, n, '2020-01-01'::timestamptz + n * interval '1 day'
        from generate_series(1, 500) n""")
    warehouse.run("create table orders (id int primary key, total int)")
    warehouse.run("create table revenue (customer int primary key, total bigint)")
    queries = {"orders": "select id, total from {}", "revenue": "select customer, sum(total) total from {} group by 1"}
    source = "{{ source('raw', 'public__orders') }}"
    models = {name: {"table": name, "deletes": "delete", "sql": sql.format(source)} for name, sql in queries.items()}
    shop.simple({"public.orders": {"sync": "incremental", "cursor": "at"}}, models)

    def run_on(name):
        machine(name)
        result = shop.run()
        for table, sql in queries.items():
            assert sorted(warehouse.rows(f"table {table}")) == sorted(app.rows(sql.format("orders")))
        return result

    run_on("one")
    app.run("update orders set total = 0, at = now() where id = 7")
    return run_on


def assert_incremental(result):
    assert (result.streams[0].mode, result.streams[0].warnings) == ("incremental", [])
    assert result.streams[0].rows_read < 5
    assert written(result) == {"orders": (0, 1, 0), "revenue": (0, 1, 0)}
    assert not any(model.compared_in_full for model in result.models)


def test_any_machine_carries_on_incrementally(synced, shop, app):
    assert_incremental(synced("two"))
    app.run("update orders set total = 0, at = now() where id = 8")
    assert_incremental(synced("one"))
    assert not (shop.folder / ".mantrix").exists()


def test_a_damaged_cached_part_is_fetched_again(synced, machine):
    parts = list(machine("one").root.rglob("*.parquet"))
    assert len(parts) == 2
    for part in parts:
        part.write_bytes(part.read_bytes()[:-20] + bytes(20))
    assert_incremental(synced("one"))


def test_parts_lost_from_the_store_cost_a_full_read(synced, objects):
    objects.remove(*objects.keys(".parquet"))
    (stream,) = synced("two").streams
    assert stream.mode == "full"
    assert "s3://staging/" in stream.warnings[0]


def test_a_part_that_only_a_cache_still_has_is_uploaded_again(synced, objects, machine, app):
    objects.remove(*objects.keys(".parquet"))
    assert_incremental(synced("one"))
    shutil.rmtree(machine("one").root)
    app.run("update orders set total = 0, at = now() where id = 8")
    assert_incremental(synced("one"))


def test_a_run_that_loses_its_lock_in_mid_delivery_commits_nothing(synced, shop, warehouse, machine, monkeypatch):
    upsert, other = Delivery.upsert, machine("two")

    def overtaken(delivery, writer):
        with taking_over(other):
            pass
        # As if this run had stood still for longer than its lease.
        patch.setattr("mantrix_assets.staging.lease.LEASE_SECONDS", 0.001)
        upsert(delivery, writer)

    machine("one")
    with monkeypatch.context() as patch:
        patch.setattr(Delivery, "upsert", overtaken)
        shop.run("shop/raw")
        assert "lost its lock" in shop.attempt("shop/warehouse/orders").errors[0]
    assert warehouse.rows("select total from orders where id = 7") == [(7,)]
    synced("two")
