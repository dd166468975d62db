"""The search for every peak of a posterior, and a first proposal that weighs them."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.monte_carlo.charts import Chart
from covertrack.tracker.inference.monte_carlo.draws import EvenPoints
from covertrack.tracker.inference.monte_carlo.proposal import Mixture
from covertrack.tracker.inference.monte_carlo.target import Points, Target
from covertrack.tracker.inference.priors import Prior

# In ln posterior below the highest. Such a peak has no mass, but shows that the posterior is rugged.
_DEEPEST = 60.0
_SLIGHTEST = 12.0  # in ln mass below the greatest
_LEFT_OUT = 3e-3  # of the mass
_VALLEY = 1.0
# The share of climbs that may end on a peak that no other climb reached. It estimates the chance of missing one.
_LONE_SHARE = 0.01
_MOST_STARTS = 2**15
_MOST_COMPONENTS = 512


@dataclass(frozen=True)
class Summits:
    """Distinct peaks, the highest first.

    Attributes
    ----------
    points, values, precisions : (m, k), (m,) and (m, k, k)
        Each peak, its ln posterior, and the inverse covariance of a Gaussian that resembles it.
    visits : (m,)
        How many climbs ended there.
    """

    points: Floats
    values: Floats
    precisions: Floats
    visits: Integers

    @classmethod
    def climbed(cls, target: Target, starts: Floats, known: Self | None = None) -> Self:
        optimiser = target.optimiser(tolerance=0.01)
        peaks = optimiser.climb(starts)
        optimiser.slide(peaks, int(peaks.values.argmax()))
        # Where the data say little, the prior's edges set the width.
        found: list[Any] = [
            peaks.points,
            peaks.values,
            peaks.precisions - optimiser.broadest + np.diag(edge_precisions(target.prior)),
            np.ones(len(starts), dtype=np.int64),
        ]
        if known is not None:
            found = [np.concatenate(pair) for pair in zip(vars(known).values(), found, strict=True)]
        points, values, precisions, visits = found
        waiting, kept = np.argsort(-values, kind="stable"), []
        waiting = waiting[values[waiting] > values.max() - _DEEPEST]
        while len(waiting):
            kept.append(first := waiting[0])
            gaps = points[waiting] - points[first]
            same = np.vecdot(gaps @ precisions[first], gaps) < 1
            visits[first], waiting = visits[waiting[same]].sum(), waiting[~same]
        return cls(points[kept], values[kept], precisions[kept], visits[kept])

    @property
    def log_masses(self) -> Floats:
        return np.asarray(self.values - np.linalg.slogdet(self.precisions)[1] / 2)

    def are_separate(self, target: Target, rows: Integers) -> Booleans:
        """Whether a valley parts each from the nearest higher peak. Points along one ridge have none."""
        ends = np.zeros(len(rows), dtype=np.int64)
        for place, row in enumerate(rows.tolist()):
            gaps = self.points[: max(row, 1)] - self.points[row]
            ends[place] = np.vecdot(gaps @ self.precisions[row], gaps).argmin()
        way = np.array([0.2, 0.45, 0.7])[:, None, None]
        between = (1 - way) * self.points[rows] + way * self.points[ends]
        lowest = target.log_posterior(between.reshape(-1, between.shape[-1])).reshape(3, len(rows)).min(axis=0)
        return np.asarray((lowest < self.values[rows] - _VALLEY) | (rows == 0))

    def with_hints(self, target: Target, hints: Floats) -> Self:
        """They change nothing unless they lead to a peak that matters and was missed."""
        if not len(hints := hints[target.log_posterior(hints) > -np.inf]):
            return self
        more = self.climbed(target, hints, self)
        is_new = ~(more.points[:, None] == self.points).all(axis=2).any(axis=1)
        rows = np.flatnonzero(
            is_new & (more.log_masses > more.log_masses.max() - _SLIGHTEST) & (more.values <= self.values[0])
        )
        return more if more.values[0] > self.values[0] + _VALLEY or more.are_separate(target, rows).any() else self

    def is_lone(self, target: Target) -> bool:
        """Whether only one peak has any mass."""
        return bool(
            self.are_separate(target, np.flatnonzero(self.log_masses > self.log_masses.max() - _SLIGHTEST)).sum() <= 1
        )

    def surprise(self, theta: Floats, values: Floats) -> Floats:
        """The fall from the top that the highest peaks predict at these points, over the posterior's own."""
        falls = [
            self.values[0] - value + np.vecdot((theta - point) @ precision, theta - point) / 2
            for point, value, precision in zip(self.points[:16], self.values, self.precisions, strict=False)
        ]
        return np.asarray((np.min(falls, axis=0) + 10) / (np.maximum(self.values[0] - values, 0) + 10))

    def massive(self) -> Integers:
        """The peaks that matter, alone or together, the most massive first."""
        rows = np.argsort(-self.log_masses, kind="stable")
        masses = np.exp(self.log_masses[rows] - self.log_masses.max())
        remainders = np.cumsum(masses[::-1])[::-1] / masses.sum()
        return np.asarray(rows[(masses > math.exp(-_SLIGHTEST)) | (remainders > _LEFT_OUT)])

    def mixture(self, prior: Prior) -> Mixture:
        """Laplace's Gaussians, drawn in from the prior's edges."""
        masses, rows = self.log_masses, np.union1d(0, self.massive()[:_MOST_COMPONENTS])
        covariances = np.linalg.inv(self.precisions[rows])
        middle = prior.from_unit_cube(np.full(len(prior.parameters), 0.5))
        pulls = edge_precisions(prior) * (middle - self.points[rows])
        means = self.points[rows] + (covariances @ pulls[..., None])[..., 0]
        # Laplace's masses are rough, so the lesser peaks get more than their share.
        shares = np.exp(0.7 * (masses[rows] - masses.max()))
        factors = np.linalg.inv(np.linalg.cholesky(self.precisions[rows])).transpose(0, 2, 1)
        return Mixture(Chart.plain(prior), shares, means, factors).with_share(1)


def edge_precisions(prior: Prior) -> Floats:
    return np.asarray(np.where(np.isfinite(prior.bounds).all(axis=1), 12, 0.25) / prior.widths**2)


def find_summits(target: Target, hints: Floats, n_starts: int, cube: EvenPoints) -> tuple[Summits, Points]:
    """Climb from the hints, from points all over the prior, and from the highest and the least expected of a scan.

    Also returns points that no sampler may neglect: the peaks, and those of the scan that stand for some mass.

    Raises
    ------
    FitError
        If new peaks keep appearing.
    """
    theta, values = _scan(target, n_scanned := 256 * n_starts, cube)
    hints = hints[target.log_posterior(hints) > -np.inf]
    highest = np.argsort(-values)[: n_starts // 4]
    summits = Summits.climbed(target, np.vstack([hints, theta[highest], theta[: n_starts // 2]]))
    unexpected = np.argsort(-summits.surprise(theta, values))[: n_starts // 4]
    summits = Summits.climbed(target, theta[unexpected], summits)
    while summits.are_separate(target, np.flatnonzero(summits.visits == 1)).sum() > max(1, _LONE_SHARE * n_starts):
        if n_starts >= _MOST_STARTS:
            raise FitError(
                f"the posterior has more than {len(summits.values):,} peaks, and some may have been missed. "
                "Narrow the priors to one period or symmetry of the model"
            )
        summits = Summits.climbed(target, _scan(target, n_starts, cube)[0], summits)
        n_starts *= 2
    log_evidence = summits.log_masses.max() + theta.shape[1] / 2 * math.log(2 * math.pi)
    massive = np.flatnonzero(values - target.prior.log_density(theta) > log_evidence + math.log(1e-3 * n_scanned))
    massive = massive[np.argsort(-summits.surprise(theta[massive], values[massive]))[:16]]
    peaks = np.union1d(0, summits.massive()[: _MOST_COMPONENTS + 1])
    return summits, Points(theta[massive], values[massive]).plus(Points(summits.points[peaks], summits.values[peaks]))


def _scan(target: Target, n: int, cube: EvenPoints) -> tuple[Floats, Floats]:
    """Points of the prior at which the likelihood is not zero, and the ln posterior there."""
    for size in (n, max(2**16, n)):
        theta = target.prior.from_unit_cube(cube(size)[:, 1:])
        if (possible := (values := target.log_posterior(theta)) > -np.inf).any():
            return theta[possible], values[possible]
    raise FitError(f"the likelihood is zero at all of {size:,} points drawn from the prior")


def thorough_starts(prior: Prior) -> int:
    """For a search that is made once. A climb's cost grows with the parameters."""
    return int(np.clip(2 ** math.floor(math.log2(1500 / len(prior.parameters))), 32, 512))
