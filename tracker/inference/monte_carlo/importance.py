"""Adaptive importance sampling: a proposal is refitted to its own weighted points until it is efficient."""

import math
from collections.abc import Callable

import numpy as np

from covertrack.tracker.inference.derivatives import weighted_moments
from covertrack.tracker.inference.monte_carlo.charts import Chart
from covertrack.tracker.inference.monte_carlo.draws import Draws, EvenPoints
from covertrack.tracker.inference.monte_carlo.learning import points_to_fix, refitted
from covertrack.tracker.inference.monte_carlo.proposal import Mixture, Proposal
from covertrack.tracker.inference.monte_carlo.target import Points, Target

_MOST_POINTS = 2**19
_MOST_TO_LEARN_FROM = 2**17
_IDLE_ROUNDS = 3
_KEPT = 0.15
_DEFENDING = 0.3
# Efficiencies to adapt until: for one fit; for many of a dear model; and for other many, or one that was not sound.
_USABLE, _FAIR, _GOOD = 0.15, 0.3, 0.65


def first_size(target: Target) -> int:
    """Enough points to judge a proposal by: a power of two."""
    return int(2 ** math.ceil(math.log2(6 * points_to_fix(len(target.prior.parameters)))))


def adapted(
    target: Target, proposal: Proposal, is_done: Callable[[Draws], bool], cube: EvenPoints
) -> tuple[Proposal, Draws]:
    """A proposal that is good enough, or else the best that was found; and a first sample from it."""
    draws = Draws.of(target, proposal, cube(first_size(target)))
    if is_done is is_usable and draws.efficiency < _GOOD and draws.effective > 10 * len(target.prior.parameters) ** 2:
        matched = _with_gaussian(proposal, draws)
        if _merit(again := Draws.of(target, matched, cube(draws.n_drawn))) > 1.2 * _merit(draws) and is_done(again):
            return matched, again
    each, best, idle, kept = points_to_fix(len(target.prior.parameters)), (proposal, draws), 0, list[Draws]()
    while not is_done(draws) and idle < _IDLE_ROUNDS:
        needed = each * (1 + len(proposal.parts[0]) / 2)
        kept = [*kept[-2:], grown(target, proposal, draws, needed, _MOST_TO_LEARN_FROM, cube)]
        if sum(sample.effective for sample in kept) < each or not draws.effective:
            break
        weights = np.concatenate([sample.weights * sample.effective for sample in kept])
        try:
            proposal = refitted(proposal, np.vstack([sample.theta for sample in kept]), weights / weights.sum())
        except np.linalg.LinAlgError:
            break
        draws = Draws.of(target, proposal, cube(max(first_size(target), min(round(2 * needed), _MOST_TO_LEARN_FROM))))
        # The efficiency is bounded, so it cannot keep gaining a share of itself.
        idle = 0 if _merit(draws) > 1.1 * _merit(best[1]) else idle + 1
        best = max(best, (proposal, draws), key=lambda pair: _merit(pair[1]))
    return (proposal, draws) if is_done(draws) else best


def _with_gaussian(proposal: Proposal, draws: Draws) -> Proposal:
    """Mostly one Gaussian of the same moments, which costs far less than refitting a mixture."""
    mean, covariance = weighted_moments(draws.theta, draws.weights)
    sizes, directions = np.linalg.eigh(covariance / np.outer(sd := np.sqrt(covariance.diagonal()), sd))
    factor = sd[:, None] * directions * np.sqrt(sizes.clip(1e-14))
    gaussian = Mixture(Chart.plain(proposal.prior), np.array([1 - _KEPT]), mean[None], factor[None])
    return Proposal((*(part.with_share(_KEPT * part.shares.sum()) for part in proposal.parts), gaussian))


def is_usable(draws: Draws) -> bool:
    return draws.efficiency >= _USABLE and draws.is_sound


def is_fair(draws: Draws) -> bool:
    return draws.is_efficient(_FAIR)


def is_good(draws: Draws) -> bool:
    return draws.is_efficient(_GOOD)


def _merit(draws: Draws) -> float:
    return draws.efficiency * (1 if draws.is_efficient(0) else 0.6 if draws.is_sound else 0.3)


def grown(target: Target, proposal: Proposal, draws: Draws, wanted: float, most: int, cube: EvenPoints) -> Draws:
    """With further points, until they are worth ``wanted`` or it is clear that ``most`` would not be."""
    while 0 < draws.effective < wanted and draws.n_drawn < most:
        if (needed := wanted / draws.efficiency) > 4 * most:
            break
        more = min(1.03 * needed, 8 * draws.n_drawn, most) - draws.n_drawn
        draws = draws.joined(Draws.of(target, proposal, cube(512 * math.ceil(more / 512))))
    return draws


def importance_sample(
    target: Target, proposal: Proposal, wanted: int, known: Points, cube: EvenPoints, defence: Mixture | None = None
) -> Draws | None:
    """At least ``wanted`` effective samples; or None if they would not be accurate, or neglect the ``known`` points.

    Before giving up for that, it draws a share from a broad ``defence``, which weighs whatever mass lies there.
    """
    for is_done in (is_usable, is_good):
        proposal, draws = adapted(target, proposal, is_done, cube)
        draws = grown(target, proposal, draws, wanted, _MOST_POINTS, cube)
        if draws.effective >= wanted and draws.is_sound:
            if defence and draws.neglects(known, proposal):
                parts = (part.with_share((1 - _DEFENDING) * part.shares.sum()) for part in proposal.parts)
                proposal = Proposal((*parts, defence.with_share(_DEFENDING)))
                draws = grown(
                    target, proposal, Draws.of(target, proposal, cube(draws.n_drawn)), wanted, _MOST_POINTS, cube
                )
            return (
                draws if draws.effective >= wanted and draws.is_sound and not draws.neglects(known, proposal) else None
            )
    return None
