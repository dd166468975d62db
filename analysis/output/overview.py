"""Tables that set runs side by side, for the report and for export."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.comparison import Comparison
from covertrack.analysis.coverage.curves import curve_rows, where_it_holds, worst_coverage
from covertrack.analysis.coverage.neyman import KIND_NAMES, neyman_regions
from covertrack.analysis.coverage.regions import Contour, contours_of, region_text
from covertrack.analysis.levels import checked_levels, optional_percent, percent, percent_interval
from covertrack.analysis.results.result import Result, Row, Table, filled
from covertrack.analysis.runs.selection import short_names
from covertrack.analysis.runs.sweeps import differing_keys, settings_of
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.arrays import load_posterior
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.fits import failure_counts

PUBLISHED_LEVELS = (0.68, 0.95)


@dataclass(frozen=True)
class Overview(Result):
    """Exact rows for programs, and a shorter table of them for people."""

    content: list[Row]
    table: Table

    def rows(self) -> list[Row]:
        return self.content

    def tables(self) -> list[Table]:
        return [self.table]


def verdicts(comparison: Comparison) -> Overview:
    """For people, one row for each run. What is the same for all of them goes into the title."""
    runs = {run.title: (run, name) for run, name in zip(comparison.runs, short_names(comparison.runs), strict=True)}
    lines: dict[str, Row] = {}
    for row in comparison.rows():
        run, name = runs[row["run"]]
        line = lines.setdefault(run.title, {"run": name, "verdict": row["verdict"], "n": run.n})
        if row["coverage"] is not None:
            label = percent(row["level"])
            covers, lower, upper = (f"{100 * row[key]:.1f}" for key in ("coverage", "lower", "upper"))
            line |= {
                "parameters": ", ".join(row["parameters"]) if len(row["parameters"]) < 5 else "all jointly",
                "truths": where_it_holds(run) if measuring.has_one_calibration(run) else "on average over the truths",
                f"{label} covers": f"{covers}% ({lower} to {upper})",
                f"{label} at worst": optional_percent(worst_coverage(run, row["level"])),
                f"for {label} draw": optional_percent(row["corrected_level"]),
            }
    title = "Coverage (95% interval)"
    for key, joint in (("parameters", " of "), ("truths", ", ")):
        if len(shared := {line[key] for line in lines.values() if key in line}) == 1:
            title += joint + shared.pop()
            lines = {name: line | {key: None} for name, line in lines.items()}
    return Overview(comparison.rows(), filled(list(lines.values()), title))


def levels(store: Store, runs: Sequence[Run], chosen: Sequence[float] | None) -> Overview:
    """Each marginal's coverage and corrected levels: at the ``chosen`` levels of the curve, or at all."""
    content, shown = [], []
    for name, run in zip(short_names(runs), runs, strict=True):
        curves = measuring.measurement_of(store, run).curves if measuring.is_measurable(run) else ()
        pooled = not measuring.has_one_calibration(run)
        for row in (row for curve in curves for row in curve_rows(curve)):
            if chosen is None or row["level"] in chosen:
                content.append({"run": run.title} | row | {"pooled": pooled})
            if row["level"] in PUBLISHED_LEVELS:
                shown.append({"run": name + " (pooled)" * pooled} | _level_line(row))
    return Overview(content, filled(shown, "Coverage of each marginal"))


def _level_line(row: Row) -> Row:
    return {
        "parameters": row["parameters"],
        "level": percent(row["level"]),
        "coverage": percent(row["coverage"]),
        "95% interval": percent_interval(row),
        "corrected": optional_percent(row["corrected_level"]),
        "guaranteed": optional_percent(row["guaranteed_level"]),
    }


def observed_contours(
    store: Store, run: Run, posterior: Posterior, wanted: Sequence[Region], chosen: Sequence[float]
) -> dict[Region, Sequence[Contour]]:
    """Of each marginal that can be drawn, the nominal regions and those that the run's simulations give."""
    measurement = mapped = None
    if not measuring.has_one_calibration(run):
        mapped = measuring.map_of(store, run)
    elif measuring.is_measurable(run):
        measurement = measuring.measurement_of(store, run)
        if not set(chosen) <= set(measurement.curves[0].levels):
            measurement = measuring.measure_anew(store, run, checked_levels(chosen))
    found: dict[Region, Sequence[Contour]] = {}
    for region in (each for each in wanted if each in posterior.densities):
        neyman = mapped and neyman_regions(store, run, mapped, posterior, region, chosen)
        found[region] = neyman.contours if neyman else contours_of(posterior, measurement, region, chosen)
    return found


def regions(store: Store, runs: Sequence[Run], n_parameters: int, chosen: Sequence[float]) -> Overview:
    """The observed posterior's intervals, with a row for each; or its contours, with a row for each vertex."""
    content: list[Row] = []
    shown: dict[object, Row] = {}
    for name, run in zip(short_names(runs), runs, strict=True):
        if (posterior := load_posterior(store, run)) is None:
            continue
        own = [each for each in run.regions if len(each) == n_parameters]
        for contour in chain.from_iterable(observed_contours(store, run, posterior, own, chosen).values()):
            keys = ("parameter",) if n_parameters == 1 else ("x_parameter", "y_parameter")
            heading = {"run": run.title} | dict(zip(keys, contour.parameters, strict=True))
            about = {"kind": contour.kind, "level": contour.level, "credibility": contour.credibility}
            for number, part in enumerate(contour.outline.parts, start=1):
                axes = ("lower", "upper") if n_parameters == 1 else ("x", "y")
                content += [
                    heading | about | {"part": number} | dict(zip(axes, pair, strict=True))
                    for pair in part.reshape(-1, 2).tolist()
                ]
            line = {"run": name, "parameter": contour.parameters, "level": percent(contour.level)}
            column = KIND_NAMES.get(contour.kind, contour.kind)
            shown.setdefault((run.id, contour.parameters, contour.level), line)[column] = region_text(contour)
    title = f"{'Intervals' if n_parameters == 1 else 'Contours'} of the observed data"
    return Overview(content, Table(list(shown.values()), title))


def differences(runs: Sequence[Run]) -> Overview:
    """Where each run's settings, or the content of its input files, differ from the first run's."""
    tables = [_compared_settings(run) for run in runs]
    rows = [
        {"run": name, "setting": key, "value": own.get(key), "in the first run": tables[0].get(key)}
        for name, own in zip(short_names(runs), tables, strict=True)
        for key in differing_keys([tables[0], own])
        # A file that only one of them reads shows as a setting already.
        if not key.startswith("content of ") or (key in own and key in tables[0])
    ]
    return Overview(rows, Table(rows, f"Set against {short_names(runs)[0]}"))


def _compared_settings(run: Run) -> dict[str, str]:
    table: dict[str, str] = {}
    for key, value in settings_of(run).items():
        # A prior of another kind is one difference, not two.
        parent, _, kind = key.rpartition(".")
        table |= {parent: f"{kind} {value}"} if parent.startswith("priors.") else {key: value}
    return table | {f"content of {path}": f"sha256 {content[:10]}" for path, content in run.inputs.items()}


def failures(store: Store, runs: Sequence[Run]) -> Overview:
    """The commonest reasons why fits failed, and how many the others account for."""
    rows = []
    for name, run in zip(short_names(runs), runs, strict=True):
        counts = failure_counts(store, run)
        if rest := run.n_failed - sum(counts.values()):
            counts["other reasons"] = rest
        rows += [{"run": name, "failed": count, "of": run.n, "reason": reason} for reason, count in counts.items()]
    return Overview(rows, Table(rows, "Failed fits"))
