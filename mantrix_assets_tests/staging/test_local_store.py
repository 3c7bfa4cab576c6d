import json
import os
import stat
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mantrix_assets.errors import MantrixError
from mantrix_assets.staging.store import FORMAT, DamagedError, open_store

RUN = """
import sys
from mantrix_assets.staging.store import open_store
store = open_store(sys.argv[1])
with store.scratch() as scratch, store.lock("shop", print):
    (scratch / "spill").write_text("rows")
    (store.slot("shop", "raw", "orders").create() / "unfinished.parquet").write_text("rows")
    print("running", flush=True)
    input()
"""


@pytest.fixture
def root(tmp_path):
    before = os.umask(0)
    yield tmp_path / "staging"
    os.umask(before)


def stage(root, state=None):
    store = open_store(str(root))
    slot = store.slot("shop", "raw", "orders")
    with store.scratch(), store.lock("shop", lambda: pytest.fail("the lock was not free")):
        (slot.create() / "a.parquet").write_text("rows")
        slot.save(state or {"rows": 1}, {"a.parquet"})
    return slot


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("exists", [False, True])
def test_staging_is_for_its_owner_only(root, exists):
    if exists:
        root.mkdir(mode=0o777)
    stage(root)
    assert {mode(path) for path in [root, *root.rglob("*")] if path.is_dir()} == {0o700}


def test_staging_restored_with_open_permissions_is_closed_again(root):
    stage(root)
    for path in [root, *root.rglob("*")]:
        path.chmod(0o777)
    stage(root)
    assert [mode(path) for path in (root, root / "shop", root / ".scratch")] == [0o700] * 3


def test_a_folder_with_other_uses_keeps_its_permissions_but_shows_no_data(root):
    root.mkdir(mode=0o755)
    (root / "notes.txt").write_text("mine")
    subprocess.run(["git", "init", "-q", root], check=True)
    stage(root)
    assert [mode(path) for path in (root, root / "shop", root / ".scratch")] == [0o755, 0o700, 0o700]
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=root, text=True) == "?? notes.txt\n"


def test_an_empty_folder_meant_for_everyone_stays_so(root):
    root.mkdir()
    root.chmod(0o1777)
    stage(root)
    assert (mode(root), mode(root / "shop")) == (0o1777, 0o700)


def test_looking_at_staging_creates_nothing(root):
    assert open_store(str(root)).slot("shop", "raw", "orders").load() is None
    assert not root.exists()


def test_an_unusable_folder_is_explained(root):
    root.write_text("a file")
    with pytest.raises(MantrixError, match=r"cannot be kept in .*staging.*Set MANTRIX_STAGING"):
        stage(root)


def test_a_lock_is_held_until_its_process_dies(root, process):
    holder, store, events = process(RUN, root), open_store(str(root)), []

    def kill():
        events.append("waited")
        holder.kill()

    with store.lock("other", kill):
        assert events == []
    with store.lock("shop", kill):
        assert events == ["waited"]


def test_what_a_killed_run_left_is_removed_but_not_what_a_live_one_uses(root, process):
    running = process(RUN, root)
    with open_store(str(root)).scratch():
        assert len(list(root.rglob("spill"))) == 1
    running.kill()
    running.wait()
    slot = stage(root)
    assert not list(root.glob(".scratch/run-*"))
    assert sorted(path.name for path in slot.folder.iterdir()) == ["a.parquet", "state.json"]


def test_a_newer_format_is_refused_and_not_taken_for_damage(root):
    slot = stage(root)
    (slot.folder / "state.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(MantrixError, match="newer Mantrix") as raised:
        slot.load()
    assert not isinstance(raised.value, DamagedError)


@pytest.mark.parametrize("spoil", [lambda t: t[:-9], lambda t: "", lambda t: "[]", lambda t: t.replace("4711", "4712")])
def test_a_damaged_document_is_noticed(root, spoil):
    slot = stage(root, {"position": 4711})
    document = slot.folder / "state.json"
    document.write_text(spoil(document.read_text()))
    with pytest.raises(DamagedError):
        slot.load()


@given(st.lists(st.text() | st.sampled_from(["..", "a/b", "a_b", "A_b", "x" * 300, "x" * 301]), unique=True))
def test_any_names_get_folders_of_their_own(names):
    store = open_store("staging")
    folders = [store.slot("shop", "raw", name).folder for name in names]
    assert len({folder.name.lower() for folder in folders}) == len(names)
    assert all(folder.parent == store.root / "shop" / "raw" and len(folder.name) < 100 for folder in folders)


def test_local_staging_needs_no_s3_library(root):
    code = """
import sys
sys.modules["boto3"] = sys.modules["botocore"] = None
import mantrix_assets.sync.run
from mantrix_assets.staging.store import open_store
with open_store(sys.argv[1]).lock("shop", print):
    print("locked")
open_store("s3://staging")
"""
    done = subprocess.run([sys.executable, "-c", code, root], capture_output=True, text=True)
    assert done.stdout == "locked\n"
    assert done.stderr.endswith("needs boto3. Install Mantrix with its `s3` extra.\n")
