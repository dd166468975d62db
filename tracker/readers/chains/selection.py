"""Which rows of an output count, in what order, and with what weight."""

import math
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from covertrack.tracker import limits
from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.errors import InputError
from covertrack.tracker.markov.settling import MOST_WATCHED, Settled, checked_burn_in, rows_to_drop, settle
from covertrack.tracker.readers.chains.output import LOG_ZERO, ChainSource, Order, Output, Terms
from covertrack.tracker.records.notes import DIVERGED, WARM_UP_DROPPED, kind_of
from covertrack.tracker.weights import kish_count

_FEWEST_EFFECTIVE_WHEN_FINISHED = 10
_MOST_NOTES_OF_A_KIND = 4
# Divergences mark a region that the sampler cannot enter. Beyond this share it may hold all that lies outside
# the 95% contour.
_LARGEST_DIVERGENT_SHARE = 0.05
_LARGEST_WATCHED_WHOLE = 2**24
_WATCHED_WHEN_LARGE = 4


@dataclass(frozen=True)
class Selection:
    """The samples of an output.

    Attributes
    ----------
    part_lengths, rows
        How many rows each part holds, and which of them count when the parts lie end to end.
    failure
        Why the samples describe no posterior, if they do not.
    """

    part_lengths: Sequence[int]
    rows: Integers | slice
    values: Floats
    weights: Floats
    log_likelihood: Floats | None
    log_posterior: Floats | None
    chain_lengths: tuple[int, ...]
    unfinished: bool
    failure: str
    notes: list[str]


def _read(
    output: Output, columns: Sequence[int], source: ChainSource, notes: list[str]
) -> tuple[dict[str, Floats], list[int]]:
    """The wanted columns and each quantity that the output holds, for every row; and each part's length."""
    sums: dict[str, Terms] = {
        "log_weight": output.log_weight,
        "log_likelihood": output.log_likelihood,
        "log_posterior": output.log_posterior,
        "divergent": output.divergent,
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
                ones = np.ones(len(block))
                stores["weight"].frombytes(math.prod((block[:, slot[c]] for c in output.weight), start=ones).tobytes())
                for name, terms in sums.items():
                    total = reduce(np.add, (factor * block[:, slot[c]] for c, factor in terms.items()))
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


def _is_weighted(output: Output, weights: Floats) -> bool:
    """By more than a Markov chain's counts."""
    return bool(output.log_weight or (weights % 1).any())


def _check_burn_in(burn_in: float | None, output: Output, weights: Floats, source: ChainSource) -> None:
    kind = output.order.value if output.order not in (Order.MARKOV, Order.UNKNOWN) else None
    if output.order is Order.UNKNOWN and _is_weighted(output, weights):
        kind = "weighted samples, which may come from nested sampling"
    if burn_in and kind:
        raise InputError(f"{source.root} has no burn-in to remove: these are {kind}. Leave the burn-in out.")


def watched_columns(output: Output, source: ChainSource) -> Sequence[int]:
    """The parameters in which to look for burn-in when none is singled out: of a large run, the first few."""
    is_large = sum(path.stat().st_size for path in source.files) > _LARGEST_WATCHED_WHOLE
    return output.columns[: _WATCHED_WHEN_LARGE if is_large else MOST_WATCHED]


def select(output: Output, columns: Sequence[int], burn_in: float | None, source: ChainSource) -> Selection:
    """Read some columns of an output, with the weights that its sampler means and without its burn-in."""
    burn_in, notes = checked_burn_in(burn_in), list(output.notes)
    if burn_in == 0:
        output = replace(output, warm_up=())
    if burn_in and output.burn_removed:
        notes.append("Its settings file says that burn-in has been removed, so no more was.")
        burn_in = None
    # A plain table may be sorted by any of its columns.
    others = watched_columns(output, source) if output.order is Order.UNKNOWN else ()
    table, lengths = _read(output, [*columns, *(each for each in others if each not in columns)], source, notes)
    _check_burn_in(burn_in, output, table["weight"], source)
    rows, chain_lengths = _rows_given(output, lengths, table, burn_in, source, notes)
    _take(table, rows)
    if output.row_weights is not None:
        table["weight"] = output.row_weights.copy()
    table["weight"] = _weights(table, source, notes)
    settled = _settled(output, table, chain_lengths, find=burn_in is None)
    table["values"] = table["values"][:, : len(columns)]
    if not isinstance(settled.rows, slice) or settled.rows.start:
        _take(table, settled.rows)
        rows = _as_slice(np.arange(sum(lengths))[rows][settled.rows])
    notes += settled.notes
    failure = _divergences(table["divergent"], notes) if "divergent" in table else ""
    notes = _few_of_each_kind(notes)
    unfinished = _is_unfinished(output, sum(lengths), table["weight"], notes)
    return Selection(
        lengths,
        rows,
        table["values"],
        table["weight"],
        table.get("log_likelihood"),
        table.get("log_posterior"),
        settled.chain_lengths,
        unfinished,
        failure or settled.failure,
        notes,
    )


def _rows_given(
    output: Output,
    lengths: Sequence[int],
    table: dict[str, Floats],
    burn_in: float | None,
    source: ChainSource,
    notes: list[str],
) -> tuple[Integers | slice, tuple[int, ...]]:
    """The rows that the format and a given burn-in leave, and the lengths of the Markov chains that they form."""
    if output.rows is not None and output.rows.max() >= sum(lengths):
        raise InputError(f"{source.root} changed while it was read. Try again once its sampler has stopped.")
    if (output.last_rows or 0) > sum(lengths):
        notes.append(f"Only {sum(lengths):,} of the {output.last_rows:,} samples that its footer counts are there.")
    chains = _chains(output, lengths, table.pop("chain", None), notes) if output.rows is None else [output.rows]
    if not any(map(len, chains)):
        raise InputError(f"{source.root} holds no complete samples. Check that the sampler ran.")
    chains = _after_warm_up(chains, output.warm_up or [0] * len(chains), burn_in, notes)
    if not chains:
        raise InputError(f"{source.root} holds only what its sampler marks as warm-up. Run it for longer.")
    several_tables = output.order is Order.UNKNOWN and len(chains) > 1 and not _is_weighted(output, table["weight"])
    are_chains = output.order is Order.MARKOV or several_tables
    return _as_slice(np.concatenate(chains)), tuple(map(len, chains)) if are_chains else ()


def _after_warm_up(
    chains: Sequence[Integers], marked: Sequence[int], burn_in: float | None, notes: list[str]
) -> list[Integers]:
    """Of the marked warm-up and a given fraction, the longer is dropped."""
    pairs = list(zip(chains, marked, strict=True))
    if dropped := sum(len(chain[:count]) for chain, count in pairs):
        notes.append(WARM_UP_DROPPED.format(dropped, sum(map(len, chains))))
    return list(filter(len, (chain[max(count, rows_to_drop(burn_in, len(chain))) :] for chain, count in pairs)))


def _take(table: dict[str, Floats], rows: Integers | Booleans | slice) -> None:
    """One quantity at a time, so that the table is never held twice."""
    for name in table:
        table[name] = table[name][rows]


def _settled(output: Output, table: dict[str, Floats], chain_lengths: tuple[int, ...], find: bool) -> Settled:
    if output.order not in (Order.MARKOV, Order.UNKNOWN):
        return Settled(slice(None), ())
    density = table.get("log_posterior", table.get("log_likelihood"))
    warmed_up = output.warmed_up or output.burn_removed
    return settle(table["values"], density, table["weight"], chain_lengths, find=find, warmed_up=warmed_up)


def _divergences(divergent: Floats, notes: list[str]) -> str:
    """Note them, and say so if they are too many."""
    if count := np.count_nonzero(divergent > 0):
        notes.append(DIVERGED.format(count, len(divergent)))
    if count <= _LARGEST_DIVERGENT_SHARE * len(divergent):
        return ""
    return (
        f"{count / len(divergent):.1%} of the chain's transitions diverged, so it has missed part of the posterior. "
        "Raise the sampler's target acceptance rate, or reparametrise the model."
    )


def _few_of_each_kind(notes: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    kept = []
    for note in notes:
        seen[kind := kind_of(note)] += 1
        if seen[kind] <= _MOST_NOTES_OF_A_KIND:
            kept.append(note)
    return kept + [f"{len(notes) - len(kept)} more notes of these kinds are left out."] * (len(kept) < len(notes))


def _is_unfinished(output: Output, n_rows: int, weights: Floats, notes: list[str]) -> bool:
    if is_short := n_rows < (output.planned_rows or 0):
        notes.append(f"It holds {n_rows:,} of the {output.planned_rows:,} rows that were asked for.")
    is_nested = output.order is Order.NESTED
    unfinished = (
        output.unfinished
        or (is_short and output.order not in (Order.MARKOV, Order.INDEPENDENT))
        or (is_nested and kish_count(weights) < _FEWEST_EFFECTIVE_WHEN_FINISHED)
    )
    if unfinished:
        notes.append(
            f"This {'nested ' * is_nested}run is unfinished, with {kish_count(weights):.1f} effective samples. "
            "Neither its posterior nor its evidence can be trusted: resume it."
        )
    return unfinished


def _as_slice(rows: Integers) -> Integers | slice:
    """Consecutive rows as a slice, which selects them without a copy."""
    consecutive = rows[-1] - rows[0] + 1 == len(rows) and (rows[1:] > rows[:-1]).all()
    return slice(int(rows[0]), int(rows[-1]) + 1) if consecutive else rows
