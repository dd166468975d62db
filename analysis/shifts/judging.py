"""Each scenario's shifts, its verdict, and how large its systematic may be."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from covertrack.analysis.results.tables import Row
from covertrack.analysis.shifts.fits import Fitter, Noiseless
from covertrack.analysis.stats.shifts import Allowance, largest_scale
from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import plain
from covertrack.tracker.errors import FitError

_SIGMAS = ("mean_shift_sigma", "peak_shift_sigma", "offset_sigma", "peak_offset_sigma", "bias_sigma")
# In sigmas. An emulated S8 depends a little on every nuisance.
_SAME_TRUTH = 0.1


@dataclass(frozen=True)
class Judged:
    """One scenario, with a row for each marginal. It has none if its fit failed, or nothing measured is free."""

    run: str
    case: Noiseless
    n_data: int
    rows: list[Row] = field(default_factory=list)
    allowance: Allowance | None = None
    failure: str | None = None

    @property
    def name(self) -> str:
        return self.case.scenario.name

    @property
    def heading(self) -> Row:
        blank = dict.fromkeys((*_SIGMAS, "passes"))
        return {"run": self.run, "parameters": []} | blank | {"n_data": self.n_data, "failure": self.failure}

    @property
    def passes(self) -> bool | None:
        verdicts = [row["passes"] for row in self.rows if row["passes"] is not None]
        return all(verdicts) if verdicts else None

    def worst(self, key: str = "bias_sigma", size: int | None = None) -> Row | None:
        """Of its marginals, or of those with so many parameters."""
        rows = (row for row in self.rows if row[key] is not None and size in (None, len(row["parameters"])))
        return max(rows, key=lambda row: abs(row[key]), default=None)


@dataclass(frozen=True)
class Judge:
    fitter: Fitter
    tolerance: float
    _sized: dict[str, list[tuple[Floats, Allowance]]] = field(default_factory=dict)

    def __call__(self, case: Noiseless) -> Judged:
        run = f"{self.fitter.setup.experiment.name}/{case.scenario.name}"
        judged = Judged(run, case, len(self.fitter.kept(case)) - self.fitter.planned(case).assumptions.cuts_reference)
        try:
            rows = self._rows(case)
            allowance = self._allowance(case) if any(row["passes"] is not None for row in rows) else None
        except FitError as error:
            return replace(judged, failure=str(error))
        size = {"largest_scale": allowance and allowance.scale, "scale_is_limit": allowance and allowance.is_limit}
        return replace(judged, rows=[judged.heading | row | size for row in rows], allowance=allowance)

    def _rows(self, case: Noiseless) -> list[Row]:
        fit, first = self.fitter.fit(case), self.fitter.fit(self.fitter.first)
        pairs = [(fit.mean, first.mean), (fit.peak, first.peak), (fit.mean, case.truth), (fit.peak, case.truth)]
        columns = [*(fit.shift(*pair).sigmas for pair in pairs), self.fitter.bias(case).sigmas]
        rows = []
        for region, sigmas in zip(fit.regions, np.transpose(columns), strict=True):
            row: Row = {"parameters": region} | dict(zip(_SIGMAS, sigmas, strict=True))
            row["passes"] = None if math.isnan(row["bias_sigma"]) else abs(row["bias_sigma"]) <= self.tolerance
            name = region[0] if len(region) == 1 else ""
            values = {"truth": case.truth, "mean": fit.mean, "peak": fit.peak, "sd": fit.sd}
            row |= {key: each.get(name) for key, each in values.items()}
            row |= {"sd_ratio": fit.sd[name] / first.sd[name] if name in first.sd and name in fit.sd else None}
            rows.append(plain(row | {"chi2": fit.chi2}))
        return rows

    def _allowance(self, case: Noiseless) -> Allowance | None:
        """Another truth of a measured parameter is no systematic. A sweep of one systematic's size is sized once."""
        first = self.fitter.first
        if not case.differs_from(first) or self.fitter.fit(case).shift(case.truth, first.truth).worst > _SAME_TRUTH:
            return None
        systematic, sized = case.data - first.data, self._sized.setdefault(self.fitter.assumed(case), [])
        for other, allowance in sized:
            ratio = systematic @ other / (other @ other)
            if allowance.is_limit and ratio > 0 and np.allclose(systematic, ratio * other, rtol=1e-6, atol=0):
                return Allowance(float(allowance.scale / ratio))
        sized.append((systematic, largest_scale(partial(self.fitter.bias, case), self.tolerance)))
        return sized[-1][1]
