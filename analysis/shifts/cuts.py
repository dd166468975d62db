"""Finding a scale cut: searched for on the linearised model, and confirmed by full fits."""

import logging
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr

from covertrack.analysis.shifts.fits import Fitter, Noiseless
from covertrack.analysis.stats.cutting import Chain, Cut, Linearised, cheapest_cut
from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.errors import FitError, InputError
from covertrack.tracker.experiment.covariances import with_free_offset
from covertrack.tracker.experiment.points import REFERENCE, SCALES, Columns, Selection, members
from covertrack.tracker.inference.problem import GaussianLikelihood

_log = logging.getLogger(__name__)

_GROUPING = ("likelihood", "statistic", "bin1", "bin2")
_MOST_STOPS = 40
_USUAL_ROUNDS, _MOST_ROUNDS = 3, 7
# Shares of the tolerance: where the first search aims, where later ones do, and what is close enough.
_FIRST_AIM, _MARGIN, _CLOSE = 0.995, 0.96, 0.9


@dataclass(frozen=True)
class _Group:
    """Points of one statistic and pair of bins, which are cut from one end of their ``scale``. Or one lone point."""

    positions: Integers
    keys: dict[str, Any]
    scale: str | None = None
    side: str = "below"

    def chain(self, columns: Columns, kept: Integers) -> Chain:
        values = columns[self.scale][self.positions] if self.scale else np.zeros(1)
        stops = np.append(np.flatnonzero(np.diff(values)) + 1, len(values))
        # Closer together near the start, where a cut is likely to lie.
        few = np.linspace(0, 1, _MOST_STOPS) ** 2 * (len(stops) - 1)
        stops = stops[np.unique(few.round().astype(int))] if len(stops) > _MOST_STOPS else stops
        return Chain(np.searchsorted(kept, self.positions), stops)

    def selection(self, depth: int, columns: Columns, kept: Integers) -> list[int | Selection]:
        """Its first points as a scenario would name them, or by number where its columns do not tell them apart."""
        keys, dropped = dict(self.keys), self.positions[:depth]
        if self.scale and depth < len(self.positions):
            keys[self.scale] = {
                self.side: _round_between(*sorted(columns[self.scale][self.positions[depth - 1 :][:2]]))
            }
        if self.scale and keys:
            selection = Selection.model_validate(keys)
            if set(kept[selection.among(columns)[kept]]) == set(dropped):
                return [selection]
        return list((dropped + 1).tolist())


def _round_between(low: float, high: float) -> float:
    """With as few digits as keep it well away from both."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 17))
    return next((each for each in rounded if abs(each - middle) < 0.4 * (high - low)), middle)


def _groups(columns: Columns, kept: Integers, from_small_scales: bool) -> list[_Group]:
    telling = [name for name in _GROUPING if name in columns and len(set(columns[name].tolist())) > 1]
    alike, groups = defaultdict(list), []
    for position in kept.tolist():
        scale = next((name for name in SCALES if name in columns and math.isfinite(columns[name][position])), None)
        if scale is None:
            groups.append(_Group(np.array([position]), {}))
            continue
        values = {name: columns[name][position] for name in telling}
        named = {name: str(each) for name, each in values.items() if isinstance(each, str) and each}
        bins = {name: int(each) for name, each in values.items() if not isinstance(each, str) and each > 0}
        alike[scale, tuple((named | bins).items())].append(position)
    for (scale, keys), positions in alike.items():
        rising = np.array(positions)[np.argsort(columns[scale][positions], kind="stable")]
        is_low_first = from_small_scales != (scale == "multipole")
        groups.append(
            _Group(rising[:: 1 if is_low_first else -1], dict(keys), scale, "below" if is_low_first else "above")
        )
    return groups


def _linearised(fitter: Fitter, case: Noiseless) -> Linearised:
    """By regression over the clean posterior, which needs no step size and never leaves the prior."""
    fit, assumed = fitter.fit(replace(case, data=fitter.first.data)), fitter.planned(case).assumptions
    likelihood, prior = assumed.observed_likelihood, assumed.prior
    assert isinstance(likelihood, GaussianLikelihood)
    theta = np.column_stack([fit.samples[name] for name in prior.parameters])
    values = np.column_stack([likelihood.model.predict(theta), *(fit.samples[name] for name in fit.measured)])
    usable = np.isfinite(values).all(axis=1)
    theta, values, unit = theta[usable], values[usable], theta.std(axis=0)
    slopes: Floats = np.linalg.lstsq((theta - theta.mean(axis=0)) / unit, values - values.mean(axis=0))[0].T.astype(
        float
    )
    n = len(likelihood.covariance)
    systematic = (case.data - fitter.first.data)[assumed.kept]
    # Each prior stands as a normal one of the same central 68%.
    sd = np.ptp(prior.quantiles(np.outer(ndtr([-1, 1]), np.ones(len(unit)))), axis=0) / 2 / unit
    correlation = np.eye(len(sd)) if prior.correlation is None else prior.correlation
    return Linearised(
        np.column_stack([slopes[:n], systematic]),
        likelihood.covariance,
        np.linalg.inv(correlation) / np.outer(sd, sd),
        slopes[n:],
        fit.places,
    )


def _with_reference(problem: Linearised, columns: Columns, kept: Integers) -> tuple[Linearised, Columns, Integers]:
    """The measurement that others are taken from becomes a last point, zero but for an offset that they all share."""
    if REFERENCE not in columns or not (sharing := np.isfinite(columns[REFERENCE][kept])).any():
        return problem, columns, kept
    like = kept[sharing][0]
    longer = {
        name: np.append(each, columns[REFERENCE if name == "redshift" else name][like])
        for name, each in columns.items()
    }
    covariance = with_free_offset(np.pad(problem.covariance, (0, 1)), np.append(sharing, True))
    problem = replace(problem, columns=np.pad(problem.columns, ((0, 1), (0, 0))), covariance=covariance)
    return problem, longer, np.append(kept, len(columns[REFERENCE]))


class _Search:
    """All groups are cut from the same end, lest the search balance one end's shift against the other's."""

    def __init__(self, fitter: Fitter, case: Noiseless, name: str) -> None:
        self._case, self._name, self._problem = case, name, _linearised(fitter, case)
        self._columns, self._kept = fitter.setup.columns, fitter.kept(case)
        if not fitter.planned(case).assumptions.cuts_reference:
            self._problem, self._columns, self._kept = _with_reference(self._problem, self._columns, self._kept)
        self._problem = self._problem.in_units_of_errors()
        ends = (True, False) if self._columns.keys() & SCALES else (True,)
        self._groupings = [_groups(self._columns, self._kept, end) for end in ends]
        self.uncut_shift = Cut.none(self._problem, []).shift

    def __call__(self, tolerance: float) -> tuple[Noiseless, float] | None:
        """The scenario with the best cut, and the shift that the linear model expects of it."""
        found = []
        for groups in self._groupings:
            chains = [each.chain(self._columns, self._kept) for each in groups]
            if cut := cheapest_cut(self._problem, chains, tolerance):
                found.append((cut, groups))
        if not found:
            return None
        cut, groups = min(found, key=lambda pair: pair[0].loss)
        drop = list(members(self._case.scenario.drop))
        for group, depth in zip(groups, cut.depths.tolist(), strict=True):
            drop += group.selection(depth, self._columns, self._kept) if depth else []
        scenario = self._case.scenario.model_copy(update={"name": self._name, "drop": tuple(drop)})
        return replace(self._case, scenario=scenario), cut.shift


def find_cut(fitter: Fitter, case: Noiseless, tolerance: float, name: str) -> Noiseless | None:
    """Of a scenario that fails. Each round takes two fits, and corrects the search's aim by what they show."""
    search, passing, aim = _Search(fitter, case, name), list[Noiseless](), _FIRST_AIM * tolerance
    if search.uncut_shift <= aim:
        aim = _MARGIN * tolerance * search.uncut_shift / fitter.bias(case).worst
    for done in range(1, _MOST_ROUNDS + 1):
        if (found := search(aim)) is None:
            break
        candidate, expected = found
        try:
            shift = fitter.bias(candidate).worst
        except (FitError, InputError) as error:
            _log.warning("A cut could not be fitted, so the search ends here: %s", error)
            break
        # The margin grows, since a shift that falls more slowly than the linear one would take many rounds.
        corrected = _MARGIN ** max(1, done - len(passing)) * tolerance * expected / max(shift, 1e-9)
        if shift <= tolerance:
            passing.append(candidate)
            if shift > _CLOSE * tolerance or corrected <= aim:
                break
        if passing and done >= _USUAL_ROUNDS:
            break
        aim = min(corrected, _MARGIN * search.uncut_shift)
    return min(passing, key=lambda each: np.log(list(fitter.fit(each).sd.values())).sum(), default=None)
