"""Which figures a run, or several, have."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from covertrack.analysis import measuring
from covertrack.analysis.contours import contours_of
from covertrack.analysis.figures.calibration import calibration_figure, error_figure
from covertrack.analysis.figures.contours import contour_figure
from covertrack.analysis.figures.style import save_figures
from covertrack.tracker.errors import InputError
from covertrack.tracker.filenames import file_name
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.arrays import load_posterior
from covertrack.tracker.store.connection import Store, StoreLike, open_store
from covertrack.tracker.store.runs import RunLike, find_runs

_DRAWN_LEVELS = (0.68, 0.95)
_MOST_MARGINALS = 6


def run_figures(store: Store, run: Run, params: Sequence[str] | None = None) -> dict[str, Figure]:
    """A run's calibration curves and its observed contours, where it has them."""
    figures = {}
    regions = run.regions if params is None else (measuring.region_of(run, params),)
    measurement = measuring.measurement_of(store, run) if measuring.is_measurable(run) else None
    if measurement is not None:
        curves = {", ".join(each.parameters): each for each in measurement.curves if each.parameters in regions}
        figures["calibration"] = calibration_figure(curves, run.title)
    if (posterior := load_posterior(store, run)) is not None:
        drawable = [region for region in regions if region in posterior.densities]
        widest = [region for region in drawable if len(region) == len(drawable[0])][:_MOST_MARGINALS]
        marginals = [
            (posterior.densities[each], contours_of(posterior, measurement, each, _DRAWN_LEVELS)) for each in widest
        ]
        if marginals:
            figures["contours"] = contour_figure(marginals, run.truth or {}, run.labels, run.title)
    return figures


def figures(
    runs: RunLike | Iterable[RunLike], *, params: Sequence[str] | None = None, store: StoreLike = None
) -> dict[str, Figure]:
    """Matplotlib figures by name: each run's own, and for several runs their curves overlaid."""
    store = open_store(store)
    found = find_runs(store, runs)
    drawn: dict[str, Figure] = {}
    curves = {}
    for run in found:
        stem = f"{file_name(run.experiment)}-{file_name(run.scenario)}" + ("" if run.current else f"-{run.id}")
        drawn |= {f"{stem}-{name}": figure for name, figure in run_figures(store, run, params).items()}
        if measuring.is_measurable(run):
            place = run.regions.index(measuring.region_of(run, params))
            curves[run.title] = measuring.measurement_of(store, run).curves[place]
    if curves:
        stem = file_name(found[0].experiment)
        drawn[f"{stem}-coverage-error"] = error_figure(next(iter(curves.values())))
        if len(curves) > 1:
            drawn[f"{stem}-comparison"] = calibration_figure(curves)
    return drawn


def plot(
    runs: RunLike | Iterable[RunLike],
    folder: str | Path = "figures",
    *,
    params: Sequence[str] | None = None,
    formats: Sequence[str] = ("png",),
    store: StoreLike = None,
) -> list[Path]:
    """Write `figures` to a folder as PNG, PDF or SVG, and return the files."""
    drawn = figures(runs, params=params, store=store)
    if not drawn:
        raise InputError("There is nothing to draw: no fitted simulations and no observed posterior.")
    return save_figures(drawn, Path(folder), formats)
