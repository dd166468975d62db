"""An emulator against calls that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.emulation.design import Design, Need
from covertrack.tracker.emulation.emulator import Emulator
from covertrack.tracker.emulation.posteriors import Demand
from covertrack.tracker.records.emulation import LARGEST_MEDIAN, LARGEST_TAIL

# In chi2.
_NEAR = 10.0


@dataclass(frozen=True)
class Errors:
    """At each point of a design: the chi2 of the error in the vector, (n,), and in each of the other answers, (n, m).

    Both are zero where the model failed. Points are ``near`` if they truly fit nearly as well as the posteriors' do.
    An answer is ``undefined`` if it is not finite somewhere in them.
    """

    design: Design
    in_vector: Floats
    in_extras: Floats
    misjudged: Booleans
    near: Booleans
    undefined: Booleans

    @classmethod
    def of(cls, emulator: Emulator, needs: Sequence[Need], design: Design, rows: Floats, spread: Floats) -> Self:
        """``spread`` is the sd of each further answer, and one for the ln L."""
        n_data, failed = emulator.basis.shape[1], np.isnan(rows[:, 0])
        differences = np.nan_to_num(emulator.smooth_coefficients(design.theta) @ emulator.basis - rows[:, :n_data])
        in_vector, near = np.zeros(len(design)), np.zeros(len(design), dtype=bool)
        for place, need in enumerate(needs):
            own = np.flatnonzero((design.needs == place) & ~failed)
            in_vector[own] = need.chi2_of(differences[own])
            if isinstance(need, Demand) and (is_fair := design.weights[own] > 0).any():
                chi2 = need.least_chi2(rows[own, :n_data])
                near[own] = chi2 < np.quantile(chi2[is_fair], 0.9) + _NEAR
        lacking = ~np.isfinite(rows[:, n_data:])
        undefined = np.asarray(lacking[~failed & (design.weights > 0)].any(axis=0))
        in_extras = np.where(lacking | undefined, 0, (emulator.extras(design.theta) - rows[:, n_data:]) / spread) ** 2
        return cls(design, in_vector, in_extras, failed == (emulator.clearance(design.theta) > 0), near, undefined)

    def quantiles(self, values: Floats) -> tuple[float, float]:
        """The median in the need that is served worst, and the 99th percentile over all."""
        weights, needs = self.design.weights, self.design.needs
        own = (needs == place for place in np.unique(needs[weights > 0]))
        medians = [np.quantile(values[rows], 0.5, weights=weights[rows], method="inverted_cdf") for rows in own]
        return float(max(medians)), float(np.quantile(values, 0.99, weights=weights, method="inverted_cdf"))

    def total(self, wanted: Booleans) -> Floats:
        return np.asarray(np.maximum(self.in_vector, self.in_extras[:, wanted].max(axis=1)))

    @property
    def misjudged_share(self) -> float:
        return float(np.average(self.misjudged, weights=self.design.weights))

    @property
    def poor_extras(self) -> Booleans:
        return np.array(
            [(np.array(self.quantiles(each)) > (LARGEST_MEDIAN, LARGEST_TAIL)).any() for each in self.in_extras.T]
        )

    def around(self, wanted: Booleans) -> float:
        """The error that hides parts of a posterior: of most near points around it, and of any near one elsewhere."""
        total, widenings = self.total(wanted), self.design.draws.widenings
        wide = np.append(total[self.near & (widenings > 1)], 0)
        return float(max(np.quantile(wide, 0.95), total[self.near & np.isinf(widenings)].max(initial=0)))


def whereabouts(names: Sequence[str], theta: Floats, errors: Floats) -> str:
    """The two parameters in which the worst tenth of the points stand out most."""
    worst = theta[np.argsort(-errors)[: len(errors) // 10 + 1]]
    sd = np.where(np.ptp(theta, axis=0) > 0, theta.std(axis=0), np.inf)
    axes = np.argsort(-np.abs(np.median(worst, axis=0) - np.median(theta, axis=0)) / sd)[:2]
    spans = {names[axis]: np.quantile(worst[:, axis], [0.1, 0.9]) for axis in axes}
    return " and ".join(f"{name} from {low:.4g} to {high:.4g}" for name, (low, high) in spans.items())
