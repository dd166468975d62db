"""Debiasing: coverage as the scatter of B grows, and the corrected contours beside the marginalised ones."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from covertrack.analysis.covariance.marginalise import Marginaliser
from covertrack.analysis.covariance.study import DRAWN_LEVELS, Study, outlines
from covertrack.analysis.coverage import measuring
from covertrack.analysis.jobs.run import run
from covertrack.analysis.levels import HEADLINE_LEVELS, coverage_cells, optional_percent, percent
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table, filled, table_of
from covertrack.analysis.stats.biasing import relative_scatter
from covertrack.analysis.stats.outlines import credible_outline
from covertrack.tracker.errors import FitError, InputError, check_between
from covertrack.tracker.experiment.covariances import bias_factors
from covertrack.tracker.experiment.loading import ExperimentLike, load_experiment, origin
from covertrack.tracker.experiment.scenarios import Bias, Scenario
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.measurements import Curve
from covertrack.tracker.store.opening import StoreLike

_log = logging.getLogger(__name__)


def bias_sweep(
    experiment: ExperimentLike,
    *,
    best_fits: int = 200,
    workers: int | None = None,
    progress: bool = False,
    store: StoreLike = None,
) -> Result:
    """Run the scenarios that draw B, and sum them up by sigma: r, coverage, corrected level and best fits.

    Several draws of one sigma give the mean coverage and the median corrected level. The observed posterior
    without B is corrected by that level, and marginalised over B (eq. 3.24) for comparison.

    Parameters
    ----------
    best_fits : how many B of each sigma the observed data are fitted with.
    """
    check_between("number of best fits", [best_fits], 1, 10_001)
    reference, biased = _scenarios(experiment)
    study = Study.unbiased(experiment, reference.name)
    if study.planned.source is None:
        raise InputError(f"{origin(experiment)} has no [simulations], so there is no coverage. Add count = 10000.")
    names = [each.name for each in (reference, *biased)]
    runs = run(experiment, scenarios=names, workers=workers, progress=progress, store=store).runs
    groups: dict[tuple[float, bool], list[Curve]] = defaultdict(list)
    for scenario, each in zip((reference, *biased), runs, strict=True):
        key = (scenario.bias.sigma or 0, scenario.bias.redraw) if scenario.bias else (0, False)
        groups[key].append(measuring.measurement_of(each).curves[each.regions.index(study.region)])
    posterior, marginaliser = runs[0].posterior(), Marginaliser(study)
    rows, drawn = [], []
    for (sigma, redraw), curves in sorted(groups.items()):
        own = _coverage_rows(sigma, redraw, curves)
        drawing: Row = {"sigma": sigma, "r": own[0]["r"], "redraw": redraw, "levels": curves[0].levels}
        drawing["coverage"] = np.percentile([each.coverage for each in curves], [0, 50, 100], axis=0)
        if posterior is not None:
            drawing |= _add_regions(own, posterior.densities[study.region], marginaliser)
            drawing |= _add_best_fits(own, study, best_fits)
        rows += own
        drawn.append(drawing)
    answer = Result(
        kind="bias-sweep",
        words="\n".join(_in_words(row, study) for row in rows if row["level"] == HEADLINE_LEVELS[0]),
        method="The mean coverage and the median corrected level of each sigma's draws of B.",
        inputs={"scenarios": names, "best_fits": best_fits},
        content=rows,
        drawing={"sigmas": drawn, "plain": outlines(posterior.densities[study.region]) if posterior else []},
        shown=_tables(rows),
        run_ids=tuple(each.id for each in runs),
    )
    return study.recorded(answer, store)


def _scenarios(experiment: ExperimentLike) -> tuple[Scenario, list[Scenario]]:
    """The first scenario that draws B with all others like it, and the one that differs only in having no B."""
    loaded = load_experiment(experiment)
    drawing = [each for each in loaded.scenarios if each.bias is not None and each.bias.sigma]
    if not drawing:
        raise InputError(f"{origin(experiment)} draws no B. Add a scenario with sweep.bias.sigma = [0.05, 0.1, 0.25].")

    def rest(scenario: Scenario) -> str:
        return repr(scenario.model_copy(update={"name": "", "bias": None}))

    alike = [each for each in loaded.scenarios if rest(each) == rest(drawing[0])]
    reference = next((each for each in alike if each.bias is None), None)
    if reference is None:
        raise InputError(f"{origin(experiment)} needs a scenario like '{drawing[0].name}' but with no bias. Add one.")
    return reference, [each for each in alike if each.bias is not None and each.bias.sigma]


def _coverage_rows(sigma: float, redraw: bool, curves: Sequence[Curve]) -> list[Row]:
    r, r_diagonal = relative_scatter(sigma)
    rows = []
    for level in HEADLINE_LEVELS:
        place = list(curves[0].levels).index(level)
        coverages = [each.coverage[place] for each in curves]
        # A draw that no level corrects needs more than any other.
        corrected = float(np.median(np.nan_to_num([each.corrected[place] for each in curves], nan=np.inf)))
        rows.append(
            {"sigma": sigma, "r": r, "r_diagonal": r_diagonal, "redraw": redraw, "draws": len(curves), "n": curves[0].n}
            | {"level": level, "coverage": np.mean(coverages)}
            | {"coverage_scatter": np.std(coverages, ddof=1) if len(curves) > 1 else None}
            | {"corrected_level": corrected if corrected < 1 else None}
        )
    return rows


def _add_regions(rows: list[Row], density: Density, marginaliser: Marginaliser) -> Row:
    """Put the sizes of the corrected and marginalised regions in one sigma's rows, and return their outlines."""
    marginalised = None
    try:
        marginalised = marginaliser(rows[0]["sigma"]) if rows[0]["sigma"] else None
    except FitError as error:
        _log.warning("No marginalisation over B: %s", error)
    for row in rows:
        size, corrected = credible_outline(density, row["level"]).size, row["corrected_level"]
        row["corrected_size"] = corrected and credible_outline(density, corrected).size / size
        row["marginalised_size"] = marginalised and credible_outline(marginalised.density, row["level"]).size / size
        row["fewest_effective_samples"] = marginalised and marginalised.averages.effective_samples.min()
    levels = [row["corrected_level"] for row in rows if row["level"] in DRAWN_LEVELS and row["corrected_level"]]
    return {
        "corrected": outlines(density, levels),
        "marginalised": outlines(marginalised.density) if marginalised else [],
    }


def _add_best_fits(rows: list[Row], study: Study, count: int) -> Row:
    """Put the scatter of the observed best fit in one sigma's rows, and return the points."""
    sigma, setup = rows[0]["sigma"], study.planned.setup
    draws = [Bias(sigma=sigma, draw=draw) for draw in range(count if sigma else 1)]
    scales = np.array([bias_factors(each, setup.n_data or 0, setup.experiment.seed)[study.kept] for each in draws])
    fits = [study.named(point) for point in study.surface.best_fits(scales).points]
    for row in rows:
        row["best_fit_scatter"] = {name: np.std([fit[name] for fit in fits]) for name in fits[0]} if sigma else None
    return {"best_fits": [[fit[name] for name in study.region] for fit in fits]}


def _in_words(row: Row, study: Study) -> str:
    start = f"At sigma = {row['sigma']:g} (r = {row['r']:.2f})" if row["sigma"] else "Without B"
    start += ", with a new B for each simulation," if row["redraw"] else ""
    level = percent(row["level"])
    advice = f"; for {level} draw the {percent(row['corrected_level'])} one" if row["corrected_level"] else ""
    return f"{start} the {level} region of {', '.join(study.region)} covers {percent(row['coverage'])}{advice}."


def _tables(rows: list[Row]) -> list[Table]:
    lines = [
        {key: row[key] for key in ("sigma", "r", "draws")}
        | coverage_cells(row)
        | {"coverage scatter": optional_percent(row["coverage_scatter"])}
        for row in rows
    ]
    tables = [filled(lines, "Coverage")]
    if "best_fit_scatter" in rows[0]:
        keys = ("sigma", "corrected_size", "marginalised_size", "fewest_effective_samples", "best_fit_scatter")
        title = f"The observed data: sizes of the {percent(HEADLINE_LEVELS[0])} region, over its size without B"
        tables.append(table_of(rows[:: len(HEADLINE_LEVELS)], {key: key.replace("_", " ") for key in keys}, title))
    return tables
