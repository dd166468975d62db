"""Finding a scale cut: searched for on a stand-in, and confirmed by full fits."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from covertrack.analysis.shifts.fits import Fitter, Noiseless
from covertrack.analysis.shifts.groups import Group, groups_of
from covertrack.analysis.stats.cut_posteriors import Linearised, Reweighted, StandIn
from covertrack.analysis.stats.cutting import Cut, cheapest_cut, improved
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError, InputError
from covertrack.tracker.experiment.covariances import with_free_offset
from covertrack.tracker.experiment.points import REFERENCE, SCALES, members
from covertrack.tracker.inference.problem import GaussianLikelihood

_log = logging.getLogger(__name__)

_USUAL_ROUNDS, _MOST_ROUNDS = 3, 7
# Shares of the tolerance: where the first search aims, where later ones do, and what is close enough.
_FIRST_AIM, _MARGIN, _CLOSE = 0.995, 0.96, 0.9
# In mean ln sd. A cut that costs this much more or less than the linear model says has met a tail or an edge.
_NOT_LINEAR = 0.03


@dataclass(frozen=True)
class _Candidate:
    case: Noiseless
    cut: Cut
    groups: list[Group]


class _Search:
    """All groups are cut from the same end, lest the search balance one end's shift against the other's.

    A measurement that others are taken from becomes a last point, which is zero but for an offset that they share.
    """

    def __init__(self, fitter: Fitter, case: Noiseless, name: str) -> None:
        self._fitter, self._case, self._name = fitter, case, name
        self._assumed, columns, kept = fitter.planned(case).assumptions, fitter.setup.columns, fitter.kept(case)
        assert isinstance(self._assumed.observed_likelihood, GaussianLikelihood)
        self._likelihood, self._systematic = self._assumed.observed_likelihood, (case.data - fitter.first.data)[kept]
        self._covariance = self._likelihood.covariance
        sharing = np.isfinite(columns[REFERENCE][kept]) if REFERENCE in columns else np.zeros(0, dtype=bool)
        if sharing.any() and not self._assumed.cuts_reference:
            like = {name: each[kept[sharing][0]] for name, each in {**columns, "redshift": columns[REFERENCE]}.items()}
            columns, kept = (
                {name: np.append(columns[name], like[name]) for name in columns},
                np.append(kept, len(case.data)),
            )
            self._covariance = with_free_offset(np.pad(self._covariance, (0, 1)), np.append(sharing, True))
        self._columns, self._kept = columns, kept
        self.uncut = Cut.none(self._linearised().in_units_of_errors(), [])
        self._reweighted: _Candidate | None = None

    def _clean(self, case: Noiseless) -> tuple[Floats, Floats, Floats]:
        """Samples of the fit without the systematic: free parameters, predictions, and measured parameters."""
        fit = self._fitter.fit(replace(case, data=self._fitter.first.data))
        theta = np.column_stack([fit.samples[name] for name in self._assumed.prior.parameters])
        values, predictions = (
            np.column_stack([fit.samples[name] for name in fit.measured]),
            self._likelihood.model.predict(theta),
        )
        usable = np.isfinite(predictions).all(axis=1)
        return theta[usable], predictions[usable], values[usable] - values[usable].mean(axis=0)

    def _with_systematic(self, columns: Floats) -> Floats:
        return np.pad(np.column_stack([columns, self._systematic]), ((0, len(self._kept) - len(columns)), (0, 0)))

    def _linearised(self) -> StandIn:
        """By regression over the posterior, which needs no step size and never leaves the prior."""
        (theta, predictions, values), prior = self._clean(self._case), self._assumed.prior
        unit, answers = theta.std(axis=0), np.hstack([predictions - predictions.mean(axis=0), values])
        slopes = np.asarray(np.linalg.lstsq((theta - theta.mean(axis=0)) / unit, answers)[0].T, dtype=float)
        # Each prior stands as a normal one of the same central 68%.
        sd = np.ptp(prior.quantiles(np.outer(ndtr([-1, 1]), np.ones(len(unit)))), axis=0) / 2 / unit
        correlation, n = np.eye(len(sd)) if prior.correlation is None else prior.correlation, predictions.shape[1]
        places, of_prior = self._fitter.fit(self._case).places, np.linalg.inv(correlation) / np.outer(sd, sd)
        return Linearised(self._with_systematic(slopes[:n]), self._covariance, places, of_prior, slopes[n:])

    def starts_reweighting(self, last: _Candidate) -> bool:
        """Where the linear model misjudged what a cut costs, that cut's samples take its place."""
        cost = self._fitter.fit(last.case).loss - self._fitter.fit(self._case).loss
        if abs(cost - (last.cut.loss - self.uncut.loss)) < _NOT_LINEAR:
            return False
        _, predictions, values = self._clean(last.case)
        columns = self._with_systematic((self._fitter.first.data[self._assumed.kept] - predictions).T)
        problem = Reweighted(
            columns, self._covariance, self.uncut.problem.places, values, np.zeros(0)
        ).in_units_of_errors()
        residuals = problem.columns[:, :-1]
        problem = replace(problem, chi2=(residuals * (last.cut.precision @ residuals)).sum(axis=0))
        self._reweighted = replace(last, cut=replace(last.cut, problem=problem))
        return True

    def __call__(self, tolerance: float) -> _Candidate | None:
        if self._reweighted and (cut := improved(self._reweighted.cut, tolerance)):
            self._reweighted = self._candidate(cut, self._reweighted.groups)
            return self._reweighted
        found = []
        for end in (True, False) if self._columns.keys() & SCALES else (True,):
            groups = groups_of(self._columns, self._kept, end)
            if cut := cheapest_cut(
                self.uncut.problem, [each.chain(self._columns, self._kept) for each in groups], tolerance
            ):
                found.append(self._candidate(cut, groups))
        return min(found, key=lambda each: each.cut.loss, default=None)

    def _candidate(self, cut: Cut, groups: list[Group]) -> _Candidate:
        drop = list(members(self._case.scenario.drop))
        for group, depth in zip(groups, cut.depths.tolist(), strict=True):
            drop += group.selection(depth, self._columns, self._kept) if depth else []
        scenario = self._case.scenario.model_copy(update={"name": self._name, "drop": tuple(drop)})
        return _Candidate(replace(self._case, scenario=scenario), cut, groups)


def find_cut(fitter: Fitter, case: Noiseless, tolerance: float, name: str) -> Noiseless | None:
    """Of a scenario that fails. Each round takes two fits, and corrects the search by what they show."""
    search, passing, aim = _Search(fitter, case, name), list[Noiseless](), _FIRST_AIM * tolerance
    if search.uncut.shift <= aim:
        aim = _MARGIN * tolerance * search.uncut.shift / fitter.bias(case).worst
    for done in range(1, _MOST_ROUNDS + 1):
        if (found := search(aim)) is None:
            break
        try:
            shift = fitter.bias(found.case).worst
        except (FitError, InputError) as error:
            _log.warning("A cut could not be fitted, so the search ends here: %s", error)
            break
        passing += [found.case] * (shift <= tolerance)
        if done == 1 and search.starts_reweighting(found):
            aim = _MARGIN * tolerance
            continue
        # The margin grows, since a shift that falls more slowly than expected would take many rounds.
        corrected = _MARGIN ** max(1, done - len(passing)) * tolerance * found.cut.shift / max(shift, 1e-9)
        is_close = shift <= tolerance and (shift > _CLOSE * tolerance or corrected <= aim)
        if is_close or (passing and done >= _USUAL_ROUNDS):
            break
        aim = corrected
    return min(passing, key=lambda each: fitter.fit(each).loss, default=None)
