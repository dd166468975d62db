"""A linear model of any size, with a derived parameter S and a biased prior on p0. All is known in closed form."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

PRIOR_MEAN, PRIOR_SD = 0.5, 0.3


@dataclass
class Survey:
    size: int

    def __post_init__(self):
        rng = np.random.default_rng(self.size)
        self.names = [f"p{i}" for i in range(self.size)]
        self.design = 5 * (
            np.eye(self.size + 5, self.size) + 0.3 * rng.standard_normal((self.size + 5, self.size)) / self.size**0.5
        )
        self.observed = rng.standard_normal(self.size + 5)
        self.fisher = self.design.T @ self.design
        self.pull = np.eye(self.size)[0] / PRIOR_SD**2
        self.covariance = np.linalg.inv(self.fisher + np.diag(self.pull))
        self.weights = dict(zip(self.names, np.eye(self.size), strict=True))
        self.weights["S"] = self.weights["p0"] + 0.5 * self.weights["p1"]

    def experiment(self, count, truths="fixed", **changes):
        parameters = {name: {"prior": {"uniform": [-9, 9]}, "truth": 0.1} for name in self.names}
        parameters["p0"]["prior"] = {"normal": [PRIOR_MEAN, PRIOR_SD]}
        return {
            "name": "survey",
            "data": {"covariance": np.eye(len(self.design)), "observed": self.observed},
            "model": {"kind": "linear", "design": self.design},
            "parameters": parameters,
            "derived": {"S": "p0 + 0.5 * p1"},
            "simulations": {"count": count, "truths": truths},
        } | changes

    def scattered(self, n, seed=0):
        """Truths all around the observed posterior."""
        return np.random.default_rng(seed).multivariate_normal(self.means(self.observed), 6 * self.covariance, n)

    def listed(self, truths):
        return [dict(zip(self.names, each, strict=True)) for each in truths.tolist()]

    def means(self, data):
        return (data @ self.design + PRIOR_MEAN * self.pull) @ self.covariance

    def axes(self, region):
        return np.array([self.weights[name] for name in region])

    def credibilities(self, region, data, values):
        """Of values (n, len(region)) in the posteriors of data."""
        axes = self.axes(region)
        offsets = self.means(data) @ axes.T - values
        chi2 = np.vecdot(offsets, np.linalg.solve(axes @ self.covariance @ axes.T, offsets.T).T)
        return stats.chi2.cdf(chi2, len(region))

    def fresh_credibilities(self, region, truths, seed=1):
        data = truths @ self.design.T + np.random.default_rng(seed).standard_normal((len(truths), len(self.design)))
        return self.credibilities(region, data, truths @ self.axes(region).T)

    def truths_at(self, at, n=20_000):
        """Fresh ones like the `scattered`, given some values."""
        truths, axes = self.scattered(n, seed=2), self.axes(at)
        slopes = np.linalg.solve(axes @ self.covariance @ axes.T, axes @ self.covariance)
        return truths + (list(at.values()) - truths @ axes.T) @ slopes

    def coverage(self, region, level, at):
        return np.mean(self.fresh_credibilities(region, self.truths_at(at)) <= level)

    def coverage_on_edge(self, contour):
        """At points of its outline. A Neyman region's edge is where the observed credibility covers as labelled."""
        edge, region = np.vstack(contour.outline.parts), contour.parameters
        edge = edge[:: max(len(edge) // 12, 1)]
        levels = self.credibilities(region, self.observed, edge)
        return np.array(
            [
                self.coverage(region, level, dict(zip(region, at, strict=True)))
                for level, at in zip(levels, edge, strict=True)
            ]
        )

    def pipeline(self, data, rng):
        return rng.multivariate_normal(self.means(data), self.covariance, 2000, method="cholesky")
