"""What a store holds, read through the code of today, in a form that a later release must give again."""

from dataclasses import asdict

import covertrack
from covertrack.tracker.digests import digest, plain
from covertrack.tracker.records.fits import ARRAYS
from covertrack.tracker.store import arrays, findings, measurements, mocks
from covertrack.tracker.store.opening import open_store
from covertrack.tracker.store.runs import list_runs


def _run_contents(store, run):
    contents = asdict(run) | {"mocks": [asdict(each) for each in mocks.load_mocks(store, run)]}
    stored = covertrack.fits(run, store=store)
    contents["fits"] = {name: digest(getattr(stored.fits, name)) for name in ARRAYS}
    contents["failures"] = stored.fits.failures
    simulations = covertrack.simulations(run, store=store)
    contents["simulations"] = [digest(simulations.data), digest(simulations.truths), simulations.failures]
    if (measurement := measurements.load_measurement(store, run)) is not None:
        contents["coverage"] = [digest(asdict(curve)) for curve in measurement.curves]
        contents["first_hits"] = digest(measurements.load_first_hits(store, run))
    if (posterior := arrays.load_posterior(store, run)) is not None:
        contents["posterior"] = [digest(each.values, each.origin, each.steps) for each in posterior.densities.values()]
        contents["samples"] = digest(posterior.samples.values, posterior.samples.weights)
    names = covertrack.sql(f"SELECT name FROM run_arrays WHERE run_id = {run.id}", store=store).rows()
    contents["arrays"] = {
        row["name"]: digest(dict(arrays.load_bundle(store, run, row["name"]).arrays)) for row in names
    }
    return contents


def contents_of(path):
    store = open_store(path)
    rows = "SELECT run_id, count(*) AS n, round(sum(tail), 6) AS tails FROM {} GROUP BY run_id"
    return plain(
        {
            "runs": [_run_contents(store, run) for run in list_runs(store, superseded=True)],
            "findings": [
                asdict(each) | {"finding": digest(asdict(each.finding))} for each in findings.load_findings(store)
            ],
            "rows": [covertrack.sql(rows.format(table), store=store).rows() for table in ("fits", "marginals")],
        }
    )
