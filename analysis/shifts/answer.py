"""The `shifts` job."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from covertrack.analysis.jobs.sync import mirror_of, update_mirror
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row
from covertrack.analysis.shifts import telling, writing
from covertrack.analysis.shifts.cuts import find_cut
from covertrack.analysis.shifts.fits import Fitter, Noiseless
from covertrack.analysis.shifts.judging import Judge, Judged
from covertrack.tracker.errors import FitError, InputError, check_between, suggestion
from covertrack.tracker.experiment.loading import ExperimentLike, origin
from covertrack.tracker.experiment.noiseless import at_one_truth
from covertrack.tracker.experiment.planning import PlannedRun, located, setup_of
from covertrack.tracker.experiment.scenarios import Scenario
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.progress import progress_bar
from covertrack.tracker.records.measurements import SHIFTS
from covertrack.tracker.running.editions import plan_in
from covertrack.tracker.running.emulating import centred, emulated
from covertrack.tracker.store.opening import StoreLike, open_store


@dataclass(frozen=True, kw_only=True)
class Shifts(Result):
    """A row for each scenario and marginal.

    Attributes
    ----------
    passes : by scenario; None for one that could not be judged.
    largest_scales : for each scenario with a systematic, the multiple of it that meets the tolerance.
    cut : the scenario with the cut that was found, as a table of the experiment.
    """

    passes: dict[str, bool | None]
    largest_scales: dict[str, float]
    cut: dict[str, Any] | None


def shifts(
    experiment: ExperimentLike,
    *,
    params: Sequence[str] | None = None,
    tolerance: float = 0.3,
    scenarios: Sequence[str] = (),
    at: Mapping[str, float] | None = None,
    cut: str | None = None,
    save: str | PathLike[str] | None = None,
    mirror: bool = True,
    progress: bool = False,
    store: StoreLike = None,
) -> Shifts:
    """Fit each scenario's noiseless data: how many sigmas it moves the fit, and how large its systematic may be.

    Parameters
    ----------
    params : these alone and in each pair; by default those that the experiment measures.
    tolerance : the largest shift of the mean that passes, in sigmas.
    scenarios : only these, beside the first.
    at : values in place of the truths.
    cut : a scenario with a systematic. Find the cut of its data that passes at the least loss of precision.
    save : a file to append that cut to as a scenario, such as the experiment file.
    """
    check_between("tolerance", [tolerance], high=100)
    setup, at = setup_of(experiment), dict(at or {})
    if not all(map(math.isfinite, at.values())):
        raise InputError("A truth must be a finite number.")
    params = list(dict.fromkeys([params] if isinstance(params, str) else params)) if params else None
    scenarios = [scenarios] if isinstance(scenarios, str) else scenarios
    with threadpool_limits(1, "blas"):
        with located(origin(experiment)):
            _check_names(setup, params or (), at, [*scenarios, *filter(None, [cut])])
            names = [*scenarios, cut] if scenarios else ()
            setup = emulated(
                centred(setup, None, progress), partial(_at_one_truth, names, at, params), progress=progress
            )
        cases = _cases(setup, origin(experiment), names, at)
        to_cut = _to_cut(setup, cases, cut, save)
        store = open_store(store, create=True)
        if mirror and (target := mirror_of(store)) is not None:
            target.start()
        identities = [plan_in(store, PlannedRun(setup, each.scenario)).identity for each in cases]
        judge = Judge(Fitter(setup, cases[0], params), tolerance)
        judged, found = _judge_all(judge, cases, to_cut, progress)
    table = writing.scenario_table(found.case.scenario, setup.file and setup.file.parent) if found else None
    inputs = {"experiment": setup.experiment.name, "params": params, "tolerance": tolerance, "at": at, "cut": cut}
    words = [*telling.summary(judged, tolerance), *telling.about_cut(judged, cut, found, table)]
    answer = _answer(setup, [*judged, *filter(None, [found])], words, inputs | {"identities": identities}, table)
    answer.saved(store)
    if save is not None and table:
        writing.append_scenario(Path(save), table)
    if mirror:
        update_mirror(store, ())
    return answer


def _check_names(setup: Setup, params: Sequence[str], at: Mapping[str, float], scenarios: Sequence[str]) -> None:
    for kind, names, known in (
        ("parameter", params, [*setup.parameters, *setup.derived]),
        ("sampled parameter", at, setup.parameters),
        ("scenario", scenarios, [each.name for each in setup.experiment.scenarios]),
    ):
        for name in (each for each in names if each not in known):
            raise InputError(f"there is no {kind} '{name}'. {suggestion(name, known)}")


def _cases(setup: Setup, place: str, names: Sequence[str | None], at: Mapping[str, float]) -> list[Noiseless]:
    cases: list[Noiseless] = []
    for scenario in _chosen(setup, names):
        with located(f"{place}, scenario '{scenario.name}'"):
            cases.append(Noiseless.of(setup, scenario, at))
    return cases


def _chosen(setup: Setup, names: Sequence[str | None]) -> list[Scenario]:
    first, *others = setup.experiment.scenarios
    return [first, *(each for each in others if not names or each.name in names)]


def _at_one_truth(
    names: Sequence[str | None], at: Mapping[str, float], params: Sequence[str] | None, setup: Setup
) -> Iterator[PlannedRun]:
    """The runs whose mocks' posteriors hold those of the noiseless data."""
    measuring = setup.changed(measure=tuple(params)) if params else setup
    for scenario in _chosen(setup, names):
        (planned := PlannedRun(at_one_truth(measuring, scenario, at), scenario)).check()
        yield planned


def _to_cut(
    setup: Setup, cases: Sequence[Noiseless], name: str | None, save: str | PathLike[str] | None
) -> Noiseless | None:
    """Whatever would stop a cut from being found or saved is raised before the first fit."""
    if name is None:
        if save is not None:
            raise InputError("Only a cut can be saved. Name the scenario to cut, with --cut.")
        return None
    if setup.experiment.likelihood or setup.experiment.pipeline:
        raise InputError("A cut needs a [model] and a covariance, not your own likelihood or pipeline.")
    case = next(each for each in cases if each.scenario.name == name)
    if not case.differs_from(cases[0]):
        raise InputError(f"'{name}' has the same data as the first scenario, so there is no systematic to cut away.")
    if save is not None:
        writing.check_room(Path(save), _name_of_cut(setup, name))
    return case


def _name_of_cut(setup: Setup, name: str) -> str:
    taken = {each.name for each in setup.experiment.scenarios}
    names = (f"{name}-cut{f'-{number}' * (number > 1)}" for number in range(1, len(taken) + 2))
    return next(each for each in names if each not in taken)


def _judge_all(
    judge: Judge, cases: Sequence[Noiseless], to_cut: Noiseless | None, progress: bool
) -> tuple[list[Judged], Judged | None]:
    judged, found = [], None
    with progress_bar("Fitting noiseless data", len(cases) + (to_cut is not None), progress) as advance:
        for case in cases:
            judged.append(judge(case))
            if judged[0].failure:
                raise FitError(f"{judged[0].run}: the noiseless data could not be fitted: {judged[0].failure}")
            advance(1)
        if not any(each.rows for each in judged):
            raise InputError("None of the parameters to measure is free in any scenario. Name others with --params.")
        if to_cut is not None and any(each.case is to_cut and each.passes is False for each in judged):
            name = _name_of_cut(judge.fitter.setup, to_cut.scenario.name)
            cut = find_cut(judge.fitter, to_cut, judge.tolerance, name)
            found = judge(cut) if cut else None
    return judged, found


def _answer(
    setup: Setup, judged: Sequence[Judged], words: Sequence[str], inputs: Row, table: dict[str, Any] | None
) -> Shifts:
    rows = [row for each in judged for row in each.rows or [each.heading]]
    if table:
        rows = [
            row | {"scenario": writing.scenario_text(table) if row["run"] == judged[-1].run else None} for row in rows
        ]
    labels = setup.labels
    drawing = {"labels": labels, "regions": telling.most_moved(judged), "tolerance": inputs["tolerance"]}
    return Shifts(
        kind=SHIFTS,
        words="\n".join(words),
        content=rows,
        shown=telling.tables(judged),
        inputs=inputs,
        drawing=drawing | {"about": inputs["identities"], "experiment": setup.experiment.name},
        metrics=telling.metrics(judged),
        passes={each.name: each.passes for each in judged},
        largest_scales={each.name: each.allowance.scale for each in judged if each.allowance},
        cut=table,
    )
