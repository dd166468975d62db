"""How much a set of weighted samples is worth. Values have shape (k, n): one row per parameter."""

import math
from collections.abc import Sequence

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.weights import kish_count

_MOST_BATCHES = 2048
# Most series lose their memory within this many batches, and so few lags cost far less than a Fourier transform.
_FIRST_LAGS = 32
# A chain's offsets from its own mean hide its slowest changes, so it seems worth about this many samples too many.
_EXCESS = 2


def effective_samples(values: Floats, weights: Floats, chain_lengths: Sequence[int] = ()) -> float:
    """The number of independent, equally weighted samples that would fix the worst mean as well.

    Uneven weights lower it (Kish), as do repeated rows and, in Markov chains, autocorrelation.
    """
    weights = weights / weights.sum()
    moved = np.concatenate([[True], (values[:, 1:] != values[:, :-1]).any(axis=0)])
    independent = kish_count(weights if moved.all() else np.add.reduceat(weights, np.flatnonzero(moved)))
    if not chain_lengths:
        return independent
    offsets = values - (values @ weights)[:, None]
    variances = offsets**2 @ weights
    errors = [variance_of_sum(each) for each in offsets * weights]
    return min(
        [independent, *(max(float(v / e) - _EXCESS, 1) for v, e in zip(variances, errors, strict=True) if e > 0)]
    )


def variance_of_sum(series: Floats) -> float:
    """The variance of the sum of a correlated series of mean zero, by Geyer's (1992) initial sequence."""
    size = math.ceil(len(series) / _MOST_BATCHES)
    n_whole = len(series) // size
    padded = np.zeros(n_whole + _FIRST_LAGS)
    padded[:n_whole] = series[: n_whole * size].reshape(n_whole, size).dot(np.ones(size))
    padded[n_whole] = series[n_whole * size :].sum()
    batches = padded[: n_whole + 1]
    covariances = np.correlate(padded, batches)
    if (covariances[::2] + covariances[1::2]).min() > 0:
        spectrum = np.fft.rfft(batches, 2 * _MOST_BATCHES)
        covariances = np.fft.irfft(spectrum.real**2 + spectrum.imag**2)[:_MOST_BATCHES]
    pairs = np.maximum(np.minimum.accumulate(covariances[::2] + covariances[1::2]), 0)
    return float(2 * pairs.sum() - covariances[0])


def split_r_hat(values: Floats, weights: Floats, chain_lengths: Sequence[int]) -> float:
    """The largest Gelman-Rubin statistic over the halves of all chains; NaN for other samples."""
    lengths = np.array([length for length in chain_lengths if length], dtype=np.int64)
    if not len(lengths):
        return math.nan
    starts = np.cumsum(lengths) - lengths
    starts = np.unique(np.concatenate([starts, starts + lengths // 2]))
    offsets = values - (values @ weights / weights.sum())[:, None]
    mass = np.add.reduceat(weights, starts)
    sums = np.add.reduceat(offsets * weights, starts, axis=1)[:, mass > 0]
    if sums.shape[1] < 2:
        return math.nan
    between = (sums**2 / mass[mass > 0]).sum(axis=1)
    within = np.maximum(offsets**2 @ weights - between, 0)
    halves, length = sums.shape[1], len(weights) / sums.shape[1]
    if length < 2:
        return math.inf
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.sqrt((1 - 1 / length) * (1 + between / within * halves / (halves - 1))).max())
