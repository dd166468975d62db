"""Bayes factors as odds, probabilities and words, and their Gaussian closed forms (Trotta 2008)."""

import math
from bisect import bisect_right

import numpy as np
from numpy.typing import ArrayLike

from covertrack.tracker.arrays import Floats

# The Jeffreys scale: the |ln B| at which each strength starts.
JEFFREYS = {"weak": 1.0, "moderate": 2.5, "strong": 5.0}
# Evidence against a model or for it, in order of ln B.
BANDS = (*(f"{name}_against" for name in reversed(JEFFREYS)), "inconclusive", *(f"{name}_for" for name in JEFFREYS))
BAND_EDGES = np.array([*(-edge for edge in reversed(JEFFREYS.values())), *JEFFREYS.values()])


def strength(log_bayes_factor: float) -> str:
    return ("inconclusive", *JEFFREYS)[bisect_right(list(JEFFREYS.values()), abs(log_bayes_factor))]


def verdict(log_bayes_factor: float, model: str, reference: str) -> str:
    """A phrase that names the favoured model. A positive ln B favours ``model``."""
    favoured, other = (model, reference) if log_bayes_factor > 0 else (reference, model)
    if abs(log_bayes_factor) < JEFFREYS["weak"]:
        return f"inconclusive between {model} and {reference}"
    return f"{strength(log_bayes_factor)} evidence for {favoured} over {other}"


def odds(log_odds: float) -> float:
    """Infinite past the largest float."""
    with np.errstate(over="ignore"):
        return float(np.exp(log_odds))


def probability(log_odds: float) -> float:
    return math.exp(-np.logaddexp(0, -log_odds))


def model_probabilities(log_evidences: ArrayLike, prior_weights: ArrayLike = 1.0) -> Floats:
    """Posterior probabilities of models, among those given. The prior weights need no normalisation."""
    logs = np.asarray(log_evidences, dtype=float) + np.log(prior_weights)
    return np.asarray(np.exp(logs - np.logaddexp.reduce(logs)))


def gaussian_log_bayes_factor(sigmas: float, width_ratio: float) -> float:
    """ln B01, positive for the null, by the Savage-Dickey ratio (Trotta 2007a).

    Parameters
    ----------
    sigmas
        The distance of the likelihood's peak from the null value, in the likelihood's sd.
    width_ratio
        The likelihood's sd over that of the Gaussian prior, which is centred on the null value.
    """
    return 0.5 * math.log1p(width_ratio**-2) - sigmas**2 / (2 * (1 + width_ratio**2))


def gaussian_posterior(estimate: float, error: float, prior_sd: float) -> tuple[float, float]:
    """The mean and sd after one Gaussian measurement, under a Gaussian prior centred on zero."""
    variance = 1 / (error**-2 + prior_sd**-2)
    return estimate * variance / error**2, math.sqrt(variance)


def odds_text(log_odds: float) -> str:
    """Such as 1.63:1, 1:148 or 10^43:1."""
    size = abs(log_odds) / math.log(10)
    number = f"10^{size:.0f}" if size > 6 else f"{float(f'{10**size:.3g}'):,g}"
    return f"{number}:1" if log_odds >= 0 else f"1:{number}"
