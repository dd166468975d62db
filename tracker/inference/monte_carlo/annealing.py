"""A mixture that follows the posterior down from a broad start, as the power of their ratio rises to one.

It sees each long arm and shoulder while these are still broad. A mixture that grew from the peak would not.
"""

import numpy as np

from covertrack.tracker.inference.monte_carlo.charts import PROBIT, Chart
from covertrack.tracker.inference.monte_carlo.draws import EvenPoints
from covertrack.tracker.inference.monte_carlo.importance import first_size
from covertrack.tracker.inference.monte_carlo.learning import points_to_fix, refitted
from covertrack.tracker.inference.monte_carlo.peaks import Summits, edge_precisions
from covertrack.tracker.inference.monte_carlo.proposal import Mixture, Proposal
from covertrack.tracker.inference.monte_carlo.target import Target, highest_power, weights_of, worth
from covertrack.tracker.inference.priors import Prior

_MOST_STAGES = 400
_MOST_POINTS = 2**17
# Below the first efficiency the mixture gains components. Below the second the power also waits, for a few stages.
_TO_SPLIT, _TO_WAIT, _MOST_WAITS = 0.55, 0.25, 3
_CAREFUL_SPLIT, _FIRST_POWER = 0.7, 0.01
_KEPT_BY_A_STEP = 0.45
_STEADY = 0.15  # the rms change of a curvature, as a share of the peak's


def whole_prior(prior: Prior) -> Mixture:
    size = len(prior.parameters)
    return Mixture(Chart(prior, (PROBIT,) * size), np.ones(1), np.zeros((1, size)), np.eye(size)[None])


def envelope(target: Target, summits: Summits, rng: np.random.Generator) -> Mixture | None:
    """The highest peak's Gaussian, opened to the whole prior in each direction in which its curvature varies.

    Many correlated parameters that leave their edges at once would lose a mixture that started from the prior.
    None if it would open most directions.
    """
    prior, peak, size = target.prior, summits.points[0], len(target.prior.parameters)
    factor = np.linalg.cholesky(summits.precisions[0])
    inverse = np.linalg.inv(factor)
    around = (peak + 2 * rng.standard_normal((64, size)) @ inverse).clip(*prior.bounds.T)
    around = around[target.log_posterior(around) > -np.inf][:6]
    curvatures = target.optimiser(0).curvatures(around, np.diagonal(summits.precisions[0]) ** -0.5)
    changes = inverse @ (curvatures + np.diag(edge_precisions(prior))) @ inverse.T - np.eye(size)
    sizes, directions = np.linalg.eigh((changes @ changes).sum(axis=0))
    steady = factor @ directions[:, sizes < len(around) * _STEADY**2]
    if 2 * steady.shape[1] < size:
        return None
    opened = steady @ steady.T + np.diag(edge_precisions(prior))
    return Summits(peak[None], summits.values[:1], opened[None], summits.visits[:1]).mixture(prior)


def annealed(target: Target, start: Mixture, cube: EvenPoints, careful: bool) -> Mixture | None:
    """None if the posterior is lost on the way. To be ``careful`` it takes short steps, and gains components early."""
    size, proposal = len(target.prior.parameters), Proposal((start,))
    power, efficiency, waits, each = 0.0, 0.5, 0, points_to_fix(size)
    for _ in range(_MOST_STAGES):
        # One heavy point is enough for a low efficiency, so it is believed only when it persists.
        expected = efficiency if waits > 1 else max(efficiency, _TO_SPLIT * 0.8)
        needed = each * (1 + len(proposal.parts[0])) / (_KEPT_BY_A_STEP * expected)
        n = int(np.clip(needed, first_size(target), _MOST_POINTS))
        theta, log_density = proposal.draw(cube(n))
        log_start = start.log_density(theta)
        with np.errstate(invalid="ignore"):
            log_ratio = target.log_posterior(theta) - log_start
        rows = np.flatnonzero(np.isfinite(log_ratio) & np.isfinite(log_density))
        theta, log_ratio = theta[rows], log_ratio[rows]
        log_weights = log_start[rows] - log_density[rows] + power * log_ratio
        if len(rows) < 4 * size or (effective := worth(log_weights)) < 3 * size:
            return None
        efficiency = effective / n
        waits = waits + 1 if efficiency < _TO_WAIT and waits < _MOST_WAITS else 0
        rest = (1 - power) * log_ratio
        step = 0 if waits else highest_power(log_weights, rest, _KEPT_BY_A_STEP * effective)
        if careful or (power and efficiency < _TO_SPLIT):
            # Samples that miss an arm cannot show that a long step would lose it.
            step = min(step, max(power * (0.7 if careful else 2), _FIRST_POWER) / (1 - power))
        split = efficiency < (_CAREFUL_SPLIT if careful else _TO_SPLIT)
        try:
            proposal = refitted(proposal, theta, weights_of(log_weights + step * rest), split)
        except np.linalg.LinAlgError:
            return None
        if step == 1:
            return proposal.parts[0]
        power += step * (1 - power)
    return None
