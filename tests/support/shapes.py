"""Two-parameter posteriors of known density, to draw samples from and to judge credibilities by."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from covertrack.tracker.inference.samples.columns import Columns
from covertrack.tracker.inference.samples.marginal import Marginal
from covertrack.tracker.inference.samples.summary import summarise
from covertrack.tracker.records.posterior import Samples

NAMES = ("x", "y")


@dataclass(frozen=True)
class Shape:
    """A map from standard normal pairs, its ln density up to a constant, and where the prior allows it."""

    transform: Callable
    log_density: Callable
    allows: Callable = lambda x, y: np.full(x.shape, True)
    bounds: dict = field(default_factory=dict)

    def draw(self, n, rng):
        points = np.empty((0, 2))
        while len(points) < n:
            x, y = self.transform(*rng.standard_normal((2, 2 * n)), rng)
            points = np.vstack([points, np.column_stack([x, y])[self.allows(x, y)]])
        return points[:n]

    def samples(self, n, rng, declared=True):
        return Samples(NAMES, self.draw(n, rng), np.ones(n), bounds=self.bounds if declared else {})

    @cached_property
    def _heights(self):
        return np.sort(self.log_density(*self.draw(200_000, np.random.default_rng(0)).T))

    def tail(self, points):
        """The exact tail at points of shape (n, 2), to 0.001."""
        return np.searchsorted(self._heights, self.log_density(*points.T)) / len(self._heights)


def tilted(correlation, **cut):
    across = np.sqrt(1 - correlation**2)
    return Shape(
        lambda u, v, rng: (u, correlation * u + across * v),
        lambda x, y: -(x**2 + ((y - correlation * x) / across) ** 2) / 2,
        **cut,
    )


def banana(thickness, angle=0.0):
    cosine, sine = np.cos(angle), np.sin(angle)

    def transform(u, v, rng):
        across = thickness * v + u**2 / 2
        return cosine * u - sine * across, sine * u + cosine * across

    def log_density(x, y):
        u, across = cosine * x + sine * y, cosine * y - sine * x
        return -(u**2 + ((across - u**2 / 2) / thickness) ** 2) / 2

    return Shape(transform, log_density)


def student(freedom):
    return Shape(
        lambda u, v, rng: np.array([u, v]) / np.sqrt(rng.chisquare(freedom, len(u)) / freedom),
        lambda x, y: -(freedom + 2) / 2 * np.log1p((x**2 + y**2) / freedom),
    )


def two_peaks(distance):
    return Shape(
        lambda u, v, rng: (u + distance * (rng.random(len(u)) < 0.3), v),
        lambda x, y: np.logaddexp(np.log(0.7) - x**2 / 2, np.log(0.3) - (x - distance) ** 2 / 2) - y**2 / 2,
    )


# Omega_m and sigma8 as cosmic shear constrains them.
LENSING = Shape(
    lambda u, v, rng: (0.3 * np.exp(0.4 * u), (0.76 + 0.03 * v) * np.exp(-0.2 * u)),
    lambda x, y: -((np.log(x / 0.3) / 0.4) ** 2 + ((y * np.sqrt(x / 0.3) - 0.76) / 0.03) ** 2 + np.log(x)) / 2,
    lambda x, y: (x > 0.12) & (x < 0.6),
    {"x": (0.12, 0.6)},
)

SHAPES = {
    "Gaussian": tilted(0.5),
    "thin and tilted": tilted(0.9999),
    "curved": banana(0.5),
    "thin, curved and turned": banana(0.03, angle=0.6),
    "cosmic shear": LENSING,
    "cut at the peak": tilted(0.5, allows=lambda x, y: x > 0, bounds={"x": (0, np.inf)}),
    "cut in the tail": tilted(0.5, allows=lambda x, y: y > 1.5, bounds={"y": (1.5, np.inf)}),
    "cut at a corner": tilted(
        0.5, allows=lambda x, y: (x > -0.3) & (y < 0.8), bounds={"x": (-0.3, np.inf), "y": (-np.inf, 0.8)}
    ),
    "cut on a slant": tilted(-0.3, allows=lambda x, y: x + 0.7 * y < 0.2),
    "heavy-tailed": student(3),
    "Cauchy": student(1),
    "log-normal": Shape(lambda u, v, rng: (np.exp(u), v), lambda x, y: -(np.log(x) ** 2 + y**2) / 2 - np.log(x)),
    "two peaks": two_peaks(5),
    "two far peaks": two_peaks(30),
}


def our_tails(samples, points):
    """The tail of each point (n, 2) in the marginal of independent samples."""
    columns = Columns(samples, samples.names)
    return Marginal(columns.points, columns.counts, columns.axes).tails(points.T, np.random.default_rng(0))


def getdist_tails(samples, points):
    """The same from GetDist's density, with the edges declared to it."""
    import getdist

    getdist.chains.print_load_details = False
    ranges = {name: [None if np.isinf(each) else each for each in limits] for name, limits in samples.bounds.items()}
    chain = getdist.MCSamples(samples=samples.values, names=list(NAMES), ranges=ranges, sampler="uncorrelated")
    return tails_in_getdist_density(chain.get2DDensity(*NAMES), points)


def tails_in_getdist_density(density, points):
    heights = np.sort(density.P.ravel())
    x, y = points.T
    on_grid = (x >= density.x[0]) & (x <= density.x[-1]) & (y >= density.y[0]) & (y <= density.y[-1])
    return on_grid * np.interp(density.Prob(x, y), heights, np.cumsum(heights) / heights.sum())


def samples_of(values, weights=None, **more):
    """Of x, or of x and y."""
    table = np.asarray(values, float).reshape(len(values), -1)
    return Samples(NAMES[: table.shape[1]], table, np.ones(len(table)) if weights is None else weights, **more)


def summary_of(samples, truth, seed=0, **more):
    return summarise(samples, samples.names, np.array(truth, float), np.random.default_rng(seed), **more)


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))
