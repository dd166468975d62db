"""Truths spread over the measured parameters, sampled or derived, with others following their degeneracies."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.experiment.spread import (
    MOST_IN_CELLS,
    Cloud,
    fair_sample,
    folded,
    is_logarithmic,
    rounding_unit,
)
from covertrack.tracker.inference.measures import Measures, inputs_of
from covertrack.tracker.inference.monte_carlo.charts import Chart
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.records.posterior import Samples

_N_ANCHORS = 2**14
_SIGNIFICANT_BITS = 16
# A truth starts from the nearest of a few anchors. The nearest of all would give far truths the same few nuisances.
_VALUES_COMPARED = 1024
# A derived parameter can be steered if a straight line explains this much of its variance.
_STRAIGHT = 0.7
_MOST_FOLDS = 8


@dataclass(frozen=True)
class Following:
    """A truth is a sample of the posterior, moved until the leading parameters have values that ``cloud`` gives.

    The others move by their regression on those, in the coordinates in which the posterior is most nearly Gaussian.

    Attributes
    ----------
    sampled
        Which of the prior's parameters the posterior has. The others are drawn.
    chart, anchors : (m, n_sampled)
        Those coordinates, and samples in them.
    columns
        Where the leaders that are sampled stand among the anchors. The derived ones come after them in the cloud.
    leaders : (m, n_leaders)
        The leaders at each anchor: the sampled ones in their coordinates, and the derived ones as they are.
    whitener, slopes : (n_leaders, n_leaders) and (n_leaders, n_sampled)
        From a change in the leaders to standard deviations, and from those to the change in the anchor.
    """

    prior: Prior
    sampled: Booleans
    cloud: Cloud
    chart: Chart
    anchors: Floats
    columns: list[int]
    leaders: Floats
    whitener: Floats
    slopes: Floats

    @classmethod
    def of(cls, samples: Samples, prior: Prior, measures: Measures, settled: set[str]) -> Self:
        """The ``settled`` parameters get their truths in another way, so no derived one is steered through them."""
        sampled = np.array([name in samples.names for name in prior.parameters])
        names = tuple(name for name in prior.parameters if name in samples.names)
        own = Prior(names, tuple(prior.distributions[axis] for axis in np.flatnonzero(sampled)))
        derived = [name for name in measures.derived.rules if name in samples.names]
        table = _rounded(np.column_stack([samples.columns[name] for name in (*names, *derived)]), samples.weights)
        table = table[own.allows(table[:, : len(names)]) & np.isfinite(table).all(axis=1)]
        theta, values = np.hsplit(table, [len(names)])
        chart = Chart.best(own, theta, np.full(len(theta), 1 / len(theta)), np.zeros(len(theta), dtype=np.int64))
        anchors = chart.coordinates(theta)[0]

        straight = dict(zip(derived, _explained(values, anchors) > _STRAIGHT, strict=True))
        stepping, steered = _leading(prior, measures, straight, settled)
        columns = [axis for axis, name in enumerate(names) if name in stepping]
        leaders = np.column_stack([anchors[:, columns], values[:, [derived.index(name) for name in steered]]])
        whitener = _whitener(leaders)
        whitened = (leaders - leaders.mean(axis=0)) @ whitener
        slopes = np.linalg.lstsq(whitened, anchors - anchors.mean(axis=0))[0]
        cloud = _cloud(samples, prior, [*(names[axis] for axis in columns), *steered])
        return cls(prior, sampled, cloud, chart, anchors, columns, leaders, whitener, np.asarray(slopes, dtype=float))

    def propose(self, n: int, rng: np.random.Generator) -> Floats:
        bounds, n_plain = self.chart.prior.bounds, len(self.columns)
        targets = self.cloud.propose(n, rng)
        theta = self.chart.parameters(self.anchors[:1]).repeat(n, axis=0)
        theta[:, self.columns] = _within(targets[:, :n_plain], bounds[self.columns])
        targets[:, :n_plain] = self.chart.coordinates(theta)[0][:, self.columns]

        choices = rng.integers(len(self.anchors), size=(n, max(_VALUES_COMPARED // targets.shape[1], 1)))
        moves = (targets[:, None] - self.leaders[choices]) @ self.whitener
        nearest = np.arange(n), np.vecdot(moves, moves).argmin(axis=1)
        moved = self.anchors[choices[nearest]] + moves[nearest] @ self.slopes

        points = np.zeros((n, len(self.sampled)))
        points[:, self.sampled] = _within(self.chart.parameters(moved), bounds)
        return self.prior.filled(points, self.sampled, rng)


def _leading(
    prior: Prior, measures: Measures, straight: dict[str, np.bool_], settled: set[str]
) -> tuple[set[str], list[str]]:
    """The sampled parameters that take steps, and the derived ones.

    A derived one that is not ``straight`` is spread through its inputs. It needs no step if all of those take one.
    """
    inputs = inputs_of(prior, measures.derived.only(straight))
    stepping = set(measures.measured).union(*(inputs[name] for name in straight if not straight[name]))
    steered = [name for name in straight if not inputs[name].keys() <= stepping | settled]
    # Something must lead, even if all that is measured is settled.
    return stepping if steered or stepping & set(prior.parameters) else set(prior.parameters), steered


def _cloud(samples: Samples, prior: Prior, names: list[str]) -> Cloud:
    values, logarithmic = np.column_stack([samples.columns[name] for name in names]), is_logarithmic(prior, names)
    kept = (samples.weights > 0) & np.isfinite(values).all(axis=1)
    weights = samples.weights[kept] / samples.weights[kept].sum()
    sizes = np.where(logarithmic, 1, np.ptp(values[kept], axis=0))
    return Cloud.of(values[kept], weights, len(names), logarithmic, sizes, is_sparse=len(names) > MOST_IN_CELLS)


def _rounded(values: Floats, weights: Floats) -> Floats:
    """A fair sample, without the last digits of the fit."""
    values = values[fair_sample(weights, _N_ANCHORS)]
    unit = rounding_unit(np.nanstd(values, axis=0) + 1e-200, _SIGNIFICANT_BITS)
    return np.asarray((values / unit).round() * unit)


def _whitener(points: Floats) -> Floats:
    """It leaves out the directions in which they do not vary."""
    sd = points.std(axis=0) + 1e-200
    offsets = (points - points.mean(axis=0)) / sd
    floor = 4.0**-_SIGNIFICANT_BITS * np.eye(len(sd))
    return np.asarray(np.linalg.inv(np.linalg.cholesky(offsets.T @ offsets / len(points) + floor)).T / sd[:, None])


def _explained(values: Floats, points: Floats) -> Floats:
    """The share of each column's variance that is linear in the points."""
    covariances = (values - values.mean(axis=0)).T @ (points - points.mean(axis=0)) @ _whitener(points) / len(points)
    return np.asarray(np.vecdot(covariances, covariances) / (values.var(axis=0) + 1e-200))


def _within(points: Floats, bounds: Floats) -> Floats:
    """Among many parameters that fill their priors, some step is always longer than the prior is wide."""
    for _ in range(_MOST_FOLDS):
        points = folded(points, bounds)
    return points
