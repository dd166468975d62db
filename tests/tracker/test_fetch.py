"""Every download here comes from the test's own server on loopback."""

import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from covertrack.tracker.fetch import DATA_SETS, DataSet, Download


@pytest.fixture
def server(monkeypatch, cli):
    files, asked = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200 if self.path in files else 404)
            self.end_headers()
            self.wfile.write(files.get(self.path, b""))

        def log_message(self, *_):
            pass

    def publish(content, unpack=None):
        files["/owner/name/commit/deep/file"] = content
        file = Download("mine.dat", "deep/file", hashlib.sha256(content).hexdigest(), unpack)
        monkeypatch.setitem(DATA_SETS, "mine", DataSet("Me 2020", "owner/name/commit", (file,)))

    def fetch(name="mine"):
        return cli("fetch", name, "-o", "data", "--source", f"http://127.0.0.1:{http.server_port}", "--format", "json")

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(files=files, asked=asked, publish=publish, fetch=fetch)
        http.shutdown()


def archive_of(files, links=()):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, "../.."
            archive.addfile(link)
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def files_here():
    return sorted(path.as_posix() for path in Path().rglob("*") if path.is_file())


def test_a_file_is_downloaded_once(server):
    server.publish(b"1 2 3")
    assert server.fetch().json == server.fetch("MINE").json == [{"path": "data/mine.dat"}]
    assert Path("data/mine.dat").read_bytes() == b"1 2 3"
    assert len(server.asked) == 1


@pytest.mark.parametrize(("served", "message"), [({"/owner/name/commit/deep/file": b"1 2"}, "checksum"), ({}, "404")])
def test_a_failed_download_leaves_nothing(server, served, message):
    server.publish(b"1 2 3")
    server.files.clear()
    server.files.update(served)
    outcome = server.fetch()
    assert (outcome.status, files_here()) == (1, [])
    assert message in outcome.err


def test_only_plain_files_of_the_named_folder_are_unpacked(server):
    members = {"code/set/a.dat": b"a", "code/set/z/b.dat": b"b", "code/main.f90": b"", "code/set/../../out": b""}
    server.publish(archive_of(members, links=["code/set/z"]), unpack="set")
    assert server.fetch().json == [{"path": "data/set"}]
    assert files_here() == ["data/mine.dat", "data/set/a.dat", "data/set/z/b.dat"]
    Path("data/set/a.dat").unlink()
    assert server.fetch().status == 0
    assert Path("data/set/a.dat").read_bytes() == b"a"


@pytest.mark.parametrize("edited", ["data/mine.dat", "data/set/a.dat"])
def test_a_file_that_the_user_changed_is_kept(server, edited):
    server.publish(archive_of({"set/a.dat": b"a"}), unpack="set")
    server.fetch()
    Path(edited).write_text("my edit")
    outcome = server.fetch()
    assert (outcome.status, Path(edited).read_text()) == (2, "my edit")
    assert edited in outcome.err


def test_a_misspelt_name_is_offered_the_right_one(server):
    outcome = server.fetch("kids-450")
    assert (outcome.status, server.asked) == (2, [])
    assert "'kids450'" in outcome.err


@pytest.mark.parametrize("name", ["kids1000", "desi-dr2", "union3"])
def test_the_checksums_are_those_of_the_published_files(server, published, name):
    for file in DATA_SETS[name].files:
        server.files[f"/{DATA_SETS[name].commit}/{file.path}"] = next(published.glob(f"*/{file.name}")).read_bytes()
    assert len(server.fetch(name).json) == len(DATA_SETS[name].files)
