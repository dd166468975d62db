"""How far runs' posterior means lie from the truth and from the first run's, in sigmas."""

from collections.abc import Sequence

from covertrack.analysis.results.tables import Row, Table, filled
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.records.posterior import Posterior

Fitted = tuple[StoredRun, Posterior | None]


def mean_shift_rows(first: Fitted, other: Fitted) -> list[Row]:
    """For each parameter. A sigma is the run's own: its simulations' mean sd, or its observed posterior's."""
    (run, posterior), rows = other, []
    for name in (*run.parameters, *run.derived):
        offset, reference = (each.metrics.get(f"offset_sigma/{name}") for each in (run, first[0]))
        row = {"mean_shift_sigma": None, "offset_sigma": offset}
        row |= {"offset_error": run.metrics.get(f"offset_sigma_error/{name}"), "observed_shift_sigma": None}
        if run is not first[0]:
            if offset is not None and reference is not None:
                sds = [each.metrics[f"mean_sd/{name}"] for each in (run, first[0])]
                row["mean_shift_sigma"] = offset - reference * sds[1] / sds[0]
            if (own := _moments(posterior, name)) and (theirs := _moments(first[1], name)):
                row["observed_shift_sigma"] = (own[0] - theirs[0]) / own[1]
        if any(value is not None for value in row.values()):
            rows.append({"run": run.title, "parameter": name} | row)
    return rows


def _moments(posterior: Posterior | None, name: str) -> tuple[float, float] | None:
    if posterior is None or name not in (summary := posterior.summary).parameters:
        return None
    mean, sd = (float(each[0, summary.parameters.index(name)]) for each in (summary.mean, summary.sd))
    return (mean, sd) if sd > 0 else None


def by_parameter(rows: Sequence[Row], measured: Sequence[str]) -> Row:
    """One run's rows, as columns of its row of coverage."""
    keys, own = ("mean_shift_sigma", "offset_sigma"), [row for row in rows if row["parameter"] in measured]
    return {key: {row["parameter"]: row[key] for row in own if row[key] is not None} or None for key in keys}


def mean_shift_table(rows: Sequence[Row]) -> Table:
    def signed(value: float | None) -> str | None:
        return None if value is None else f"{value:+z.2f}"

    lines = [
        {
            "run": row["run"],
            "parameter": row["parameter"],
            "from truth": (offset := signed(row["offset_sigma"])) and f"{offset} +- {row['offset_error']:.2f}",
            "vs first": signed(row["mean_shift_sigma"]),
            "observed vs first": signed(row["observed_shift_sigma"]),
        }
        for row in rows
    ]
    return filled(lines, "Shifts of the posterior mean, in sigmas")
