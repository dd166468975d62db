"""A chain's weighted moments, taken a block at a time so that its size does not matter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.markov.health import effective_samples
from covertrack.tracker.readers.chains.discovery import Paths
from covertrack.tracker.readers.chains.formats import load
from covertrack.tracker.readers.chains.output import Bounds, ChainSource, Order, Output
from covertrack.tracker.readers.chains.reading import as_source, not_finite
from covertrack.tracker.readers.chains.rows import TextPart
from covertrack.tracker.readers.chains.selection import Selection, select, watched_columns
from covertrack.tracker.records.posterior import Evidence, RecordedPrior
from covertrack.tracker.weights import kish_count


@dataclass(frozen=True)
class ParameterSummary:
    """The weighted mean and standard deviation of one parameter."""

    name: str
    mean: float
    sd: float
    derived: bool


@dataclass(frozen=True)
class ChainSummary:
    """What one sampler run holds.

    Attributes
    ----------
    effective_samples, independent_samples
        Kish's count from the weights alone; and what repeated rows and autocorrelation leave of it.
    unfinished
        Whether this is a nested run or a grid that stopped early. Its evidence is then only a record of how far it got.
    failure
        Why the samples describe no posterior, as when a chain never settles.
    """

    format: str
    files: tuple[Path, ...]
    rows: int
    sum_of_weights: float
    effective_samples: float
    independent_samples: float
    parameters: tuple[ParameterSummary, ...]
    evidence: Evidence | None
    unfinished: bool
    failure: str | None
    notes: tuple[str, ...]
    bounds: Bounds
    prior: RecordedPrior


def _weighted_blocks(output: Output, selection: Selection) -> Iterator[tuple[Floats, Floats]]:
    """The rows that have weight, and their weights. Rows that a running sampler has added are left."""
    if selection.values.shape[1] == len(output.columns):
        weighty = selection.weights > 0
        yield selection.values[weighty], selection.weights[weighty] / selection.weights.max()
        return
    weights = np.zeros(sum(selection.part_lengths))
    weights[selection.rows] = selection.weights / selection.weights.max()
    for part, left in zip(output.parts, np.split(weights, np.cumsum(selection.part_lengths)[:-1]), strict=True):
        for block in part(output.columns, []):
            here, left = left[: len(block)], left[len(block) :]
            if here.any():
                yield block[: len(here)][here > 0], here[here > 0]


def _moments(blocks: Iterator[tuple[Floats, Floats]], count: int) -> tuple[Floats, Floats]:
    """Means and standard deviations, by the pairwise update of Chan, Golub and LeVeque (1979)."""
    total, mean, squares = 0.0, np.zeros(count), np.zeros(count)
    with np.errstate(invalid="ignore", over="ignore"):
        for values, weights in blocks:
            weight, heaviest = weights.sum(), values[np.argmax(weights)]
            block_mean = heaviest + (weights / weight) @ (values - heaviest)
            shift, share = block_mean - mean, weight / (total + weight)
            squares += weights @ (values - block_mean) ** 2 + shift**2 * (total * share)
            mean = mean + shift * share if share < 0.5 else block_mean - shift * (total / (total + weight))
            total += weight
        return mean, np.sqrt(squares / total)


def _independent_samples(selection: Selection, order: Order) -> float:
    """Those of the worst parameter, one at a time to spare memory."""
    weights = selection.weights
    if order is Order.GRID:
        # Its values repeat, though its points do not.
        return kish_count(weights)
    columns = (np.where(weights > 0, column, column[weights.argmax()]) for column in selection.values.T)
    varying = (column for column in columns if np.isfinite(column).all() and np.ptp(column))
    return min((effective_samples(each[None], weights, selection.chain_lengths) for each in varying), default=1.0)


def describe_chain(
    chain: ChainSource | Paths, burn_in: float | None = None, names: Sequence[str] | None = None
) -> ChainSummary:
    """Summarise one sampler run. The arguments are those of `read_chain`."""
    source = as_source(chain)
    output = load(source, names)
    parts = [replace(part, alone=True) if isinstance(part, TextPart) else part for part in output.parts]
    output = replace(output, parts=parts)
    selection = select(output, watched_columns(output, source), burn_in, source)
    means, sds = _moments(_weighted_blocks(output, selection), len(output.names))
    derived = set(output.derived)
    parameters = [
        ParameterSummary(name, mean, sd, name in derived)
        for name, mean, sd in zip(output.names, means.tolist(), sds.tolist(), strict=True)
    ]
    notes = selection.notes
    for parameter in (each for each in parameters if not np.isfinite(each.sd)):
        if not parameter.derived:
            raise not_finite(source, parameter.name)
        notes.append(f"'{parameter.name}' is NaN or infinite in some samples.")
    constant = {each.name: each.mean for each in parameters if each.derived and each.sd == 0 and sds.any()}
    if constant:
        notes.append(f"Constant, and not listed: {', '.join(f'{k} = {v:g}' for k, v in constant.items())}.")
    evidence = output.evidence
    if evidence and selection.unfinished:
        evidence = replace(evidence, origin=f"an unfinished run, not to be trusted: {evidence.origin}")
    return ChainSummary(
        source.format,
        source.files,
        len(selection.weights),
        float(selection.weights.sum()),
        kish_count(selection.weights),
        _independent_samples(selection, output.order),
        tuple(each for each in parameters if each.name not in constant),
        evidence,
        selection.unfinished,
        selection.failure or None,
        tuple(notes),
        output.bounds,
        output.prior,
    )
