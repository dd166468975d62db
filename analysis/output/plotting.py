"""Which figures a run, or several, have."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.assessment import stored_runs
from covertrack.analysis.coverage.diagnostics import diagnose, diagnosis_figures
from covertrack.analysis.coverage.neyman import Regions
from covertrack.analysis.coverage.regions import observed_regions
from covertrack.analysis.coverage.run_maps import RunMaps
from covertrack.analysis.coverage.shortlist import first_drawn, leading_curve, share_shown, shortlist, worst_curve
from covertrack.analysis.figures.calibration import calibration_figure, error_figure, marginals_figure
from covertrack.analysis.figures.contours import Panel, contour_figure, scenarios_figure, triangle_figure
from covertrack.analysis.figures.registry import finding_figures
from covertrack.analysis.figures.scenarios import ranking_figure, sweep_figure
from covertrack.analysis.figures.style import checked_formats, save_figures
from covertrack.analysis.levels import PUBLISHED_LEVELS, checked_levels
from covertrack.analysis.runs.selection import (
    file_stem,
    findings_about,
    shifts_without_runs,
    short_names,
    superseded_basis,
)
from covertrack.analysis.runs.sweeps import sweeps_among
from covertrack.analysis.stored_run import RunsLike, StoredRun
from covertrack.tracker.errors import InputError
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import Curve, Finding
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.findings import load_findings
from covertrack.tracker.store.opening import StoreLike, open_store
from covertrack.tracker.store.runs import RunLike, list_runs

# Unless they are asked for by name, more parameters get their intervals alone.
_LARGEST_TRIANGLE = 4
_PANELS_PER_PAGE = 24
_SCENARIOS_PER_PAGE = 12
_MOST_RANKED = 150
_PRINT_DPI = 200

Drawn = Iterator[tuple[str, Figure]]


class _Measured(NamedTuple):
    run: StoredRun
    verdict: str
    leading: Curve
    worst: Curve


@dataclass(frozen=True)
class Drawing:
    """Draws stored runs, with the user's choice of parameters and of contour levels."""

    params: Sequence[str] | None = None
    levels: Sequence[float] = PUBLISHED_LEVELS

    def of_run(self, run: StoredRun) -> Drawn:
        """Its calibration curves, observed contours, SBC and TARP, where it has them."""
        measurement = measuring.measurement_of(run) if run.is_measurable else None
        if not (regions := self._regions(run) if self.params else shortlist(run, measurement)):
            return
        share = "" if self.params else share_shown(run, regions)
        title = run.title + f", {share} (--params draws others)" * bool(share)
        if measurement:
            by_region = {each.parameters: each for each in measurement.curves}
            quantity = f"Coverage in {run.n:,} simulations{_pooling([run])}"
            failed = f", counting {run.n_failed:,} failed as misses" * bool(run.n_failed)
            curves = [by_region[each] for each in regions]
            yield "calibration", marginals_figure(curves, run.labels, title + failed, quantity)
        yield from self._observed(run, regions, title)
        # With other truths, SBC and TARP would mislead.
        if run.truths_from_fitted_prior and run.n > run.n_failed:
            yield from diagnosis_figures(diagnose(run, store=run.store), run.labels, self.params).items()

    def maps_of(self, run: StoredRun) -> Drawn:
        """Its Neyman regions and its coverage map, if its truths vary."""
        if run.has_one_calibration or not run.is_measurable or not (regions := self._regions(run)):
            return
        maps, first = RunMaps(run), regions[0] if self.params else first_drawn(run)
        if mapped := maps.of(first):
            from covertrack.analysis.figures.every_truth import neyman_figure
            from covertrack.analysis.figures.maps import map_figure

            posterior, wanted = run.posterior(), regions[:1] if self.params else shortlist(run)
            found = observed_regions(run, posterior, wanted, PUBLISHED_LEVELS, maps=maps) if posterior else Regions()
            if posterior and found.of_kind("neyman"):
                yield "neyman", neyman_figure(run, found.contours, posterior)
            yield "map", map_figure(run, mapped, first, found.of_kind("neyman"))

    def curves_of(self, runs: Sequence[StoredRun]) -> Drawn:
        """Scenarios overlaid, and ranked."""
        measured = self._measured(runs)
        if len(measured) > 1:
            names = [
                name + _pooling([each.run])
                for name, each in zip(short_names([each.run for each in measured]), measured, strict=True)
            ]
            usual = measured[0].leading.parameters
            leading = {
                name + _other_than(usual, each.leading.parameters): each.leading
                for name, each in zip(names, measured, strict=True)
            }
            yield (
                "comparison",
                calibration_figure(leading, f"Marginal of {', '.join(usual)}" * (not measured[0].run.is_one_figure)),
            )
            if len(measured) <= _MOST_RANKED:
                worst = {name: each.worst for name, each in zip(names, measured, strict=True)}
                yield "ranking", ranking_figure(worst, [each.verdict for each in measured])

    def sweeps_of(self, runs: Sequence[StoredRun]) -> Drawn:
        measured = self._measured(runs)
        curves = {each.run.id: each.worst for each in measured}
        for sweep in sweeps_among([each.run for each in measured]):
            series = [(each.name, each.values, [curves[run.id] for run in each.runs]) for each in sweep.series]
            of = {curve.parameters for _, _, own in series for curve in own}
            remark = f" ({', '.join(of.pop()) if len(of) == 1 else 'worst marginal'})" + _pooling(sweep.series[0].runs)
            yield f"sweep-{sweep.key}", sweep_figure(sweep.key, series, remark)

    def contours_of(self, runs: Sequence[StoredRun]) -> Drawn:
        """The marginal that most of the runs have, side by side."""
        flat = {run.id: [region for region in self._regions(run) if len(region) <= 2] for run in runs}
        firsts = (flat[run.id][0] if self.params else first_drawn(run) for run in runs if flat[run.id])
        widest = Counter(firsts).most_common(1) if len(runs) > 1 else []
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

    def error_of(self, runs: Sequence[StoredRun]) -> Drawn:
        for each in self._measured(runs[:1]):
            yield "coverage-error", error_figure(each.leading, each.run.title)

    def _observed(self, run: StoredRun, regions: list[Region], title: str) -> Drawn:
        extras = [each for each in regions if each in run.extras and len(regions) > 1]
        regions = [each for each in regions if each not in extras]
        singles: list[Region] = [region for region in regions if len(region) == 1]
        is_shortlist = run.has_many_marginals and self.params is None
        if len(singles) > _LARGEST_TRIANGLE and self.params is None:
            regions = singles
        elif len(singles) <= 2:
            regions = regions[:1]
        panels = self._marginals(run, [*regions, *extras])
        marginals = [each for each in panels if each.density.parameters not in extras]
        if len({len(each.density.parameters) for each in marginals}) > 1 and not is_shortlist:
            yield "contours", triangle_figure(marginals, run.labels, title)
        else:
            for suffix, page in _pages(len(marginals), _PANELS_PER_PAGE):
                yield f"contours{suffix}", contour_figure(marginals[page], run.labels, title)
        for suffix, page in _pages(len(derived := panels[len(marginals) :]), _PANELS_PER_PAGE):
            yield f"derived{suffix}", contour_figure(derived[page], run.labels, run.title)

    def _regions(self, run: StoredRun) -> list[Region]:
        """One or two chosen parameters mean that marginal alone, and more mean all marginals among them."""
        if self.params is None:
            return list(run.regions)
        chosen = set(self.params)
        return [each for each in run.regions if (set(each) <= chosen if len(chosen) > 2 else set(each) == chosen)]

    def _measured(self, runs: Sequence[StoredRun]) -> list[_Measured]:
        found = []
        for run in runs:
            if (regions := self._regions(run)) and run.is_measurable:
                whole = measuring.measurement_of(run)
                chosen = replace(whole, curves=tuple(each for each in whole.curves if each.parameters in regions))
                found.append(_Measured(run, whole.verdict, leading_curve(run, chosen), worst_curve(run, chosen)))
        return found

    def _marginals(self, run: StoredRun, regions: Sequence[Region]) -> list[Panel]:
        if (posterior := run.posterior()) is None:
            return []
        found = observed_regions(run, posterior, regions, self.levels).contours
        by_region = groupby(found, lambda each: each.parameters)
        return [Panel(posterior.densities[region], list(own), run.whole_truth) for region, own in by_region]


def _other_than(usual: Region, own: Region) -> str:
    """Marks a curve that is of another marginal than the first."""
    return "" if own == usual else f" ({', '.join(own) if len(own) <= 2 else f'{len(own)} parameters'})"


def _pooling(runs: Sequence[StoredRun]) -> str:
    """Marks coverage that is only an average over chosen truths."""
    return "" if all(run.has_one_calibration for run in runs) else " (pooled)"


def _pages(n: int, most: int) -> Iterator[tuple[str, slice]]:
    for page, start in enumerate(range(0, n, most), start=1):
        yield f"-{page}" if page > 1 else "", slice(start, start + most)


def run_figures(run: StoredRun) -> dict[str, Figure]:
    """What MLflow shows of a run."""
    drawing = Drawing()
    return dict(chain(drawing.of_run(run), drawing.maps_of(run)))


def _all_figures(found: Sequence[StoredRun], params: Sequence[str] | None, levels: Sequence[float]) -> Drawn:
    params = [params] if isinstance(params, str) else params
    for name in params or ():
        if not any((name,) in run.regions for run in found):
            max(found, key=lambda run: len(run.regions)).region_of([name])
    drawing = Drawing(params, checked_levels(levels).tolist())
    for run in found:
        own = chain(drawing.of_run(run), drawing.maps_of(run))
        yield from ((f"{file_stem([run])}-{name}", figure) for name, figure in own)
    for draw in (drawing.curves_of, drawing.sweeps_of, drawing.contours_of, drawing.error_of):
        yield from ((f"{file_stem(found)}-{name}", figure) for name, figure in draw(found))
    for stored in findings_about(found):
        yield from _of_finding(stored.id, stored.finding, found)


def _of_finding(number: int, finding: Finding, runs: Sequence[Run]) -> Drawn:
    drawn = finding_figures(finding, not superseded_basis(finding, runs))
    return ((f"finding-{number}-{name}", figure) for name, figure in drawn.items())


def _asked_for(
    runs: RunsLike,
    findings: Sequence[int],
    params: Sequence[str] | None,
    levels: Sequence[float] | None,
    shrink: bool,
    store: StoreLike,
) -> Drawn:
    store = open_store(store)
    stored = {each.id: each.finding for each in load_findings(store)} if findings else {}
    for number in findings:
        if number not in stored:
            raise InputError(f"{store.path} has no finding {number}. `covertrack findings` lists them.")
    runs = runs if isinstance(runs, RunLike) else list(runs)
    if alone := shifts_without_runs(store, runs):
        for each in alone:
            yield from _of_finding(each.id, each.finding, ())
    elif runs or not findings:
        yield from _all_figures(
            stored_runs(runs, store, shrink), params, PUBLISHED_LEVELS if levels is None else levels
        )
    for number in findings:
        yield from _of_finding(number, stored[number], list_runs(store, superseded=True))


def figures(
    runs: RunsLike = (),
    *,
    params: Sequence[str] | None = None,
    levels: Sequence[float] | None = None,
    findings: Sequence[int] = (),
    shrink: bool = False,
    store: StoreLike = None,
) -> dict[str, Figure]:
    """Matplotlib figures by name: each run's own, those that compare the runs, and those of findings about them.

    Parameters
    ----------
    params : one or two parameters for that marginal alone, or more for a triangle of them.
    levels : of the contours; by default 68% and 95%.
    findings : the numbers of further findings to draw, such as forecasts that rest on no run.
    shrink : as for `coverage`.
    """
    return dict(_asked_for(runs, findings, params, levels, shrink, store))


def plot(
    runs: RunsLike = (),
    folder: str | Path = "figures",
    *,
    params: Sequence[str] | None = None,
    levels: Sequence[float] | None = None,
    findings: Sequence[int] = (),
    shrink: bool = False,
    formats: Sequence[str] = ("png",),
    store: StoreLike = None,
) -> list[Path]:
    """Write `figures` to a folder as PNG, PDF or SVG, and return the files."""
    formats = checked_formats(formats)
    paths = [
        path
        for name, figure in _asked_for(runs, findings, params, levels, shrink, store)
        for path in save_figures({name: figure}, Path(folder), formats, _PRINT_DPI)
    ]
    if not paths:
        raise InputError("There is nothing to draw: no fitted simulations, observed posterior or finding with figures.")
    return paths
