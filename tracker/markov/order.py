"""What the order of rows means, where a file does not say. A series is one column, in row order."""

import math
from collections.abc import Sequence

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers

# Rows enough to show how a series moves.
_WINDOW = 4096
_FEWEST_MOVES = 20
_MOST_WALKERS = 2048
_ROWS_FOR_WALKERS = 8 * _MOST_WALKERS
_ROWS_FOR_TRENDS = 2**14
_SIGNIFICANT = 4.5


def centre_and_width(series: Floats) -> tuple[float, float]:
    """The median, and a standard deviation that outliers do not inflate."""
    ordered = np.sort(series[:: 1 + len(series) // _WINDOW])
    low, centre, high = ordered[[int(share * len(ordered)) for share in (0.16, 0.5, 0.84)]].tolist()
    # Most values of a discrete parameter may be the same.
    return centre, (high - low) / 2 or float(ordered[-1] - ordered[0]) / 2


def in_widths(series: Floats) -> Floats:
    centre, width = centre_and_width(series)
    return (series - centre) / (width or 1)


def _moves(series: Floats) -> Floats:
    """The steps that the last rows take, without those that a sampler rejected."""
    steps = np.diff(series[-_WINDOW:])
    return np.compress(steps != 0, steps)


def _autocorrelation(rows: Floats) -> Floats:
    """The mean over standardised series, at lags up to half their length, with the ends joined."""
    spectrum = np.fft.rfft(rows.astype(np.float32))
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=0)
    return np.asarray(np.fft.irfft(power, rows.shape[1])[: rows.shape[1] // 2] / rows.shape[1], dtype=float)


def _standardised(rows: Floats) -> Floats:
    offsets = rows - rows.mean(axis=1, keepdims=True)
    sds = np.sqrt(np.einsum("kn,kn->k", offsets, offsets) / rows.shape[1])
    offsets *= 1 / np.where(sds > 0, sds, 1)[:, None]
    return np.asarray(offsets)


def is_shuffled(rows: Floats) -> bool:
    """A quick test that series of shape (k, n) show no correlation, and no change of mean or of variance."""
    standard, n = _standardised(rows), rows.shape[1]
    noise = _SIGNIFICANT / math.sqrt(n)
    neighbours = np.einsum("kn,kn->k", standard[:, 1:], standard[:, :-1]) / n
    if neighbours.max() > noise or _autocorrelation(standard)[1:].max() > noise / math.sqrt(len(rows)):
        return False
    ends = np.unique(np.minimum(1.5 ** np.arange(math.log(n, 1.5)), 0.75 * n).astype(int))
    shifts, sizes = (np.add.reduceat(each, [0, *ends], axis=1).cumsum(axis=1) for each in (standard, np.abs(standard)))
    size = sizes[:, -1:] / n
    limits = _SIGNIFICANT**2 * ends * (1 - ends / n)
    same_spread = (sizes[:, :-1] - size * ends) ** 2 <= limits * (1 - size**2)
    return bool((shifts[:, :-1] ** 2 < limits).all() and same_spread.all())


def is_counter(series: Floats) -> bool:
    """Whether it counts rows, steps or walkers, or runs along an axis of a grid."""
    if len(moves := _moves(series)) < 3:
        return False
    usual = np.abs(moves - moves[0]) < 1e-4 * abs(moves[0])
    returns = moves[~usual]
    return bool(usual.mean() > 0.6 and (not len(returns) or np.ptp(returns) < 1e-4 * abs(returns[0])))


def marches(series: Floats) -> bool:
    """Whether it moves mostly one way, as a sorted column or a grid's axis does and no Markov chain can."""
    moves = _moves(series)
    return len(moves) >= _FEWEST_MOVES and bool(abs(np.sign(moves).mean()) > 0.3 + 2 / math.sqrt(len(moves)))


def is_sorted(series: Floats, n_chains: int) -> bool:
    """Whether it only rises or only falls, except where a chain ends."""
    if not marches(series):
        return False
    steps = np.diff(series)
    return bool(min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)) < n_chains)


def wanders(series: Floats) -> bool:
    """Whether each value is near the last, as in a random walk. Draws about a trend are not, nor is a smooth curve."""
    if len(moves := _moves(series)) < _FEWEST_MOVES:
        return False
    path = in_widths(np.cumsum(moves))
    near, far = (np.minimum(np.abs(path[lag:] - path[:-lag]), 2).mean() for lag in (1, 8))
    # For a random walk the ratio is 8 ** -0.5, and for a smooth curve 1 / 8.
    return bool(0.22 * far < near < (0.95 - 3.5 / math.sqrt(len(moves))) * far)


def trends(parameters: Sequence[Floats], start: int = 0) -> tuple[float, float]:
    """How the means, and the distance from the middle, drift from a row on: in errors of independent draws."""
    step = 1 + (len(parameters[0]) - start) // _ROWS_FOR_TRENDS
    offsets = np.array([in_widths(each[::step])[start // step :] for each in parameters])
    ranks = np.argsort(np.argsort((offsets**2).sum(axis=0), kind="stable"))
    rows = _standardised(np.vstack([offsets.clip(-3, 3), ranks, np.arange(len(ranks))]))
    drifts = np.abs(rows[:-1] @ rows[-1]) / math.sqrt(len(ranks))
    return float(drifts[:-1].max()), float(drifts[-1])


def starts_oddly(series: Floats) -> bool:
    """Whether its first rows are plainly in another place than its last quarter, or of another width."""
    centre, width = centre_and_width(series[-len(series) // 4 :])
    starts = ((series[: max(len(series) // part, 10)] - centre) / (width or math.inf) for part in (200, 25))
    return any(abs(each.mean()) > 1.2 or not 0.25 < each.std() < 2 for each in starts)


def ends_oddly(series: Floats) -> bool:
    """Whether its very last rows stand apart from its last quarter, as those of sorted draws do."""
    centre, width = centre_and_width(series[-len(series) // 4 :])
    return bool(abs(np.median(series[-max(len(series) // 200, 20) :]) - centre) > 1.2 * width > 0)


def count_walkers(series: Sequence[Floats]) -> int:
    """How many chains take turns, row by row: the lag at which rows are most alike."""
    rows = _standardised(np.array([in_widths(each[-_ROWS_FOR_WALKERS:]).clip(-3, 3) for each in series[:12]]))
    # Differences are blind to a drift that all walkers share.
    alike = _autocorrelation(_standardised(np.diff(rows)))[: min(rows.shape[1] // 8, _MOST_WALKERS) + 1]
    peak = alike[2:].max(initial=0)
    if peak < 0.03 + 1.5 * _SIGNIFICANT / math.sqrt(rows.size):
        return 1
    lag = 2 + int(np.argmax(alike[2:] > 0.85 * peak))
    lags = (1, lag, 2 * lag, 3 * lag, 4 * lag, 6 * lag)
    next_row, one_step, *more = (float(np.mean((rows[:, each:] - rows[:, :-each]) ** 2)) for each in lags)
    # Walkers stray further in several steps than in one. Points of a quasi-random sequence come back.
    return lag if one_step < next_row * (0.95 if lag > 2 else 0.4) and min(more) > 1.02 * one_step else 1


def restarts(parameters: Sequence[Floats], density: Floats | None, is_a_walk: bool) -> Integers:
    """The rows at which a further chain begins, where chains that have burn-in lie end to end."""
    n = len(parameters[0])
    leaves, leaps = np.zeros((2, n), dtype=bool)
    for series in parameters if density is None else [density, *parameters]:
        distance = np.abs(in_widths(series))
        inside = distance < 3
        leaves[1:] |= inside[:-1] & ~inside[1:]
        if (is_far := distance[1:] > 6).any():
            # A settled chain comes back from as far in one step as it leaps out.
            farthest_return = distance[:-1][inside[1:]].max(initial=0)
            leaps[1:] |= inside[:-1] & is_far & (distance[1:] > 1.5 * farthest_return)
    counts = np.arange(4, min(n // _FEWEST_MOVES, _MOST_WALKERS) + 1)
    even = counts[n % counts == 0].tolist()
    count = max(_starting_together(even, parameters) if is_a_walk else 1, _starting_outside(even, leaves))
    return np.arange(1, count) * (n // count) if count > 1 else np.flatnonzero(leaps)


def _starting_together(counts: list[int], parameters: Sequence[Floats]) -> int:
    """The most chains of equal length whose first rows all but coincide, as those of a ball of walkers do."""
    for series in parameters:
        if counts:
            width, n = centre_and_width(series)[1], len(series)
            counts = [count for count in counts if 0 < np.ptp(series[:: n // count]) < min(0.01 * count, 0.3) * width]
    return max(counts, default=1)


def _starting_outside(counts: list[int], leaves: Booleans) -> int:
    """The number of equal chains at whose joints the rows leave the bulk far more often than elsewhere."""
    scores, usual = {1: 10.0}, np.count_nonzero(leaves) / len(leaves)
    for count in counts:
        joints = leaves[:: len(leaves) // count][1:]
        if np.count_nonzero(joints) >= max(3, len(joints) / 3):
            scores[count] = (joints.mean() - usual) * math.sqrt(len(joints) / usual)
    return max(scores, key=scores.__getitem__)
