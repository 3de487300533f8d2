import pytest

from rbmjax.cli import main


@pytest.mark.parametrize(("limit", "num_left"), [(20, 2), (19, 0)])
def test_compiled_programs_are_dropped_past_their_limit(limit, num_left, tmp_path, monkeypatch):
    for name in ("jit_a-cache", "jit_b-cache", "notes.txt"):
        (tmp_path / name).write_bytes(bytes(10))
    monkeypatch.setattr(main, "_MOST_CACHED_BYTES", limit)
    main._empty_if_full(tmp_path)
    assert len([*tmp_path.glob("*-cache")]) == num_left and (tmp_path / "notes.txt").exists()
