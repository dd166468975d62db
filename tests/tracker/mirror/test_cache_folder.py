from pathlib import Path

from covertrack.tracker.cache import cache_folder


def test_the_cache_folder_is_absolute_and_may_start_from_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for given, folder in {"~/kept": tmp_path / "home/kept", "kept": Path.cwd() / "kept"}.items():
        monkeypatch.setenv("COVERTRACK_CACHE", given)
        assert cache_folder() == folder
    monkeypatch.setenv("COVERTRACK_CACHE", "")
    assert cache_folder().name == "covertrack"
