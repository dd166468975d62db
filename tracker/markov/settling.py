"""The one rule for which samples count: their chains are made out, and burn-in is found and dropped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.errors import InputError
from covertrack.tracker.markov import order
from covertrack.tracker.markov.burn_in import find_burn_in, rows_after
from covertrack.tracker.markov.health import variance_of_sum
from covertrack.tracker.records.notes import BURN_IN_DROPPED, INTERLEAVED
from covertrack.tracker.records.posterior import Samples

MOST_WATCHED = 100
_FEWEST_ROWS = 40
_FEW_VALUES = 2**16
_DRIFTING = 4.0

_NEVER_SETTLES = (
    "The chain never settles: its last quarter is unlike most of what comes before, or one of its chains never "
    "joins the others. Run it for longer, or give the burn-in yourself."
)
_STILL_BURNING_IN = "The chain is still burning in after the warm-up that its sampler marks. Give it a longer one."
_SORTED = "The rows are sorted, which hides any burn-in or autocorrelation. They are taken as independent draws."


@dataclass(frozen=True)
class Settled:
    """The ``rows`` that count, as chains end to end. ``failure`` says why they describe no posterior, if so."""

    rows: Integers | Booleans | slice
    chain_lengths: tuple[int, ...]
    notes: tuple[str, ...] = ()
    failure: str = ""


def checked_burn_in(burn_in: float | None) -> float | None:
    if burn_in is not None and not 0 <= burn_in < 1:
        raise InputError(f"The burn-in {burn_in:g} is not a fraction from 0 to below 1. For 30%, write 0.3.")
    return None if burn_in is None else float(burn_in)


def rows_to_drop(burn_in: float | None, length: int) -> int:
    """For a fraction that the user gave."""
    return min(round(length * (burn_in or 0)), max(length - 1, 0))


def without_burn_in(samples: Samples, burn_in: float | None) -> Samples:
    """The rule for samples in memory. ``burn_in`` is a fraction of each chain, or None to find it."""
    if burn_in:
        if not samples.chain_lengths and (samples.weights % 1).any():
            raise InputError("Samples with fractional weights may come from nested sampling. Leave the burn-in out.")
        lengths = np.array(samples.chain_lengths or [len(samples.weights)])
        cuts = np.array([rows_to_drop(burn_in, length) for length in lengths])
        left = tuple((lengths - cuts).tolist()) if samples.chain_lengths else ()
        samples = _taken(samples, Settled(rows_after(cuts, lengths), left))
    found = settle(samples.values, samples.log_posterior, samples.weights, samples.chain_lengths, find=burn_in is None)
    return _taken(samples, found)


def _taken(samples: Samples, settled: Settled) -> Samples:
    rows = settled.rows
    return replace(
        samples,
        values=samples.values[rows],
        weights=samples.weights[rows],
        log_likelihood=None if samples.log_likelihood is None else samples.log_likelihood[rows],
        log_posterior=None if samples.log_posterior is None else samples.log_posterior[rows],
        chain_lengths=settled.chain_lengths,
        notes=(*samples.notes, *settled.notes),
        failure=samples.failure or settled.failure,
    )


def settle(
    values: Floats,
    density: Floats | None,
    weights: Floats,
    chain_lengths: tuple[int, ...],
    *,
    find: bool,
    warmed_up: bool = False,
) -> Settled:
    """Which rows count, of samples that are or may be Markov chains.

    Parameters
    ----------
    values, density, weights : (n, k), (n,) and (n,)
    chain_lengths : empty where the order of the rows is unknown.
    find : whether to look for burn-in.
    warmed_up : the sampler has dropped its warm-up, so nothing more is.
    """
    as_given, n = Settled(slice(None), chain_lengths), len(weights)
    if n < _FEWEST_ROWS or not (weights.min() >= 0 and 0 < weights.max() < math.inf):
        return as_given
    with np.errstate(all="ignore"):
        watched = _Watched.of(values[:, :MOST_WATCHED], density, weights)
        if not watched.parameters or (not chain_lengths and watched.is_shuffled()):
            return as_given
        if watched.is_reweighted and not watched.is_a_walk():
            # Nested, gridded or importance samples, whose weights already allow for where they started.
            return as_given if len(chain_lengths) > 1 else Settled(slice(None), ())
        watched = replace(watched, parameters=[each for each in watched.parameters if not order.is_counter(each)])
        return _settle(watched, as_given, find, warmed_up) if watched.parameters else as_given


@dataclass(frozen=True)
class _Watched:
    """The columns that vary and are finite. ``counts`` are the steps of a chain that each row stands for."""

    parameters: Sequence[Floats]
    density: Floats | None
    weights: Floats
    counts: Floats
    is_reweighted: bool

    @classmethod
    def of(cls, values: Floats, density: Floats | None, weights: Floats) -> "_Watched":
        live = weights > 0
        # A point of no weight may hold anything, so it takes the values of the next that has some.
        rows = slice(None) if live.all() else np.flatnonzero(live)[np.minimum(live.cumsum() - live, live.sum() - 1)]

        def usable(columns: Floats) -> list[Floats]:
            # Contiguous columns are quicker, but those of a long chain are not worth the memory.
            columns = np.ascontiguousarray(columns[:, rows]) if columns.size <= _FEW_VALUES else columns[:, rows]
            ranges = np.ptp(columns, axis=1)
            return list(compress(columns, (ranges > 0) & (ranges < math.inf)))

        counts = weights / weights[live].min()
        whole = (weights == weights.round()).all() or (
            counts.max() < 1e5 and np.abs(counts - counts.round()).max() < 1e-3
        )
        heights = [] if density is None else usable(density[None])
        return cls(
            usable(values.T), next(iter(heights), None), weights, counts if whole else live.astype(float), not whole
        )

    @property
    def series(self) -> list[Floats]:
        return [*([] if self.density is None else [self.density]), *self.parameters]

    def is_shuffled(self) -> bool:
        small = len(self.series) * len(self.counts) <= 16 * _FEW_VALUES
        return small and order.is_shuffled(np.array(self.series))

    def is_a_walk(self) -> bool:
        if any(order.marches(each[len(each) // 2 :]) for each in self.series):
            return False
        return any(map(order.wanders, self.parameters)) or order.count_walkers(self.series) > 1

    def is_correlated(self) -> bool:
        """Whether some mean is surely less well known than from independent draws."""
        shares = self.weights / self.weights.sum()
        limit = 1 + 8 / math.sqrt(min(len(shares), 2048))
        terms = ((each - each @ shares) * shares for each in self.parameters)
        return any(variance_of_sum(each) > limit * (each @ each) for each in terms)

    def is_sorted(self, n_chains: int, wanders: bool) -> bool:
        if self.density is not None and order.is_sorted(self.density, n_chains):
            # A chain that climbs all the way does so in large steps.
            steps = np.abs(np.diff(self.density))
            return bool(np.median(steps[steps > 0]) < 0.5)
        return not wanders and any(order.is_sorted(each, n_chains) for each in self.parameters)

    def reordered(self, rows: Integers) -> "_Watched":
        density = None if self.density is None else self.density[rows]
        parameters = [each[rows] for each in self.parameters]
        return _Watched(parameters, density, self.weights[rows], self.counts[rows], self.is_reweighted)


def _settle(watched: _Watched, as_given: Settled, find: bool, warmed_up: bool) -> Settled:
    n, n_chains = len(watched.counts), max(len(as_given.chain_lengths), 1)
    wanders = any(map(order.wanders, watched.parameters))
    if watched.is_sorted(n_chains, wanders):
        return Settled(slice(None), (), (_SORTED,))
    if n_chains > 1:
        return _found(watched, as_given, warmed_up) if find else as_given
    if watched.counts.max() == 1 and (n_walkers := order.count_walkers(watched.series)) > 1:
        rows = np.argsort(np.arange(n) % n_walkers, kind="stable")
        lengths = tuple(np.bincount(np.arange(n) % n_walkers).tolist())
        walkers = Settled(rows, lengths, (INTERLEAVED.format(n_walkers),))
        return _found(watched.reordered(rows), walkers, warmed_up) if find else walkers
    return _one_sequence(watched, as_given, find, warmed_up, wanders)


def _one_sequence(watched: _Watched, as_given: Settled, find: bool, warmed_up: bool, wanders: bool) -> Settled:
    n = len(watched.counts)
    # Draws with no memory that drift to the very end may be sorted by something that is not here.
    drifts = not wanders and max(order.trends(watched.parameters, n // 2)) > _DRIFTING
    if drifts and np.argmax(order.trends(watched.parameters)) == 1:
        return Settled(slice(None), (), (_SORTED,))
    whole = Settled(slice(None), as_given.chain_lengths or ((n,) if watched.is_correlated() else ()))
    if not find:
        return whole
    edges = [0, *order.restarts(watched.parameters, watched.density, wanders).tolist(), n]
    if not (wanders or len(edges) > 2 or any(map(order.starts_oddly, watched.series))):
        return whole
    chains = Settled(slice(None), tuple(np.diff(edges).tolist()))
    found = _found(watched, chains, warmed_up)
    if found is chains:
        return whole
    may_be_sorted = drifts or (not wanders and any(map(order.ends_oddly, watched.series)))
    return replace(whole, failure=_NEVER_SETTLES) if may_be_sorted and len(edges) == 2 else found


def _found(watched: _Watched, chains: Settled, warmed_up: bool) -> Settled:
    """The chains without their burn-in. ``watched`` is in the order of their rows."""
    lengths = np.array(chains.chain_lengths)
    cuts = find_burn_in(watched.parameters, watched.density, watched.counts, lengths)
    if cuts is None:
        return replace(chains, failure=_NEVER_SETTLES)
    if not cuts.any():
        return chains
    kept = rows_after(cuts, lengths)
    if warmed_up:
        return replace(chains, failure=_STILL_BURNING_IN) if _matters(watched, kept) else chains
    note = BURN_IN_DROPPED.format(cuts.sum(), lengths.sum())
    rows = kept if isinstance(chains.rows, slice) else chains.rows[kept]
    return Settled(rows, tuple(each for each in (lengths - cuts).tolist() if each), (*chains.notes, note))


def _matters(watched: _Watched, kept: Booleans | slice) -> bool:
    """Whether the other rows change some parameter's standard deviation by a tenth."""

    def variance(series: Floats, rows: Booleans | slice) -> float:
        return float(np.cov(series[rows], aweights=watched.weights[rows], ddof=0))

    return any(not 0.8 < variance(each, kept) / (variance(each, slice(None)) or 1) < 1.2 for each in watched.parameters)
