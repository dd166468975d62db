"""What the report says, in the order that a reader wants it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.comparison import Comparison, by_gap, compare
from covertrack.analysis.coverage.curves import answers_in_words
from covertrack.analysis.coverage.diagnostics import diagnose
from covertrack.analysis.coverage.health import health
from covertrack.analysis.coverage.maps import every_truth_results
from covertrack.analysis.figures.registry import finding_figures
from covertrack.analysis.levels import PUBLISHED_LEVELS
from covertrack.analysis.output import overview
from covertrack.analysis.output.plotting import Drawing
from covertrack.analysis.output.report.blocks import Block, Section, Words, gallery, listing, told
from covertrack.analysis.output.report.findings import bayes_blocks, other_blocks, shift_blocks
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table, filled
from covertrack.analysis.runs.description import show
from covertrack.analysis.runs.selection import findings_about, short_names
from covertrack.analysis.runs.sweeps import settings_of
from covertrack.analysis.stored_run import StoredRun, cautions_about
from covertrack.tracker.records.measurements import NEYMAN_CHECK, Finding

# Past so many runs, only the first and those furthest from their labels are told and drawn one by one.
_MOST_IN_DETAIL = 8
_MOST_CONTOUR_PANELS = 12
_MOST_INTERVALS = 24

_READING_LEVELS = (
    "A contour's credibility is the posterior mass inside it. Its coverage is how often it holds the truth in "
    "simulations. Drawn at the corrected level, it covers as labelled on average; at the guaranteed level, with 95% "
    "confidence. The verdict judges all of a run's levels and marginals together, and each sentence names the worst "
    "marginal of one or two parameters. No level is lowered where contours are too wide. "
    "An effect that is missing from both the simulations and the analysis cannot be seen."
)
_READING_CURVES = (
    "Contours that cover as labelled lie on the dashed line. Below it they are too narrow, and above it too wide. "
    "Bands and bars are 95% intervals."
)
_READING_COMPARISON = (
    "'vs first' is the change of coverage from the first run, in percentage points, with its standard error. "
    "'area cost' is the corrected region's size over the nominal one's."
)
_READING_CONTOURS = (
    "Filled regions are the posterior as labelled, and lines are the regions to publish. A corrected region holds at "
    "the truth that was simulated, and a Neyman or recentred region at every truth. A recentred region may lie away "
    "from the posterior, since it takes off the shift that the prior or an error of the analysis gives every fit."
)
_READING_NOMINAL = "These regions are as labelled. No simulations say whether they cover."


def sections_of(runs: Sequence[StoredRun]) -> list[Section]:
    """Those that have something to show."""
    drawing = Drawing()
    comparison = compare(runs, levels=PUBLISHED_LEVELS, store=runs[0].store)
    detailed = _first_and_worst(comparison, _MOST_IN_DETAIL)
    findings = findings_about(runs)
    checks = {each.finding.run_ids[0]: each.finding for each in findings if each.finding.kind == NEYMAN_CHECK}
    sections = [
        Section("verdicts", "Verdicts", _verdicts(comparison)),
        Section("calibration", "Calibration", _calibration(drawing, comparison)),
        Section("sweeps", "Sweeps", gallery(drawing.sweeps_of(runs))),
        Section("shifts", "Shifts", shift_blocks(runs, findings)),
        Section("contours", "Observed contours", _contours(drawing, comparison)),
        Section("every-truth", "At every truth", _every_truth(drawing, runs, detailed, checks)),
        Section("bayes-factors", "Bayes factors", bayes_blocks(runs, findings)),
        Section("findings", "Other findings", other_blocks(runs, findings)),
        Section("differences", "What differs", told(overview.differences(runs))),
        Section("failures", "Failed fits", told(overview.failures(runs))),
        Section("runs", "Each run", _each_run(drawing, runs, detailed)),
        Section("provenance", "Provenance", _provenance(runs)),
    ]
    return [section for section in sections if section.blocks]


def _first_and_worst(comparison: Comparison, most: int) -> list[StoredRun]:
    """The first run and those furthest from their labels, in the order given."""
    ranks = {row["run"]: rank for rank, row in enumerate(by_gap(comparison.headlines))}
    first, *rest = comparison.runs
    chosen = {run.id for run in sorted(rest, key=lambda run: ranks.get(run.title, len(ranks)))[: most - 1]}
    return [first, *(run for run in rest if run.id in chosen)]


def _verdicts(comparison: Comparison) -> list[Block]:
    runs = comparison.runs
    names = dict(zip((run.id for run in runs), short_names(runs), strict=True))
    measured = [run for run in runs if run.is_measurable]
    blocks: list[Block] = [
        *(Words(line, "warning") for line in cautions_about(runs)),
        Words(_tally(comparison), "answer"),
    ]
    blocks += [Words(_unfinished(names[run.id], run), "warning") for run in runs if run.state != "complete"]
    in_words = runs if len(runs) <= _MOST_IN_DETAIL else _first_and_worst(comparison, 2)
    if len(in_words) < len(runs) and measured:
        blocks.append(Words("Here are the first run and, of the others, the one furthest from its label.", "guide"))
    for run in (each for each in in_words if each.is_measurable):
        measurement = measuring.measurement_of(run)
        answer = " ".join(answers_in_words(run, measurement, PUBLISHED_LEVELS[0]))
        said = [Words(answer), Words(" ".join([measurement.explanation, *run.assessment.remarks]), "guide")]
        blocks.append(Section(f"verdict-{run.id}", names[run.id], said, verdict=_badge(run, measurement.verdict)))
    if measured:
        verdicts = overview.verdicts(comparison)
        blocks += [*told(verdicts), Words(_READING_LEVELS, "guide")]
    return blocks


def _badge(run: StoredRun, verdict: str) -> str | None:
    """Beside an outlier's name, "covers" would be read as said of its data."""
    return None if run.assessment.outlier and verdict == "covers" else verdict


def _tally(comparison: Comparison) -> str:
    verdicts = Counter({row["run"]: row["verdict"] for row in comparison.rows()}.values())
    n = len(comparison.runs)
    if verdicts[None] == n:
        return "No simulations were fitted, so coverage is not measured."
    phrases = {
        "too narrow": "too narrow",
        "too wide": "too wide",
        "covers": "consistent with their labels",
        "undecided": "undecided",
        None: "not measured",
    }
    whose = "simulations' " * any(run.assessment.outlier for run in comparison.runs)
    if len(verdicts) == 1:
        return f"The {whose}contours are {phrases[next(iter(verdicts))]}{f' in all {n} runs' * (n > 1)}."
    *most, last = (f"{phrase} in {verdicts[verdict]}" for verdict, phrase in phrases.items() if verdicts[verdict])
    return f"Of {n} runs, the {whose}contours are {', '.join(most)} and {last}."


def _unfinished(name: str, run: StoredRun) -> str:
    state = f"{name} is unfinished ({run.state}), with {run.n:,} of {run.n_requested:,} simulations"
    return f"{state}, so its numbers may change. {run.error or ''}"


def _calibration(drawing: Drawing, comparison: Comparison) -> list[Block]:
    if not (pictures := gallery(drawing.curves_of(comparison.runs))):
        return []
    tables = listing(filled(comparison.tables()[0].rows), comparison)
    numbers = Section(
        "differences-in-coverage", "Against the first run", [*tables, Words(_READING_COMPARISON, "guide")], True
    )
    moved = listing(comparison.tables()[2], Result(content=comparison.mean_shifts))
    shifts = [Section("mean-shifts", "Mean shifts", moved, True)] if moved else []
    return [*pictures, Words(_READING_CURVES, "guide"), numbers, *shifts]


def _contours(drawing: Drawing, comparison: Comparison) -> list[Block]:
    runs = comparison.runs
    shown = _first_and_worst(comparison, _MOST_CONTOUR_PANELS)
    pictures = gallery(drawing.contours_of(shown))
    intervals = overview.regions(runs, 1, PUBLISHED_LEVELS, is_short=True)
    table = told(intervals)
    if not pictures:
        return table
    is_corrected = any(
        run.is_measurable and run.assessment.is_correctable and not run.assessment.obstacle for run in shown
    )
    guide = _READING_CONTOURS if is_corrected else _READING_NOMINAL
    choice = f" These are the first run and the {len(shown) - 1} furthest from their labels." * (len(shown) < len(runs))
    return [
        *pictures,
        Words(guide + choice, "guide"),
        *(
            [Section("intervals", "Intervals", table, folded=True)]
            if len(intervals.tables()[0].rows) > _MOST_INTERVALS
            else table
        ),
        Section("best-fits", "Best fits", listing(comparison.tables()[1]), folded=True),
    ]


def _every_truth(
    drawing: Drawing, runs: Sequence[StoredRun], detailed: Sequence[StoredRun], checks: Mapping[int, Finding]
) -> list[Block]:
    blocks: list[Block] = []
    for name, run in zip(short_names(runs), runs, strict=True):
        if not (results := every_truth_results(run)):
            continue
        content = [Words(line) for result in results for line in result.summary().splitlines()]
        check = checks.get(run.id) if run.verdict else None
        if check and not any(check.title in each.text for each in content):
            content.append(Words(check.title))
        figures = chain(drawing.maps_of(run), finding_figures(check).items() if check else ())
        pictures = gallery(figures) if run in detailed else []
        tables = [block for result in results for table in result.tables() for block in listing(table)]
        blocks.append(Section(f"every-truth-{run.id}", name, [*content, *pictures, *tables], folded=not pictures))
    return blocks


def _each_run(drawing: Drawing, runs: Sequence[StoredRun], detailed: Sequence[StoredRun]) -> list[Block]:
    blocks: list[Block] = []
    if len(detailed) < len(runs):
        choice = f"Figures are drawn for the first run and the {len(detailed) - 1} furthest from their labels."
        blocks.append(Words(f"{choice} A report on fewer runs has the others.", "guide"))
    for name, run in zip(short_names(runs), runs, strict=True):
        description = show(run, store=run.store)
        *tables, _ = description.tables()
        content = [
            *(Words(line) for line in description.summary().splitlines() if line),
            *(gallery(drawing.of_run(run)) if run in detailed else ()),
            *(block for table in tables for block in listing(filled(table.rows, table.title))),
            *_diagnostics(run),
            *listing(_pairs("tag", run.tags, "Tags")),
            *listing(_pairs("setting", settings_of(run), "Settings")),
        ]
        verdict = _badge(run, description.coverage.verdict) if description.coverage else None
        blocks.append(Section(f"run-{run.id}", name, content, folded=len(runs) > 1, verdict=verdict))
    return blocks


def _diagnostics(run: StoredRun) -> list[Block]:
    """SBC and TARP where they apply, and the health of fits that were made from samples."""
    if not run.is_measurable or run.n == run.n_failed:
        return []
    if run.truths_from_fitted_prior:
        return told(diagnose(run, store=run.store))
    return told(health(run, store=run.store)) if run.is_sampled else []


def _pairs(noun: str, values: dict[str, str], title: str) -> Table:
    return Table([{noun: key, "value": value} for key, value in values.items()], title)


def _provenance(runs: Sequence[StoredRun]) -> list[Block]:
    records = [
        {
            "run": name,
            "number": run.id,
            "state": run.state,
            "created": run.created,
            "fitted by": run.source,
            "simulation set": run.simulation_set_id,
            "identity": run.identity[:12],
            "tags": run.tags or None,
            "note": run.note or None,
        }
        for name, run in zip(short_names(runs), runs, strict=True)
    ]
    files = _with_runs(runs, "input", "sha256", [run.inputs for run in runs])
    versions = _with_runs(runs, "package", "version", [run.versions for run in runs])
    return [
        *listing(filled(records, "Runs")),
        *listing(Table(files, "Inputs")),
        *listing(Table(versions, "Software")),
    ]


def _with_runs(runs: Sequence[StoredRun], key: str, value: str, tables: Sequence[dict[str, str]]) -> list[Row]:
    """Each distinct entry once, with the numbers of the runs that have it."""
    users: dict[tuple[str, str], list[int]] = {}
    for run, table in zip(runs, tables, strict=True):
        for entry in table.items():
            users.setdefault(entry, []).append(run.id)
    return [
        {key: entry[0], value: entry[1], "runs": "all" if len(numbers) == len(runs) else numbers}
        for entry, numbers in users.items()
    ]
