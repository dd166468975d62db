"""Further points for a mock that the pool leaves short. Each costs a call of the model, so they are few."""

from dataclasses import replace

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.monte_carlo.annealing import whole_prior
from covertrack.tracker.inference.monte_carlo.draws import FEWEST_EFFECTIVE, Draws, EvenPoints
from covertrack.tracker.inference.monte_carlo.importance import grown
from covertrack.tracker.inference.monte_carlo.learning import refitted
from covertrack.tracker.inference.monte_carlo.proposal import Proposal
from covertrack.tracker.inference.monte_carlo.target import Target
from covertrack.tracker.weights import kish_count

_ROUNDS = 4
_FIRST_POINTS, _MOST_POINTS = 1024, 6144
_MOVED_SHARE = 0.25
# With fewer, the mock lies outside the pool, whose points then say nothing of its posterior's shape.
_FEWEST_TO_LEARN_FROM = 10


def topped_up(
    target: Target, measures: Measures, pooled: Draws, moved: Proposal, rng: np.random.Generator
) -> Draws | None:
    """Enough samples, from proposals that are fitted to all the points so far; or None."""
    if pooled.effective < _FEWEST_TO_LEARN_FROM:
        return None
    draws, parts = pooled, []
    for _ in range(_ROUNDS):
        try:
            proposal, cube = _learnt(draws, moved), EvenPoints(target.prior, rng)
        except np.linalg.LinAlgError:
            return None
        lacking = max(1.1 * FEWEST_EFFECTIVE - draws.effective, FEWEST_EFFECTIVE / 10)
        more = grown(target, proposal, Draws.of(target, proposal, cube(_FIRST_POINTS)), lacking, _MOST_POINTS, cube)
        if not more.effective:
            return None
        parts.append(more.thinned(round(3 * more.effective), rng.random()))
        if (draws := draws.blended(parts[-1])).is_enough:
            assert pooled.derived is not None
            return replace(draws, derived=np.vstack([pooled.derived, *(measures.derive(part.theta) for part in parts)]))
    return None


def _learnt(draws: Draws, moved: Proposal) -> Proposal:
    weights = _evened(draws.weights)
    proposal = refitted(Proposal((whole_prior(moved.prior),)), draws.theta, weights, split=False)
    for _ in range(2):
        proposal = refitted(proposal, draws.theta, weights)
    guards = (part.with_share(_MOVED_SHARE * part.shares.sum()) for part in moved.parts)
    return Proposal((proposal.parts[0].with_share(1 - _MOVED_SHARE), *guards))


def _evened(weights: Floats) -> Floats:
    """With the heaviest cut down until they can fix a small mixture."""
    wanted = min(FEWEST_EFFECTIVE, len(weights) / 2)
    while kish_count(weights) < wanted:
        weights = np.minimum(weights, 0.8 * weights.max())
    return weights / float(weights.sum())
