"""Adaptive importance sampling: a proposal is refitted to its own weighted points until it is efficient."""

from covertrack.tracker.inference.monte_carlo.target import Points
import math
from dataclasses import dataclass, replace

import numpy as np

from covertrack.tracker.inference.monte_carlo.draws import Draws, EvenPoints
from covertrack.tracker.inference.monte_carlo.learning import points_to_fix, refitted
from covertrack.tracker.inference.monte_carlo.proposal import Proposal
from covertrack.tracker.inference.monte_carlo.target import Target, highest_power, weights_of

_MOST_ROUNDS = 60
_FLATTENED = 0.4
_MOST_POINTS = 2**19


@dataclass(frozen=True)
class Effort:
    """Adapt until this ``efficiency``, with at most so many ``components``, or until ``patience`` rounds gain little."""

    efficiency: float
    components: int
    patience: int


QUICK = Effort(0.25, 12, 2)
THOROUGH = Effort(0.5, 32, 3)


def adapted(target: Target, proposal: Proposal, effort: Effort, cube: EvenPoints) -> tuple[Proposal, Draws]:
    """The best proposal that was found, and a first sample from it."""
    each = points_to_fix(len(target.prior.parameters))
    fewest = n = 2 ** math.ceil(math.log2(6 * each))
    best, idle, kept = None, 0, list[Draws]()
    for _ in range(_MOST_ROUNDS):
        draws = Draws.of(target, proposal, cube(n))
        if best is None or _merit(draws) > _merit(best[1]):
            idle = 0 if best is None or _merit(draws) > 1.07 * _merit(best[1]) else idle
            best = proposal, draws
        if (draws.efficiency >= effort.efficiency and draws.is_sound) or idle >= effort.patience or len(draws.theta) < 10:
            break
        # Points that are too few to learn the posterior still teach a step towards it.
        kept = [*kept[-3:], draws]
        weights = np.concatenate([each.weights * each.effective for each in kept])
        if has_arrived := weights.sum() >= each:
            theta, weights = np.vstack([each.theta for each in kept]), weights / weights.sum()
            idle += draws.effective > each / 2
        else:
            power = highest_power(draws.log_weights, min(each, len(draws.theta) / 3))
            theta, weights, kept = draws.theta, weights_of(power * draws.log_weights), []
        try:
            proposal = refitted(proposal, theta, weights, effort.components if has_arrived else 1)
        except np.linalg.LinAlgError:
            break
        wanted = 0.6 * each * len(proposal.parts[0]) / max(draws.efficiency, 0.1)
        n = int(np.clip(wanted, fewest, _MOST_POINTS // 4))
    assert best is not None
    return best


def _merit(draws: Draws) -> float:
    return draws.efficiency * (1 if draws.is_sound else 0.5)


def importance_sample(target: Target, proposal: Proposal, wanted: int, known: Points, cube: EvenPoints) -> Draws | None:
    """At least ``wanted`` effective samples; or None if they would not be accurate, or neglect the ``known`` points."""
    for effort in (QUICK, THOROUGH):
        proposal, draws = adapted(target, proposal, effort, cube)
        while 0 < draws.effective < wanted and (needed := wanted / draws.efficiency) <= _MOST_POINTS:
            more = 512 * math.ceil((1.03 * needed - draws.n_drawn) / 512)
            draws = draws.joined(Draws.of(target, proposal, cube(more)))
        if draws.effective >= wanted and draws.is_sound:
            return draws if draws.would_weigh(known.log_posterior - proposal.log_density(known.theta)) else None
    return None


def explored(target: Target, start: Proposal, cube: EvenPoints) -> Proposal:
    """A proposal that has also seen a flattened posterior, whose arms and shoulders are easier to find."""
    peaks = start.parts[0]
    wider = Proposal(tuple(replace(part, factors=part.factors / math.sqrt(_FLATTENED)) for part in start.parts))
    flattened = adapted(replace(target, power=_FLATTENED), wider, QUICK, cube)[0].parts[0]
    return Proposal((flattened.with_share(0.5), peaks.with_share(0.4), flattened.with_share(0.1)))
