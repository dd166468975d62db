"""Which figures a run, or several, have."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from matplotlib.figure import Figure

from covertrack.analysis.coverage import measuring
from covertrack.analysis.figures.calibration import calibration_figure, error_figure, marginals_figure
from covertrack.analysis.figures.contours import Panel, contour_figure, scenarios_figure, triangle_figure
from covertrack.analysis.figures.registry import finding_figures
from covertrack.analysis.figures.scenarios import ranking_figure, sweep_figure
from covertrack.analysis.figures.style import checked_formats, save_figures
from covertrack.analysis.levels import checked_levels
from covertrack.analysis.output.overview import PUBLISHED_LEVELS, observed_contours
from covertrack.analysis.runs.selection import file_stem, findings_about, short_names
from covertrack.analysis.runs.sweeps import sweeps_among
from covertrack.tracker.errors import InputError
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import Measurement
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.arrays import load_posterior
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.findings import load_findings
from covertrack.tracker.store.opening import StoreLike, open_store
from covertrack.tracker.store.runs import RunLike, find_runs

# Unless they are asked for by name, more parameters get their intervals alone.
_LARGEST_TRIANGLE = 4
_PANELS_PER_PAGE = 24
_SCENARIOS_PER_PAGE = 12
_MOST_RANKED = 150
_PRINT_DPI = 200

Drawn = Iterator[tuple[str, Figure]]


@dataclass(frozen=True)
class Drawing:
    """Draws from a store, with the user's choice of parameters and of contour levels."""

    store: Store
    params: Sequence[str] | None = None
    levels: Sequence[float] = PUBLISHED_LEVELS

    def of_run(self, run: Run) -> Drawn:
        """Its calibration curves, observed contours, SBC and TARP, where it has them."""
        if not (regions := self._regions(run)):
            return
        if measuring.is_measurable(run):
            curves = [each for each in measuring.measurement_of(self.store, run).curves if each.parameters in regions]
            quantity = f"Coverage in {run.n:,} simulations{_pooling([run])}"
            title = run.title + f", counting {run.n_failed:,} failed as misses" * bool(run.n_failed)
            yield "calibration", marginals_figure(curves, run.labels, title, quantity)
        yield from self._observed(run, regions)
        if run.truths_from_fitted_prior:
            from covertrack.analysis.figures import diagnostics

            yield from diagnostics.run_figures(self.store, run, self.params).items()

    def maps_of(self, run: Run) -> Drawn:
        """Its Neyman regions and its coverage map, if its truths vary."""
        if (regions := self._regions(run)) and not measuring.has_one_calibration(run):
            from covertrack.analysis.figures.every_truth import every_truth_figures

            yield from every_truth_figures(self.store, run, self.params and regions[0]).items()

    def curves_of(self, runs: Sequence[Run]) -> Drawn:
        """Scenarios overlaid, and ranked."""
        measured = self._measured(runs)
        if len(measured) > 1:
            names = short_names([run for run, _ in measured])
            usual = measured[0][1].curves[0].parameters
            curves = {
                name + _other_than(usual, each.curves[0].parameters) + _pooling([run]): each.curves[0]
                for name, (run, each) in zip(names, measured, strict=True)
            }
            yield "comparison", calibration_figure(curves)
            if len(curves) <= _MOST_RANKED:
                yield "ranking", ranking_figure(curves, [each.verdict for _, each in measured])

    def sweeps_of(self, runs: Sequence[Run]) -> Drawn:
        measured = self._measured(runs)
        curves = {run.id: each.curves[0] for run, each in measured}
        for sweep in sweeps_among([run for run, _ in measured]):
            yield f"sweep-{sweep.key}", sweep_figure(sweep, curves, _pooling(sweep.series[0].runs))

    def contours_of(self, runs: Sequence[Run]) -> Drawn:
        """The marginal that most of the runs have, side by side."""
        flat = {run.id: [region for region in self._regions(run) if len(region) <= 2] for run in runs}
        widest = Counter(regions[0] for regions in flat.values() if regions).most_common(1)
        panels = {
            name: marginal
            for name, run in zip(short_names(runs), runs, strict=True)
            for region, _ in widest
            if region in flat[run.id]
            for marginal in self._marginals(run, [region])
        }
        named = list(panels.items())
        labels = {name: label for run in runs for name, label in run.labels.items()}
        for suffix, page in _pages(len(named) if len(named) > 1 else 0, _SCENARIOS_PER_PAGE):
            yield f"contours{suffix}", scenarios_figure(dict(named[page]), named[0], labels)

    def error_of(self, runs: Sequence[Run]) -> Drawn:
        for run, measurement in self._measured(runs[:1]):
            yield "coverage-error", error_figure(measurement.curves[0], run.title)

    def _observed(self, run: Run, regions: list[Region]) -> Drawn:
        singles: list[Region] = [region for region in regions if len(region) == 1]
        if len(singles) > _LARGEST_TRIANGLE and self.params is None:
            regions = singles
        elif len(singles) <= 2:
            regions = regions[:1]
        marginals = self._marginals(run, regions)
        if len({len(each.density.parameters) for each in marginals}) > 1:
            yield "contours", triangle_figure(marginals, run.labels, run.title)
        else:
            for suffix, page in _pages(len(marginals), _PANELS_PER_PAGE):
                yield f"contours{suffix}", contour_figure(marginals[page], run.labels, run.title)

    def _regions(self, run: Run) -> list[Region]:
        """One or two chosen parameters mean that marginal alone, and more mean all marginals among them."""
        if self.params is None:
            return list(run.regions)
        chosen = set(self.params)
        return [each for each in run.regions if (set(each) <= chosen if len(chosen) > 2 else set(each) == chosen)]

    def _measured(self, runs: Sequence[Run]) -> list[tuple[Run, Measurement]]:
        """Each with its widest chosen curve alone."""
        found = []
        for run in runs:
            if (regions := self._regions(run)) and measuring.is_measurable(run):
                whole = measuring.measurement_of(self.store, run)
                curve = whole.curves[run.regions.index(regions[0])]
                found.append((run, Measurement((curve,), whole.confidence, whole.verdict, whole.explanation)))
        return found

    def _marginals(self, run: Run, regions: Sequence[Region]) -> list[Panel]:
        if (posterior := load_posterior(self.store, run)) is None:
            return []
        found = observed_contours(self.store, run, posterior, regions, self.levels)
        return [Panel(posterior.densities[region], own, run.truth or {}) for region, own in found.items()]


def _other_than(usual: Region, own: Region) -> str:
    """Marks a curve that is of another marginal than the first."""
    return "" if own == usual else f" ({', '.join(own) if len(own) <= 2 else f'{len(own)} parameters'})"


def _pooling(runs: Sequence[Run]) -> str:
    """Marks coverage that is only an average over chosen truths."""
    return "" if all(map(measuring.has_one_calibration, runs)) else " (pooled)"


def _pages(n: int, most: int) -> Iterator[tuple[str, slice]]:
    for page, start in enumerate(range(0, n, most), start=1):
        yield f"-{page}" if page > 1 else "", slice(start, start + most)


def run_figures(store: Store, run: Run) -> dict[str, Figure]:
    """What MLflow shows of a run."""
    drawing = Drawing(store)
    return dict(chain(drawing.of_run(run), drawing.maps_of(run)))


def _all_figures(
    store: Store, runs: RunLike | Iterable[RunLike], params: Sequence[str] | None, levels: Sequence[float]
) -> Drawn:
    found = find_runs(store, runs)
    params = [params] if isinstance(params, str) else params
    for name in params or ():
        if not any((name,) in run.regions for run in found):
            measuring.region_of(max(found, key=lambda run: len(run.regions)), [name])
    drawing = Drawing(store, params, checked_levels(levels).tolist())
    for run in found:
        own = chain(drawing.of_run(run), drawing.maps_of(run))
        yield from ((f"{file_stem([run])}-{name}", figure) for name, figure in own)
    for draw in (drawing.curves_of, drawing.sweeps_of, drawing.contours_of, drawing.error_of):
        yield from ((f"{file_stem(found)}-{name}", figure) for name, figure in draw(found))
    for stored in findings_about(store, found):
        yield from _of_finding(stored.id, finding_figures(stored.finding))


def _of_finding(number: int, drawn: dict[str, Figure]) -> Drawn:
    return ((f"finding-{number}-{name}", figure) for name, figure in drawn.items())


def _asked_for(
    runs: RunLike | Iterable[RunLike],
    findings: Sequence[int],
    params: Sequence[str] | None,
    levels: Sequence[float] | None,
    store: StoreLike,
) -> Drawn:
    store = open_store(store)
    stored = {each.id: each.finding for each in load_findings(store)} if findings else {}
    for number in findings:
        if number not in stored:
            raise InputError(f"{store.path} has no finding {number}. `covertrack findings` lists them.")
    if runs or not findings:
        yield from _all_figures(store, runs, params, PUBLISHED_LEVELS if levels is None else levels)
    for number in findings:
        yield from _of_finding(number, finding_figures(stored[number]))


def figures(
    runs: RunLike | Iterable[RunLike] = (),
    *,
    params: Sequence[str] | None = None,
    levels: Sequence[float] | None = None,
    findings: Sequence[int] = (),
    store: StoreLike = None,
) -> dict[str, Figure]:
    """Matplotlib figures by name: each run's own, those that compare the runs, and those of findings about them.

    Parameters
    ----------
    params : one or two parameters for that marginal alone, or more for a triangle of them.
    levels : of the contours; by default 68% and 95%.
    findings : the numbers of further findings to draw, such as forecasts that rest on no run.
    """
    return dict(_asked_for(runs, findings, params, levels, store))


def plot(
    runs: RunLike | Iterable[RunLike] = (),
    folder: str | Path = "figures",
    *,
    params: Sequence[str] | None = None,
    levels: Sequence[float] | None = None,
    findings: Sequence[int] = (),
    formats: Sequence[str] = ("png",),
    store: StoreLike = None,
) -> list[Path]:
    """Write `figures` to a folder as PNG, PDF or SVG, and return the files."""
    formats = checked_formats(formats)
    paths = [
        path
        for name, figure in _asked_for(runs, findings, params, levels, store)
        for path in save_figures({name: figure}, Path(folder), formats, _PRINT_DPI)
    ]
    if not paths:
        raise InputError("There is nothing to draw: no fitted simulations, observed posterior or finding with figures.")
    return paths
