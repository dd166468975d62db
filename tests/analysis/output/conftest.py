import numpy as np
import pytest

import covertrack
from support.showcase import run_awkward, unit_gaussian


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Runs of every kind. Tests only read it."""
    path = tmp_path_factory.mktemp("showcase") / "covertrack.db"
    swept = [{"name": "correct"}, {"name": "scaled", "sweep": {"covariance_scale": [0.25, 0.5, 2]}}]
    covertrack.run(unit_gaussian("ab", swept, count=1000), store=path)
    covertrack.run(unit_gaussian("ab", count=0, name="observed"), store=path)
    covertrack.run_part(unit_gaussian("a", count=600, name="unfinished"), 2, 2, store=path)
    covertrack.run(unit_gaussian("a", name="spread", simulations={"count": 1000, "truths": "spread"}), store=path)
    listed = {"count": 100, "truths": [{"a": 0}, {"a": 2}]}
    covertrack.run(unit_gaussian("a", name="listed", simulations=listed), store=path)
    run_awkward(path)

    rng = np.random.default_rng(1)
    mocks = rng.normal(size=(12, 1, 2)) + rng.normal(size=(12, 400, 2))
    mocks[3] = np.nan
    observed = rng.normal(size=(2000, 2))
    covertrack.ingest_samples("ingested/chains", list(mocks), [0, 0], names=["x", "y"], observed=observed, store=path)
    return path
