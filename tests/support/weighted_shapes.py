"""Marginals of known density, and weighted points of them as an importance sampler would draw them."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy import special, stats
from sklearn.mixture import GaussianMixture

# Tests and benchmarks know this folder by different names.
from .shapes import LENSING, NAMES, SHAPES, Shape, banana, tilted  # noqa: TID252


def single(law, **cut):
    """One parameter with this law, beside an independent normal one."""
    # Some laws' quantiles are slow.
    scores = np.linspace(-5.5, 5.5, 2001)
    quantiles = cache(lambda: law.ppf(special.ndtr(scores)))
    return Shape(lambda u, v, rng: (np.interp(u, scores, quantiles()), v), lambda x, y: law.logpdf(x) - y**2 / 2, **cut)


def peaks(distance, width, share=0.4):
    """A unit normal, and this share of the mass in another of this width, on the diagonal."""

    def transform(u, v, rng):
        second = rng.random(len(u)) < share
        return np.where(second, distance + width * u, u), np.where(second, distance / 2 + width * v, v)

    def log_density(x, y):
        second = -((x - distance) ** 2 + (y - distance / 2) ** 2) / (2 * width**2)
        return np.logaddexp(np.log(1 - share) - (x**2 + y**2) / 2, np.log(share / width**2) + second)

    return Shape(transform, log_density)


def peaks_in_line(distance, width, share=0.4):
    def log_density(x, y):
        second = np.log(share) + stats.norm.logpdf(x, distance, width)
        return np.logaddexp(np.log(1 - share) + stats.norm.logpdf(x), second) - y**2 / 2

    return Shape(lambda u, v, rng: (np.where(rng.random(len(u)) < share, distance + width * u, u), v), log_density)


def ring(thickness):
    def transform(u, v, rng):
        angle = rng.vonmises(0, 0.5, len(u))
        return (1 + thickness * v) * np.array([np.cos(angle), np.sin(angle)])

    def log_density(x, y):
        radius = np.hypot(x, y)
        return 0.5 * x / radius - ((radius - 1) / thickness) ** 2 / 2 - np.log(radius)

    return Shape(transform, log_density)


SLOPE = stats.truncexpon(0.7, scale=1 / 0.7)
UNIT = {"x": (0, 1)}
LOG_UNIFORM = single(stats.loguniform(1e-3, 1), bounds={"x": (1e-3, 1)})

ONE = {
    "Gaussian": single(stats.norm()),
    "slightly skewed": single(stats.skewnorm(1.2)),
    "skewed": single(stats.skewnorm(4)),
    "gamma": single(stats.gamma(3)),
    "log-normal": single(stats.lognorm(0.5)),
    "cut at the peak": single(stats.halfnorm(), bounds={"x": (0, np.inf)}),
    "cut near the peak": single(stats.truncnorm(-0.7, np.inf)),
    "gentle slope": single(SLOPE, bounds=UNIT),
    "broad in its prior": single(stats.truncnorm(-0.8, 1.2, 0.4, 0.5), bounds=UNIT),
    "log-uniform": LOG_UNIFORM,
    "heavy-tailed": single(stats.t(3)),
    "two near peaks": peaks_in_line(3, 0.5),
    "two far peaks": peaks_in_line(30, 0.4),
}

TWO = {
    "Gaussian": SHAPES["Gaussian"],
    "thin and tilted": SHAPES["thin and tilted"],
    "skewed": single(stats.skewnorm(4)),
    "mildly curved": banana(3.0),
    "curved": SHAPES["curved"],
    "thin, curved and turned": SHAPES["thin, curved and turned"],
    "cosmic shear": LENSING,
    "cut at the peak": SHAPES["cut at the peak"],
    "cut in the tail": SHAPES["cut in the tail"],
    "peak in a corner": tilted(0.5, allows=lambda x, y: (x > 0) & (y > 0), bounds=dict.fromkeys(NAMES, (0, np.inf))),
    "cut on a slant": SHAPES["cut on a slant"],
    "cut by a circle": tilted(0.3, allows=lambda x, y: (x - 1) ** 2 + y**2 < 3),
    "cut by a hollow curve": tilted(0.3, allows=lambda x, y: x < 0.4 + 0.3 * y**2),
    "slope and Gaussian": single(SLOPE, bounds=UNIT),
    "two slopes": Shape(
        lambda u, v, rng: SLOPE.ppf(special.ndtr([u, v])),
        lambda x, y: SLOPE.logpdf(x) + SLOPE.logpdf(y),
        bounds=dict.fromkeys(NAMES, (0, 1)),
    ),
    "log-uniform": LOG_UNIFORM,
    "funnel": Shape(
        lambda u, v, rng: (u, v * np.exp(0.4 * u)), lambda x, y: -(x**2 + y**2 * np.exp(-0.8 * x)) / 2 - 0.4 * x
    ),
    "heavy-tailed": SHAPES["heavy-tailed"],
    "two near peaks": peaks(3, 0.5),
    "two far peaks": peaks(30, 0.4),
    "a small far peak": peaks(20, 0.2, share=0.02),
    "ring": ring(0.15),
}


@dataclass(frozen=True)
class Case:
    """The marginal of the first k parameters of a shape, with unit normals up to this many dimensions."""

    shape: Shape
    k: int
    dimensions: int = 4
    reference_points: int = 1_000_000

    @property
    def bounds(self):
        return np.array([self.shape.bounds.get(name, (-np.inf, np.inf)) for name in NAMES[: self.k]], dtype=float)

    def _log_density(self, x, y):
        with np.errstate(all="ignore"):
            heights = self.shape.log_density(x, y)
        return np.where(self.shape.allows(x, y) & np.isfinite(heights), heights, -np.inf)

    def _heights(self, points):
        return self._log_density(points[0], points[1] if self.k == 2 else np.zeros(points.shape[1]))

    @cached_property
    def _reference(self):
        return np.sort(self._heights(self.shape.draw(self.reference_points, np.random.default_rng(0)).T))

    def tails(self, truths):
        """The exact tails of truths (k, t)."""
        return np.searchsorted(self._reference, self._heights(truths)) / self.reference_points

    def truths(self, count, rng, width=1):
        """Possible truths (k, count), from the posterior made this many times as wide."""
        points = self.shape.draw(20 * count + 200, rng).T[: self.k]
        centre = np.median(points, axis=1, keepdims=True)
        points = centre + width * (points - centre)
        return points[:, np.isfinite(self._heights(points))][:, :count]

    @cached_property
    def _proposal(self):
        """Shares, means and Cholesky factors: a fitted mixture, widened, and one broad component for the tails."""
        points = self.shape.draw(4000, np.random.default_rng(1))
        centre, factor = points.mean(axis=0), np.linalg.cholesky(np.cov(points.T))
        white = np.linalg.solve(factor, (points - centre).T).T
        fits = [GaussianMixture(count, random_state=0).fit(white) for count in (1, 3, 8)]
        fit = min(fits, key=lambda each: each.bic(white))
        factors = [*(1.2 * factor @ np.linalg.cholesky(fit.covariances_)), 2.5 * factor]
        return np.r_[0.9 * fit.weights_, 0.1], [*(centre + fit.means_ @ factor.T), centre], factors

    def weighted(self, n, rng, sobol):
        """Those of n proposed points that the prior allows, (k, at most n), and their weights."""
        shares, means, factors = self._proposal
        if sobol:
            cube = stats.qmc.Sobol(self.dimensions, rng=rng).random_base2(int(np.ceil(np.log2(n))))[:n]
            # Sobol points are at their best along their own axes, which a posterior does not follow.
            normal = special.ndtri(cube + 2.0**-31) @ stats.ortho_group.rvs(self.dimensions, random_state=rng)
        else:
            normal = rng.standard_normal((n, self.dimensions))
        blocks = np.split(normal[:, :2], np.rint(n * np.cumsum(shares[:-1])).astype(int))
        points = np.hstack([mean[:, None] + f @ z.T for mean, f, z in zip(means, factors, blocks, strict=True)])
        proposed = sum(
            len(z) / np.linalg.det(f) * np.exp(-((np.linalg.inv(f) @ (points - mean[:, None])) ** 2).sum(axis=0) / 2)
            for mean, f, z in zip(means, factors, blocks, strict=True)
        )
        # The proposal is too wide in the other parameters as well, which costs a fifth of the effective samples.
        others = -(normal[:, 2:] ** 2).sum(axis=1) / 2 * np.sqrt(0.8 / (self.dimensions - 2))
        weights = np.exp(self._log_density(*points) + others) / proposed
        kept = rng.permutation(np.flatnonzero(weights > 1e-100))
        return np.ascontiguousarray(points[: self.k, kept]), weights[kept] / weights[kept].sum()

    def worth(self, effective, rng, sobol=False):
        """Weighted points with about this many effective samples."""
        return self.weighted(round(effective / self._efficiency), rng, sobol)

    @cached_property
    def _efficiency(self):
        weights = self.weighted(50_000, np.random.default_rng(2), sobol=False)[1]
        return 1 / (weights @ weights) / 50_000


CASES = {f"{name}, {k}": Case(shape, k) for k, shapes in ((1, ONE), (2, TWO)) for name, shape in shapes.items()}
CASES |= {f"Gaussian of {d}, {k}": replace(CASES[f"Gaussian, {k}"], dimensions=d) for d in (25, 50) for k in (1, 2)}
