import contextlib

from mantrix_assets.staging.session import Session


def test_a_small_memory_limit_is_not_shared_among_threads(tmp_path, monkeypatch):
    monkeypatch.setenv("MANTRIX_MEMORY_LIMIT", "200MB")
    with contextlib.closing(Session(tmp_path, tmp_path)) as session:
        assert session.cursor().row("SELECT current_setting('threads')") == (1,)
