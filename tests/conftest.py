import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""
os.environ["MLFLOW_DISABLE_AGENT_HINT"] = "true"

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

PUBLISHED_DATA = Path(os.environ.get("COVERTRACK_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def published():
    """The folder of other people's data, which the project does not hold."""
    if not PUBLISHED_DATA.is_dir():
        pytest.skip(f"needs the published data sets in {PUBLISHED_DATA}; set COVERTRACK_DATA to their folder")
    return PUBLISHED_DATA


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COVERTRACK_STORE", raising=False)
