"""Where Markov chains have settled.

The last quarter of the chains stands for the posterior. A start is burn-in if it lies far outside that, or if its
mean or spread differs by much more than the chains' autocorrelation allows. A settled chain so loses nothing.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.markov.health import variance_of_sum
from covertrack.tracker.markov.order import centre_and_width

_BEFORE_REFERENCE = 0.75
_LONGEST_BURN_IN = 0.7
_FEW_CHAINS = 8
_MOST_PASSES = 12
_FEWEST_REFERENCE_ROWS = 10
# In standard errors, for one series of one long chain.
_SIGNIFICANT = 4.8
# Offsets are clipped at this many widths, so that a visit to a heavy tail is not taken for a start.
_CLIP = 3.0


def find_burn_in(
    parameters: Sequence[Floats], density: Floats | None, counts: Floats, lengths: Integers
) -> Integers | None:
    """How many rows to drop from each of the chains that lie end to end, or None if they never settle.

    ``counts`` are the steps that each row stands for.
    """
    series = [*parameters, *([] if density is None else [density])]
    # A chain that was stopped early may be burn-in throughout.
    full = lengths >= lengths.max() / 2
    reference_lengths = np.where(full, lengths - (_BEFORE_REFERENCE * lengths).astype(np.int64), 0)
    cuts = np.zeros_like(lengths)
    for _ in range(_MOST_PASSES if reference_lengths.sum() >= _FEWEST_REFERENCE_ROWS else 0):
        rows = rows_after(cuts, lengths)
        left = _Chains(counts[rows], lengths - cuts, np.minimum(reference_lengths, lengths - cuts))
        own, shared = np.max([left.unsettled_rows(each[rows], len(series)) for each in series], axis=0)
        # One late chain among a few shifts their mean too, and is no reason to cut the others.
        more = own if own.any() and 1 < len(lengths) <= _FEW_CHAINS else np.maximum(own, shared)
        if not more.any():
            break
        # Growing steps end the search in a few passes.
        cuts += np.maximum(more, (more > 0) * np.minimum(cuts // 5, (lengths - cuts) // 10))
        if (cuts == lengths)[full].any() or cuts[full].sum() > _LONGEST_BURN_IN * lengths[full].sum():
            return None
    if cuts.sum() > 0.1 * lengths.sum() and not _is_an_approach(parameters, density, counts, cuts, lengths):
        return None
    # An approach fades into the noise before it is over.
    return cuts + np.minimum((cuts + 1) // 2, (lengths - cuts) // 4)


def rows_after(cuts: Integers, lengths: Integers) -> Booleans | slice:
    """All but the first rows of each chain."""
    if len(lengths) == 1 or not cuts.any():
        return slice(int(cuts[0]), None)
    return np.repeat(np.tile([False, True], len(lengths)), np.column_stack([cuts, lengths - cuts]).ravel())


def _is_an_approach(
    parameters: Sequence[Floats], density: Floats | None, counts: Floats, cuts: Integers, lengths: Integers
) -> bool:
    """Whether a long start is neither a drift that goes on at much the same rate, nor a stay at another peak."""
    kept, late = rows_after(cuts, lengths), rows_after((cuts + lengths) // 2, lengths)
    masses = [float(counts[rows].sum()) for rows in (slice(None), kept, late)]
    if not masses[0] > masses[1] > masses[2] > 0:
        return True

    def changes(series: Floats) -> tuple[float, float]:
        """From the start to the rest, and from the first half of the rest to the second, in its widths."""
        terms = series * counts / (centre_and_width(series[kept])[1] or math.inf)
        sums = [terms[rows].sum() for rows in (slice(None), kept, late)]
        start, early, end = np.diff([*sums, 0]) / np.diff([*masses, 0])
        return float(sums[1] / masses[1] - start), float(end - early)

    def largest(found: Iterable[tuple[float, float]]) -> tuple[float, float]:
        return max(found, key=lambda each: abs(each[0]))

    place = largest(map(changes, parameters))
    if density is not None and abs(place[0]) > 5 and changes(density)[0] < 1:
        return False
    spread = largest(changes(np.abs(each - centre_and_width(each[kept])[0])) for each in parameters)
    before, after = place if abs(place[0]) > abs(spread[0]) / 3 else spread
    share = masses[1] / masses[0]
    # For a steady drift, the second change is the first times the share that is kept. The less is kept, the
    # flatter it must be.
    return share > 0.75 or after * before <= 0.7 * share**2 * before**2


@dataclass(frozen=True)
class _Noise:
    """Of a settled series: its mean and variance, the variance of its sum for each step, and the steps seen."""

    mean: float
    variance: float
    per_step: float
    steps: float

    @classmethod
    def of(cls, series: Floats, counts: Floats) -> "_Noise":
        steps = float(counts.sum())
        mean = float(series @ counts) / steps
        terms = (series - mean) * counts
        per_step = max(variance_of_sum(terms), float(terms @ terms)) / steps
        return cls(mean, float(terms @ (series - mean)) / steps, per_step, steps)

    @property
    def effective(self) -> float:
        return self.steps * self.variance / self.per_step

    def excess(self, sums: Floats, steps: Floats, n_chains: int, n_tests: int) -> Floats:
        """The size of sums of offsets over some steps, as a multiple of the largest that chance explains."""
        variance = np.minimum(self.variance * steps**2 / n_chains, self.per_step * steps)
        variance += steps**2 * self.per_step / self.steps
        # Student's t, in Wallace's (1959) approximation, since few effective samples leave the noise itself unsure.
        freedom = self.effective / 2
        limit = freedom * math.expm1(min((_SIGNIFICANT**2 + 2 * math.log(n_tests)) / freedom, 100))
        return np.abs(sums) / np.sqrt(np.maximum(variance * limit, 1e-300))


class _Chains:
    """What is left of the chains. The last ``reference_lengths`` rows of each stand for the posterior."""

    def __init__(self, counts: Floats, lengths: Integers, reference_lengths: Integers) -> None:
        self._counts, self._lengths = counts, lengths
        self._starts = np.cumsum(lengths) - lengths
        self._full = reference_lengths > 0
        self._reference = rows_after(lengths - reference_lengths, lengths)
        early = 1.25 ** -np.arange(math.log(lengths.max(), 1.25) + 1)
        shares = np.unique(np.concatenate([early, np.arange(1, 33) / 32]))
        # Candidate cuts, (n_chains, n_shares): within all of each chain, and before the reference.
        self._own, self._shared = (
            np.ceil(each[:, None] * shares).astype(np.int64) for each in (lengths, lengths - reference_lengths)
        )
        self._earlier = [np.searchsorted(shares, shares / ratio) for ratio in (3, 10)]
        # The stretches between candidates are summed first, which is much quicker than a running sum of every row.
        places = self._starts[:, None] + np.hstack([np.zeros_like(lengths)[:, None], self._own, self._shared])
        is_edge = np.zeros(len(counts) + 1, dtype=bool)
        is_edge[places] = True
        self._edges = np.flatnonzero(is_edge[:-1])
        self._stretches_before = self._edges.searchsorted(places)
        self._own_steps, self._shared_steps = self._sums(counts)

    def unsettled_rows(self, series: Floats, n_series: int) -> Integers:
        """How many first rows of each chain are unlike the reference: in that chain alone, and in all together."""
        cuts = np.zeros((2, len(self._lengths)), dtype=np.int64)
        reference_counts = self._counts[self._reference]
        centre, width = centre_and_width(series[self._reference])
        if not (width and reference_counts.any()):
            return cuts
        offsets = (series - centre) / width
        for kind, view in self._views(offsets):
            noise = _Noise.of(view[self._reference], reference_counts)
            if noise.variance < 1e-12:
                continue
            own, shared = self._sums((view - noise.mean) * self._counts)
            cuts[1] = np.maximum(cuts[1], self._shared_start(shared, noise, n_series))
            if kind == "place":
                cuts[0] = np.maximum(self._far_starts(offsets, noise), self._late_starts(own, noise, n_series))
        return cuts

    def _views(self, offsets: Floats) -> Iterator[tuple[str, Floats]]:
        """Bounded series whose means show a wrong place, a wrong spread, and walkers that are still bunched."""
        yield "place", offsets.clip(-_CLIP, _CLIP)
        yield "spread", np.log(np.abs(offsets).clip(0.01, _CLIP))
        if len(self._lengths) > 1 and np.ptp(self._lengths) <= 1:
            neighbours = np.roll(offsets, int(self._lengths[0]))
            yield "gaps", np.log(np.abs(offsets - neighbours).clip(0.01, _CLIP))

    def _sums(self, terms: Floats) -> tuple[Floats, Floats]:
        """From each chain's start to each candidate cut: for each chain, and over the chains together."""
        totals = np.zeros(len(self._edges) + 1)
        np.add.reduceat(terms, self._edges).cumsum(out=totals[1:])
        before, n_shares = totals.take(self._stretches_before), self._own.shape[1]
        sums = before[:, 1:] - before[:, :1]
        return sums[:, :n_shares], sums[self._full, n_shares:].sum(axis=0)

    def _from_the_start(self, sums: Floats, steps: Floats) -> Booleans:
        """Which offsets were there from the first. One that comes later is an excursion, and belongs."""
        means = sums / np.maximum(steps, 1)
        holds = [(means[..., each] * means >= 0.6 * means**2) | (steps[..., each] == 0) for each in self._earlier]
        return np.asarray(np.all(holds, axis=0))

    def _shared_start(self, sums: Floats, noise: _Noise, n_series: int) -> Integers:
        excess = noise.excess(sums, self._shared_steps, int(self._full.sum()), n_series)
        if excess.max() > 1:
            excess *= self._from_the_start(sums, self._shared_steps)
        if excess.max() <= 1:
            return np.zeros_like(self._lengths)
        cuts: Integers = self._shared[:, excess.argmax()]
        return np.where(self._full, cuts, np.minimum(cuts[self._full].min(), self._lengths))

    def _late_starts(self, sums: Floats, noise: _Noise, n_series: int) -> Integers:
        """One chain among others. Walkers linger in tails, so it must also be well outside the bulk."""
        if len(sums) == 1:
            return np.zeros_like(self._lengths)
        excess = noise.excess(sums, self._own_steps, 1, n_series * len(sums))
        outside = np.abs(sums) > (2.5 if len(sums) > _FEW_CHAINS else 1) * self._own_steps
        excess *= outside & self._from_the_start(sums, self._own_steps)
        return np.where(excess.max(axis=1) > 1, self._own[np.arange(len(sums)), excess.argmax(axis=1)], 0)

    def _far_starts(self, offsets: Floats, noise: _Noise) -> Integers:
        """Rows until a chain that starts far beyond the reference first comes within its bulk."""
        reference = offsets[self._reference]
        ordered = np.sort(reference[:: 1 + len(reference) // 4096])
        low, high = ordered[[len(ordered) // 100, -1 - len(ordered) // 100]]
        reach = 1.7 + 8 / noise.effective
        cuts = np.zeros_like(self._lengths)
        first = offsets[np.minimum(self._starts, len(offsets) - 1)]
        far = (first < reach * min(low, -2)) | (first > reach * max(high, 2))
        for chain in np.flatnonzero(far & (self._lengths > 0)):
            arrived = offsets[self._starts[chain] :][: self._lengths[chain]] * np.sign(first[chain]) < 1
            cuts[chain] = arrived.argmax() if arrived.any() else len(arrived)
        return cuts
