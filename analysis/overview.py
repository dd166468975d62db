"""Tables that set runs side by side, for the report and for export."""

from collections.abc import Sequence
from dataclasses import dataclass

from covertrack.analysis import measuring
from covertrack.analysis.calibration import curve_rows, optional_percent
from covertrack.analysis.comparison import Comparison
from covertrack.analysis.contours import contours_of, region_text
from covertrack.analysis.levels import percent
from covertrack.analysis.results import Result, Row, Table
from covertrack.analysis.selection import short_names
from covertrack.analysis.sweeps import differing_keys, settings_of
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


def filled(rows: Sequence[Row], title: str = "") -> Table:
    """Without the columns that are empty throughout."""
    kept = {key for row in rows for key, value in row.items() if value is not None}
    return Table([{key: value for key, value in row.items() if key in kept} for row in rows], title)


def verdicts(comparison: Comparison) -> Overview:
    """For people, one row for each run."""
    names = dict(zip((run.title for run in comparison.runs), short_names(comparison.runs), strict=True))
    lines: dict[str, Row] = {}
    for row in comparison.rows():
        line = lines.setdefault(row["run"], {"run": names[row["run"]], "verdict": row["verdict"], "n": row["n"]})
        if row["coverage"] is not None:
            label = percent(row["level"])
            line[f"{label} covers"] = percent(row["coverage"])
            line[f"for {label} draw"] = optional_percent(row["corrected_level"])
    return Overview(comparison.rows(), filled(list(lines.values()), "Coverage and corrected levels"))


def levels(store: Store, runs: Sequence[Run], chosen: Sequence[float] | None) -> Overview:
    """Each marginal's coverage and corrected levels: at the ``chosen`` levels of the curve, or at all."""
    content, shown = [], []
    for name, run in zip(short_names(runs), runs, strict=True):
        curves = measuring.measurement_of(store, run).curves if measuring.is_measurable(run) else ()
        for row in (row for curve in curves for row in curve_rows(curve)):
            if chosen is None or row["level"] in chosen:
                content.append({"run": run.title} | row)
            if row["level"] in PUBLISHED_LEVELS:
                shown.append({"run": name} | _level_line(row))
    return Overview(content, filled(shown, "Coverage of each marginal"))


def _level_line(row: Row) -> Row:
    return {
        "parameters": row["parameters"],
        "level": percent(row["level"]),
        "coverage": percent(row["coverage"]),
        "95% interval": f"{percent(row['lower'])} to {percent(row['upper'])}",
        "corrected": optional_percent(row["corrected_level"]),
        "guaranteed": optional_percent(row["guaranteed_level"]),
    }


def regions(store: Store, runs: Sequence[Run], n_parameters: int, chosen: Sequence[float]) -> Overview:
    """The observed posterior's intervals, with a row for each; or its contours, with a row for each vertex."""
    content: list[Row] = []
    shown: dict[object, Row] = {}
    for name, run in zip(short_names(runs), runs, strict=True):
        if (posterior := load_posterior(store, run)) is None:
            continue
        measurement = measuring.measurement_of(store, run) if measuring.is_measurable(run) else None
        own = [each for each in run.regions if len(each) == n_parameters and each in posterior.densities]
        for contour in (each for region in own for each in contours_of(posterior, measurement, region, chosen)):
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
            shown.setdefault((run.id, contour.parameters, contour.level), line)[contour.kind] = region_text(contour)
    title = f"{'Intervals' if n_parameters == 1 else 'Contours'} of the observed data"
    return Overview(content, Table(list(shown.values()), title))


def differences(runs: Sequence[Run]) -> Overview:
    """Where each run's settings, or the content of its input files, differ from the first run's."""
    tables = [
        settings_of(run) | {f"content of {path}": f"sha256 {content[:10]}" for path, content in run.inputs.items()}
        for run in runs
    ]
    rows = [
        {"run": name, "setting": key, "value": own.get(key), "in the first run": tables[0].get(key)}
        for name, own in zip(short_names(runs), tables, strict=True)
        for key in differing_keys([tables[0], own])
        # A file that only one of them reads shows as a setting already.
        if not key.startswith("content of ") or (key in own and key in tables[0])
    ]
    return Overview(rows, Table(rows, "What differs from the first run"))


def failures(store: Store, runs: Sequence[Run]) -> Overview:
    """The commonest reasons why fits failed, and how many the others account for."""
    rows = []
    for name, run in zip(short_names(runs), runs, strict=True):
        counts = failure_counts(store, run)
        if rest := run.n_failed - sum(counts.values()):
            counts["other reasons"] = rest
        rows += [{"run": name, "failed": count, "of": run.n, "reason": reason} for reason, count in counts.items()]
    return Overview(rows, Table(rows, "Failed fits"))
