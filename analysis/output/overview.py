"""Tables that set runs side by side, for the report and for export."""

from collections.abc import Sequence

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.comparison import Comparison
from covertrack.analysis.coverage.curves import curve_rows, where_it_holds
from covertrack.analysis.coverage.region_words import side_by_side, to_quote
from covertrack.analysis.coverage.regions import about, observed_regions, quotation
from covertrack.analysis.coverage.shortlist import shortlist
from covertrack.analysis.levels import (
    PUBLISHED_LEVELS,
    coverage_cells,
    optional_percent,
    percent,
    percent_interval,
)
from covertrack.analysis.results.intervals import quoted
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table, filled
from covertrack.analysis.runs.selection import short_names
from covertrack.analysis.runs.sweeps import differing_keys, settings_of
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.store.fits import failure_counts


def verdicts(comparison: Comparison) -> Result:
    """For people, one row for each run. What is the same for all of them goes into the title."""
    runs = {run.title: (run, name) for run, name in zip(comparison.runs, short_names(comparison.runs), strict=True)}
    lines: dict[str, Row] = {}
    for row in comparison.rows():
        run, name = runs[row["run"]]
        line = lines.setdefault(run.title, {"run": name, "verdict": row["verdict"], "n": run.n})
        line["observed data"] = "an outlier" if run.assessment.outlier else None
        if row["coverage"] is not None:
            label = percent(row["level"])
            line |= {
                "parameters": ", ".join(row["parameters"]),
                "truths": where_it_holds(run) if run.has_one_calibration else "on average over the truths",
                f"{label} covers": f"{percent(row['coverage'])} ({percent_interval(row).replace('%', '')})",
                f"{label} at worst": optional_percent(run.at_worst(tuple(row["parameters"]), row["level"])),
                f"for {label} draw": optional_percent(row["corrected_level"]),
            }
    title = "Coverage (95% interval)"
    for key, joint in (("parameters", " of "), ("truths", ", ")):
        if len(shared := {line[key] for line in lines.values() if key in line}) == 1:
            title += joint + shared.pop()
            lines = {name: line | {key: None} for name, line in lines.items()}
    return Result(content=comparison.content, shown=[filled(list(lines.values()), title)])


def levels(runs: Sequence[StoredRun], chosen: Sequence[float] | None) -> Result:
    """Each marginal's coverage and corrected levels: at the ``chosen`` levels of the curve, or at all."""
    content, shown = [], []
    for name, run in zip(short_names(runs), runs, strict=True):
        curves = measuring.measurement_of(run).curves if run.is_measurable else ()
        pooled = not run.has_one_calibration
        for row in (row for curve in curves for row in curve_rows(curve)):
            if chosen is None or row["level"] in chosen:
                content.append({"run": run.title} | row | {"pooled": pooled})
            if row["level"] in PUBLISHED_LEVELS:
                shown.append(
                    {"run": name + " (pooled)" * pooled} | {"parameters": row["parameters"]} | coverage_cells(row)
                )
    return Result(content=content, shown=[filled(shown, "Coverage of each marginal")])


def regions(runs: Sequence[StoredRun], n_parameters: int, chosen: Sequence[float], *, is_short: bool = False) -> Result:
    """The observed posterior's intervals, with a row for each; or its contours, with a row for each vertex."""
    names, axes = (
        (["parameter"], ["lower", "upper"]) if n_parameters == 1 else (["x_parameter", "y_parameter"], ["x", "y"])
    )
    content, shown = [], []
    for name, run in zip(short_names(runs), runs, strict=True):
        if (posterior := run.posterior()) is None:
            continue
        own = [each for each in (shortlist(run) if is_short else run.regions) if len(each) == n_parameters]
        found = observed_regions(run, posterior, own, chosen).contours
        quotes = {(*each.parameters, percent(each.level)): quoted(each, run.labels) for each in to_quote(found)}
        for row in side_by_side(found):
            quote = {"to quote": quotes.get((*row["parameters"], row["level"]))} if quotes else {}
            shown.append({"run": name} | row | quote)
        content += [
            {"run": run.title}
            | dict(zip(names, each.parameters, strict=True))
            | about(each)
            | {"part": number}
            | dict(zip(axes, pair, strict=True))
            | quotation(each, run)
            for each in found
            for number, part in enumerate(each.outline.parts, start=1)
            for pair in part.reshape(-1, 2).tolist()
        ]
    title = f"{'Intervals' if n_parameters == 1 else 'Contours'} of the observed data"
    if is_short and any(run.has_many_marginals for run in runs):
        title += ", the worst few. `covertrack export` writes all"
    return Result(content=content, shown=[Table(shown, title)])


def differences(runs: Sequence[StoredRun]) -> Result:
    """Where each run's settings, or the content of its input files, differ from the first run's."""
    tables = [_compared_settings(run) for run in runs]
    rows = [
        {"run": name, "setting": key, "value": own.get(key), "in the first run": tables[0].get(key)}
        for name, own in zip(short_names(runs), tables, strict=True)
        for key in differing_keys([tables[0], own])
        # A file that only one of them reads shows as a setting already.
        if not key.startswith("content of ") or (key in own and key in tables[0])
    ]
    return Result(content=rows, shown=[Table(rows, f"Set against {short_names(runs)[0]}")])


def _compared_settings(run: StoredRun) -> dict[str, str]:
    table: dict[str, str] = {}
    for key, value in settings_of(run).items():
        # A prior of another kind is one difference, not two.
        parent, _, kind = key.rpartition(".")
        prior = ", ".join(filter(None, [table.get(parent), f"{kind} {value}"]))
        table |= {parent: prior} if parent.startswith("priors.") else {key: value}
    return table | {f"content of {path}": f"sha256 {content[:10]}" for path, content in run.inputs.items()}


def failures(runs: Sequence[StoredRun]) -> Result:
    """The commonest reasons why fits failed, and how many the others account for."""
    rows = []
    for name, run in zip(short_names(runs), runs, strict=True):
        counts = failure_counts(run.store, run)
        if rest := run.n_failed - sum(counts.values()):
            counts["other reasons"] = rest
        rows += [{"run": name, "failed": count, "of": run.n, "reason": reason} for reason, count in counts.items()]
    return Result(content=rows, shown=[Table(rows, "Failed fits")])
