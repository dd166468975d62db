"""Which rows of an output count, in what order, and with what weight."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains.output import LOG_ZERO, ChainSource, Order, Output, Terms
from covertrack.tracker.weights import kish_count

_FEWEST_EFFECTIVE_WHEN_FINISHED = 10
_MOST_NOTES = 12


@dataclass(frozen=True)
class Selection:
    """The samples of an output.

    Attributes
    ----------
    part_lengths, rows
        How many rows each part holds, and which of them count when the parts lie end to end.
    """

    part_lengths: Sequence[int]
    rows: Integers | slice
    values: Floats
    weights: Floats
    log_likelihood: Floats | None
    log_posterior: Floats | None
    chain_lengths: tuple[int, ...]
    unfinished: bool
    notes: list[str]


def _read(
    output: Output, columns: Sequence[int], source: ChainSource, notes: list[str]
) -> tuple[dict[str, Floats], list[int]]:
    """The wanted columns and each quantity that the output holds, for every row; and each part's length."""
    sums: dict[str, Terms] = {
        "log_weight": output.log_weight,
        "log_likelihood": output.log_likelihood,
        "log_posterior": output.log_posterior,
        "chain": {} if output.chain_column is None else {output.chain_column: 1.0},
    }
    sums = {name: terms for name, terms in sums.items() if terms}
    wanted = [*columns, *output.weight, *(column for terms in sums.values() for column in terms)]
    slot = {column: index for index, column in enumerate(wanted)}
    # These grow in place, where joining a list of blocks would hold everything twice.
    stores = {name: array("d") for name in ("values", "weight", *sums)}
    lengths = []
    for part in output.parts:
        lengths.append(0)
        for block in part(wanted or output.columns[:1], notes):
            lengths[-1] += len(block)
            limits.ARRAY_VALUES.check(len(stores["weight"]) * len(wanted), source.root)
            stores["values"].frombytes(block[:, : len(columns)].tobytes())
            with np.errstate(invalid="ignore", over="ignore"):
                stores["weight"].frombytes(block[:, [slot[c] for c in output.weight]].prod(axis=1).tobytes())
                for name, terms in sums.items():
                    total = np.sum([factor * block[:, slot[c]] for c, factor in terms.items()], axis=0)
                    stores[name].frombytes(total.tobytes())
    table = {name: np.frombuffer(store) for name, store in stores.items()}
    table["values"] = table["values"].reshape(sum(lengths), len(columns))
    return table, lengths


def _chains(output: Output, lengths: Sequence[int], labels: Floats | None, notes: list[str]) -> list[Integers]:
    """The rows of each chain, in time order."""
    chains = []
    for stop, length in zip(np.cumsum(lengths).tolist(), lengths, strict=True):
        rows = np.arange(stop - min(output.last_rows or length, length), stop)
        if labels is not None:
            rows = rows[np.argsort(labels[rows], kind="stable")]
            chains += np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1)
        elif len(rows) >= output.walkers:
            if extra := len(rows) % output.walkers:
                notes.append(f"The last step holds only {extra} of {output.walkers} walkers, and was dropped.")
            chains += list(rows[: len(rows) - extra].reshape(-1, output.walkers).T)
    return chains


def _weights(table: dict[str, Floats], source: ChainSource, notes: list[str]) -> Floats:
    weights = table["weight"]
    density = table.get("log_posterior", table.get("log_likelihood"))
    if density is not None and (impossible := (density <= LOG_ZERO) & (weights > 0)).any():
        if "log_weight" not in table:
            notes.append(f"{impossible.sum()} rows have zero posterior density, and were given no weight.")
        weights[impossible] = 0
    if "log_weight" in table and (weights > 0).any():
        log_weights = np.where(weights == 0, -np.inf, table["log_weight"])
        with np.errstate(invalid="ignore", over="ignore"):
            weights *= np.exp(log_weights - log_weights[np.isfinite(log_weights)].max(initial=-1e308))
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        row = int(np.argmin(valid))
        raise InputError(
            f"{source.root}: sample {row + 1} has weight {weights[row]}. Weights must be finite and not "
            "negative; check that the file is whole and that its weight column is where its format has it."
        )
    if not weights.any():
        raise InputError(f"{source.root}: every sample has weight zero. Check that the sampler finished.")
    return weights


def _check_burn_in(burn_in: float, output: Output, weights: Floats, source: ChainSource) -> None:
    if not 0 <= burn_in < 1:
        raise InputError(f"The burn-in is {burn_in:g}. Give the fraction of each chain to drop, such as 0.3.")
    kind = output.order.value if output.order in (Order.NESTED, Order.INDEPENDENT) else None
    if output.order is Order.UNKNOWN and (output.log_weight or (weights % 1).any()):
        kind = "weighted samples, which may come from nested sampling"
    if burn_in and kind:
        raise InputError(f"{source.root} has no burn-in to remove: these are {kind}. Leave the burn-in out.")


def _burn_in_note(density: Floats, chain_lengths: Sequence[int], n_sampled: int) -> list[str]:
    """A warning if a chain starts far outside the posterior's bulk, where ln density has variance n / 2."""
    starts = density[np.cumsum([0, *chain_lengths[:-1]])]
    gap = np.median(density[:: 1 + len(density) // 1000]) - starts.min() if np.isfinite(starts).all() else 0
    if not gap > 10 + 5 * np.sqrt(n_sampled / 2):
        return []
    return [f"A chain starts {gap:.0f} below the typical ln density, so burn-in remains. Remove more of it."]


def select(output: Output, columns: Sequence[int], burn_in: float | None, source: ChainSource) -> Selection:
    """Read some columns of an output, with the weights that its sampler means."""
    notes = list(output.notes)
    table, lengths = _read(output, columns, source, notes)
    _check_burn_in(burn_in or 0, output, table["weight"], source)
    if output.rows is not None and output.rows.max() >= sum(lengths):
        raise InputError(f"{source.root} changed while it was read. Try again once its sampler has stopped.")
    if (output.last_rows or 0) > sum(lengths):
        notes.append(f"Only {sum(lengths):,} of the {output.last_rows:,} samples that its footer counts are there.")
    chains = _chains(output, lengths, table.pop("chain", None), notes) if output.rows is None else [output.rows]
    chains = [chain[min(round(len(chain) * (burn_in or 0)), len(chain) - 1) :] for chain in chains if len(chain)]
    if not chains:
        raise InputError(f"{source.root} holds no complete samples. Check that the sampler ran.")
    chain_lengths = tuple(map(len, chains)) if output.order is Order.MARKOV else ()
    rows = _as_slice(np.concatenate(chains))
    del chains
    for name in table:
        table[name] = table[name][rows]
    if output.row_weights is not None:
        table["weight"] = output.row_weights.copy()
    weights = _weights(table, source, notes)
    log_likelihood, log_posterior = table.get("log_likelihood"), table.get("log_posterior")
    density = log_likelihood if log_posterior is None else log_posterior
    if chain_lengths and density is not None:
        notes += _burn_in_note(density, chain_lengths, len(output.names) - len(output.derived))
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES} more notes are left out."]
    unfinished = output.order is Order.NESTED and (
        output.unfinished or kish_count(weights) < _FEWEST_EFFECTIVE_WHEN_FINISHED
    )
    if unfinished:
        notes.append(
            f"This nested run is unfinished, with {kish_count(weights):.1f} effective samples. "
            "Neither its posterior nor its evidence can be trusted: resume it."
        )
    return Selection(
        lengths,
        rows,
        table["values"],
        weights,
        log_likelihood,
        log_posterior,
        chain_lengths,
        unfinished,
        notes,
    )


def _as_slice(rows: Integers) -> Integers | slice:
    """Consecutive rows as a slice, which selects them without a copy."""
    consecutive = rows[-1] - rows[0] + 1 == len(rows) and (rows[1:] > rows[:-1]).all()
    return slice(int(rows[0]), int(rows[-1]) + 1) if consecutive else rows
