"""What uncertain redshift distributions do to coverage (Sellentin & Starck 2019, section 3.5)."""

import numpy as np

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.comparison import difference_text
from covertrack.analysis.jobs.run import run
from covertrack.analysis.levels import HEADLINE_LEVELS, coverage_cells, optional_percent, percent
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.loading import ExperimentLike, origin
from covertrack.tracker.experiment.planning import setup_of
from covertrack.tracker.models.shear.model import ShearModel
from covertrack.tracker.models.shear.redshifts import realise
from covertrack.tracker.models.shear.settings import RedshiftSettings
from covertrack.tracker.store.opening import StoreLike

_MOST_MEASURED, _MOST_DRAWN = 1000, 8


def redshift_errors(
    experiment: ExperimentLike, *, workers: int | None = None, progress: bool = False, store: StoreLike = None
) -> Result:
    """Run the scenarios that change n(z), and set their coverage beside that of the first one that does not.

    There is a row for each scenario and level, with the mean and the scatter of each bin's change of mean redshift.
    """
    setup = setup_of(experiment)
    given = {each.name: dict(each).get("redshifts") for each in setup.experiment.scenarios}
    changing = {name: settings for name, settings in given.items() if settings}
    reference = next((name for name in given if name not in changing), None)
    model = setup.built.model if setup.built else None
    if not (changing and reference and setup.experiment.simulations and isinstance(model, ShearModel)):
        raise InputError(
            f"{origin(experiment)} needs the shear model, [simulations], a scenario with a key such as "
            'redshifts = { noise = "bootstrap" }, and one without.'
        )
    comparison = run(experiment, scenarios=[reference, *changing], workers=workers, progress=progress, store=store)
    seed = setup.experiment.seed
    changes = {name: _changes(model, settings, seed) for name, settings in changing.items()}
    scenario_of = {each.title: each.scenario for each in comparison.runs}
    rows = [row | changes.get(scenario_of[row["run"]], {}) for row in comparison.rows()]
    headline = [row for row in rows if row["level"] == HEADLINE_LEVELS[0]]
    curves = {each.scenario: measuring.measurement_of(each).curves[0] for each in comparison.runs}
    return Result(
        kind="redshift-errors",
        words=_in_words(headline),
        method="Simulation i takes realisation i of n(z), in turn.",
        inputs={"experiment": setup.experiment.name, "scenarios": [reference, *changing]},
        content=rows,
        drawing={
            "curves": {name: [each.levels, each.coverage, each.lower, each.upper] for name, each in curves.items()},
            "first_bin": _first_bin(model, next(iter(changing.values())), seed),
        },
        shown=[Table(list(map(_for_people, headline)))],
        run_ids=tuple(each.id for each in comparison.runs),
    ).saved(store)


def _changes(model: ShearModel, settings: RedshiftSettings, seed: int) -> Row:
    def means(settings: RedshiftSettings, realisation: int) -> list[float]:
        return [np.average(z, weights=weights) for z, weights in realise(model.sources, settings, realisation, seed)]

    count = model.n_realisations(settings)
    moves = np.subtract(
        [means(settings, each) for each in range(min(count, _MOST_MEASURED))], means(RedshiftSettings(), 0)
    )
    return {"realisations": count, "mean_z_shift": moves.mean(axis=0), "mean_z_scatter": moves.std(axis=0)}


def _first_bin(model: ShearModel, settings: RedshiftSettings, seed: int) -> list[Row]:
    """The release's n(z), then some realisations."""
    chosen = [
        (RedshiftSettings(), 0),
        *((settings, each) for each in range(model.n_realisations(settings))[:_MOST_DRAWN]),
    ]
    bins = [realise(model.sources, *each, seed)[0] for each in chosen]
    edges = np.linspace(0, model.sources[0].bin.z[-1], 281)
    below = [np.interp(edges, z, weights.cumsum() - weights / 2) / weights.sum() for z, weights in bins]
    return [{"z": (edges[1:] + edges[:-1]) / 2, "density": np.diff(each) / edges[1]} for each in below]


def _for_people(row: Row) -> Row:
    moves = {
        f"{key} of mean z": np.round(row[f"mean_z_{key}"], 3) + 0
        for key in ("shift", "scatter")
        if "realisations" in row
    }
    heading = {"run": row["run"], "realisations": row.get("realisations")}
    return heading | coverage_cells(row) | {"change": difference_text(row)} | moves


def _in_words(rows: list[Row]) -> str:
    first, level = rows[0], percent(rows[0]["level"])
    worst = min(rows[1:], key=lambda row: np.inf if row["coverage"] is None else row["coverage"])
    return (
        f"The {level} region covers {optional_percent(first['coverage'])} in {first['run']}, where n(z) is known. "
        f"The lowest with a changed n(z) is {optional_percent(worst['coverage'])}, in {worst['run']}."
    )
