import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from covertrack.tracker.mirror.client import Mirror
from covertrack.tracker.mirror.entry import MirrorError
from covertrack.tracker.mirror.ui import serve
from support import team_server
from support.mirrors import entry

USER, PASSWORD = "ada", "s3cret/w0rd"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = [tmp_path_factory.mktemp("team"), str(listener.fileno()), f"{USER}:{PASSWORD}"]
        server = subprocess.Popen(
            [sys.executable, "-P", team_server.__file__, *arguments], pass_fds=[listener.fileno()]
        )
        host = f"127.0.0.1:{listener.getsockname()[1]}"
    try:
        requests.get(f"http://{host}/health", auth=(USER, PASSWORD), timeout=120).raise_for_status()
        yield host
    finally:
        server.kill()
        server.wait()


def call(host, route, **message):
    answer = requests.post(f"http://{host}/api/2.0/mlflow/{route}", json=message, auth=(USER, PASSWORD))
    answer.raise_for_status()
    return answer.json()


def test_a_server_holds_one_current_run_for_each_entry(host):
    mirror = Mirror(Path("covertrack.db"), f"http://{USER}:{PASSWORD}@{host}")
    Path("figure.png").write_bytes(b"picture")
    mirror.publish([entry("a"), entry("b")])
    mirror.publish([entry("a", power=2, version="2", files=[Path("figure.png")])])
    mirror.remove(["b"])
    (run,) = [run for run in mirror.runs() if run.experiment == "survey"]
    (found,) = call(host, "runs/search", experiment_ids=[run.experiment_id])["runs"]
    metrics = {metric["key"]: metric["value"] for metric in found["data"]["metrics"]}
    assert (run.key, run.version, metrics["coverage_68"]) == ("a", "2", 0.68**2)
    picture = f"http://{host}/get-artifact?run_id={run.run_id}&path=figure.png"
    assert requests.get(picture, auth=(USER, PASSWORD)).content == b"picture"
    with serve(mirror) as site:
        assert site.first_page.startswith(f"http://{host}/#/experiments/")
    assert PASSWORD not in str(found)
    assert os.listdir() == ["figure.png"]


def test_a_deleted_experiment_comes_back_without_its_old_runs_and_with_other_peoples(host):
    mirror = Mirror(Path("covertrack.db"), f"http://{USER}:{PASSWORD}@{host}")
    mirror.publish([entry("c", experiment="gone"), entry("d", experiment="gone")])
    number = mirror.runs()[-1].experiment_id
    call(host, "runs/create", experiment_id=number, run_name="theirs")
    call(host, "experiments/delete", experiment_id=number)
    assert "c" not in mirror.versions()
    mirror.publish([entry("c", experiment="gone")])
    runs = call(host, "runs/search", experiment_ids=[number])["runs"]
    assert sorted(run["info"]["run_name"] for run in runs) == ["c", "theirs"]


def test_a_login_is_neither_printed_nor_reused(host):
    Mirror(Path("covertrack.db"), f"http://{USER}:{PASSWORD}@{host}").versions()
    for address in (f"http://{host}", f"http://{USER}:not-{PASSWORD}@{host}"):
        with pytest.raises(MirrorError, match="401") as failure:
            Mirror(Path("covertrack.db"), address).publish([entry()])
        assert PASSWORD not in str(failure.value)


def test_a_login_may_be_set_in_the_environment_at_any_time(host, monkeypatch):
    mirror = Mirror(Path("covertrack.db"), f"http://{host}")
    mirror.start()
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", USER)
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    mirror = Mirror(Path("covertrack.db"), f"http://{host}")
    mirror.publish([entry("e", experiment="late")])
    assert mirror.versions()["e"] == "1"


def test_a_server_that_is_down_fails_with_its_address():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{not_listening.getsockname()[1]}"
        with pytest.raises(MirrorError, match=f"mirror at http://{host} failed") as failure:
            Mirror(Path("covertrack.db"), f"http://{USER}:{PASSWORD}@{host}").versions()
    assert PASSWORD not in str(failure.value)
