import json
import logging
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""
os.environ["MLFLOW_DISABLE_AGENT_HINT"] = "true"
# Tests run side by side, one to a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# A shell starts its background jobs deaf to Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

PUBLISHED_DATA = Path(os.environ.get("COVERTRACK_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def published():
    """The folder of other people's data, which the project does not hold."""
    if not PUBLISHED_DATA.is_dir():
        pytest.skip(f"needs the published data sets in {PUBLISHED_DATA}; set COVERTRACK_DATA to their folder")
    return PUBLISHED_DATA


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_users_files(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COVERTRACK_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("COVERTRACK_MIRROR", "off")
        patch.delenv("COVERTRACK_STORE", raising=False)
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _default_logging():
    """Cobaya takes over the root logger."""
    root = logging.getLogger()
    root.setLevel(logging.WARNING)
    for handler in [each for each in root.handlers if type(each) is logging.StreamHandler]:
        root.removeHandler(handler)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs one command in this process."""
    from covertrack.cli.main import exit_status

    def call(*arguments):
        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setenv("COVERTRACK_STORE", os.environ.get("COVERTRACK_STORE", ""))
            status = exit_status([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return call
