"""Weighted samples from any sampler's output."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.readers.chains.discovery import Paths, find_chain
from covertrack.tracker.readers.chains.formats import load
from covertrack.tracker.readers.chains.output import ChainSource
from covertrack.tracker.readers.chains.selection import select
from covertrack.tracker.records.posterior import Samples


def as_source(chain: ChainSource | Paths) -> ChainSource:
    """The run that paths name, or one already found."""
    return chain if isinstance(chain, ChainSource) else find_chain(chain)


def _spelling(name: str, known: Sequence[str], source: object) -> int | None:
    """Match a name as written, or else in any letter case, or else without CosmoSIS's section."""
    short = [each.rpartition("--")[2] for each in known]
    for spellings, wanted in (
        (known, name),
        (map(str.lower, known), name.lower()),
        (short, name),
        (map(str.lower, short), name.lower()),
    ):
        found = [index for index, spelling in enumerate(spellings) if spelling == wanted]
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{source}: '{name}' could be '{known[found[0]]}' or '{known[found[1]]}'. "
                "Give the name in full, or rename one column."
            )
    return None


def _position(name: str, known: Sequence[str], source: ChainSource) -> int:
    if (position := _spelling(name, known, source.root)) is None:
        short = [each.rpartition("--")[2] for each in known]
        raise InputError(f"{source.root} has no parameter '{name}'. {suggestion(name, short)}")
    return position


def respelt(samples: Samples, wanted: Iterable[str], source: object) -> Samples:
    """With columns named as the user spells them. Names that match no column are passed over."""
    places = {name: _spelling(name, samples.names, source) for name in wanted}
    names = {samples.names[place]: name for name, place in places.items() if place is not None}
    return replace(
        samples,
        names=tuple(names.get(name, name) for name in samples.names),
        derived=tuple(names.get(name, name) for name in samples.derived),
        bounds={names.get(name, name): limits for name, limits in samples.bounds.items()},
        prior=samples.prior.renamed(names),
    )


def not_finite(source: ChainSource, name: str) -> InputError:
    """The error for a parameter with NaN or infinite values in samples that have weight."""
    return InputError(f"{source.root}: '{name}' is NaN or infinite in samples that have weight. Check the run.")


def read_chain(
    chain: ChainSource | Paths,
    *,
    burn_in: float | None = None,
    parameters: Sequence[str] | None = None,
    names: Sequence[str] | None = None,
    allow_unfinished: bool = False,
) -> Samples:
    """Read one sampler run, named by its root, its folder or any of its files.

    Parameters
    ----------
    burn_in
        The fraction of rows to drop from the start of each Markov chain. By default burn-in is found and
        dropped; 0 keeps every row. If a chain never settles, it is kept whole and the result's ``failure`` says so.
    parameters
        The only parameters to read. The result names them as they are spelt here.
    names
        A name for every column, where the files have none. The default is p1, p2, ...
    allow_unfinished
        Read an unfinished nested run or grid, which is otherwise refused. It has a note that says so, and no evidence.
    """
    source = as_source(chain)
    output = load(source, names)
    chosen = tuple(output.names if parameters is None else parameters)
    positions = range(len(chosen)) if parameters is None else [_position(name, output.names, source) for name in chosen]
    selection = select(output, [output.columns[index] for index in positions], burn_in, source)
    if selection.unfinished and not allow_unfinished:
        raise InputError(f"{source.root}: {selection.notes[-1]}")
    in_file = {name: output.names[index] for name, index in zip(chosen, positions, strict=True)}
    derived = set(output.derived)
    values, weights = selection.values, selection.weights
    if not np.isfinite(values).all():
        for name, column in zip(chosen, values.T, strict=True):
            # NaN times a weight of zero would still spoil every sum.
            column[~np.isfinite(column) & (weights == 0)] = column[np.argmax(weights)]
            if not np.isfinite(column).all() and (parameters is not None or name not in derived):
                raise not_finite(source, name)
    bounds = {name: output.bounds[known] for name, known in in_file.items() if known in output.bounds}
    prior = replace(output.prior, uncut_evidence=None) if selection.unfinished else output.prior
    return Samples(
        chosen,
        values,
        weights,
        selection.log_likelihood,
        selection.log_posterior,
        selection.chain_lengths,
        {
            name: (low, high)
            for name, (low, high) in bounds.items()
            # An unbounded prior is kept, since it shows that the sampler's settings were found.
            if low < high and (math.isfinite(min(abs(low), abs(high))) or in_file[name] not in derived)
        },
        tuple(name for name, known in in_file.items() if known in derived),
        None if selection.unfinished else output.evidence,
        tuple(selection.notes),
        selection.failure,
        prior.renamed({known: name for name, known in in_file.items()}),
    )


def with_spellings(samples: Samples, parameters: Sequence[str], source: ChainSource) -> Samples:
    """All of a run's columns, and these once more where the run spells them otherwise."""
    known = {name: samples.names[_position(name, samples.names, source)] for name in parameters}
    columns = samples.columns
    for name in parameters:
        if not np.isfinite(columns[known[name]]).all():
            raise not_finite(source, name)
    added = {name: columns[each] for name, each in known.items() if name not in columns}
    prior = samples.prior
    # A cut would not be seen to bind a column's second name.
    tables = {name: prior.tables[known[name]] for name in added if known[name] in prior.tables and not prior.cuts}
    return replace(
        samples,
        prior=replace(prior, tables={**prior.tables, **tables}),
        names=(*columns, *added),
        values=np.column_stack([samples.values, *added.values()]),
        derived=(*samples.derived, *added),
        bounds={
            **samples.bounds,
            **{name: samples.bounds[known[name]] for name in added if known[name] in samples.bounds},
        },
    )
