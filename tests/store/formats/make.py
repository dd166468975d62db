"""Saves a small store of today's format, with every kind of record, and what it holds. Run it once for each format."""

import gzip
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import covertrack
from covertrack.tracker.store.schema import REVISION

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[1]))


def line(count, scenarios, **changes):
    return {
        "name": "line",
        "seed": 2**70,
        "data": {"observed": [0.2, 1.1, 1.7], "covariance": np.eye(3)},
        "model": {"kind": "linear", "design": [[1, 0], [1, 1], [1, 2]]},
        "parameters": {
            "level": {"prior": {"uniform": [-6, 6]}, "truth": 0, "label": "$a$"},
            "slope": {"prior": {"normal": [0, 2]}, "truth": 0.5},
        },
        "simulations": {"count": count},
        "scenarios": scenarios,
    } | changes


def fill():
    flat = {"name": "flat", "fixed": {"slope": 0}}
    covertrack.run(line(10, [flat | {"bias": {"sigma": 0.1}, "estimated": {"mocks": 20}}]))
    for count in (10, 20):
        covertrack.run(line(count, [flat, {"name": "tilted", "fixed": {"slope": 1}}]))
    # Without observed data, since a posterior of two parameters would be most of the file.
    covertrack.run(line(10, [{"name": "free"}], name="plane", data={"covariance": np.eye(3)}))
    covertrack.annotate("line/flat", tags={"paper": "yes"}, note="For figure 2")
    covertrack.compare_models("line")
    covertrack.bayes_bound(p=0.05)
    spread = {"count": 300, "truths": "spread"}
    covertrack.run(line(0, [flat | {"truth": {"slope": 0}}], name="spread", simulations=spread))
    rng = np.random.default_rng(1)
    samples = rng.standard_normal((6, 1, 1)) + rng.standard_normal((6, 400, 1))
    samples[3] = np.nan
    covertrack.ingest_samples("chains/mocks", samples[1:], np.zeros((5, 1)), names=["a"], observed=samples[0])


def main():
    from support.saved_store import contents_of

    os.environ["COVERTRACK_MIRROR"] = "off"
    with tempfile.TemporaryDirectory() as folder:
        os.environ["COVERTRACK_STORE"] = path = str(Path(folder) / "store.db")
        fill()
        with (HERE / f"{REVISION}.db.gz").open("xb") as file:
            file.write(gzip.compress(Path(path).read_bytes(), mtime=0))
        runs = contents_of(path)
    lines = [f'"{key}": [\n' + ",\n".join(map(json.dumps, items)) + "\n]" for key, items in runs.items()]
    (HERE / f"{REVISION}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
