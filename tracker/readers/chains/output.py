"""What every format tells the shared reader about a sampler's output."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

import numpy as np

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.errors import InputError
from covertrack.tracker.records.posterior import Evidence, RecordedPrior

# Samplers write -1e30 or less for the logarithm of zero.
LOG_ZERO = -1e29
VALUES_PER_BLOCK = 2**21

# One file or stored chain. Given column numbers and a list to add notes to, it yields blocks of rows.
Part = Callable[[Sequence[int], list[str]], Iterator[Floats]]
# A sum of columns, each times a factor. Empty where the output does not hold the quantity.
Terms = Mapping[int, float]
Bounds = dict[str, tuple[float, float]]


class OtherFormatError(Exception):
    """A file is not in the format tried. The message says why."""


@dataclass(frozen=True)
class ChainSource:
    """One sampler run on disk. `files` hold its samples; side files are found from `root`."""

    label: str
    format: str
    root: Path
    files: tuple[Path, ...]

    def beside(self, ending: str) -> Path:
        """The file named by the root and this ending."""
        return Path(f"{self.root}{ending}")


@dataclass(frozen=True)
class Claim:
    """The root and sample files of the run that a file belongs to."""

    root: Path
    files: Sequence[Path]


class Order(Enum):
    """What the order of the rows means. The value completes "these are ..."."""

    MARKOV = "Markov chains"
    UNKNOWN = "samples in no known order"
    NESTED = "nested samples, whose early points already have the small weights they should"
    INDEPENDENT = "independent points"
    GRID = "points of a grid"


@dataclass(frozen=True)
class Output:
    """Where a run keeps each quantity. Columns count from 0.

    Attributes
    ----------
    names, columns
        The parameters, and the column of each.
    weight, log_weight
        A row's weight is the product of the `weight` columns and exp(`log_weight`).
    walkers
        How many chains take turns, row by row, in each part.
    chain_column
        The column that says which chain a row belongs to.
    last_rows
        How many rows at the end of each part count, where earlier ones are stale.
    rows, row_weights
        The rows that count and their weights, where the format has had to work them out.
    planned_rows
        How many rows the sampler was asked for. A grid or a nested run that has fewer is unfinished.
    warm_up
        How many rows at the start of each part the sampler marks as warm-up.
    warmed_up
        The files say that warm-up is over before their first row, so none is looked for.
    burn_removed
        The files say that burn-in was cut from them, so not even a given fraction is.
    divergent
        The column that marks divergent transitions of Hamiltonian Monte Carlo.
    truths
        The values that the data were simulated with, where the files hold them.
    """

    parts: Sequence[Part]
    names: Sequence[str]
    columns: Sequence[int]
    order: Order
    weight: Sequence[int] = ()
    log_weight: Terms = field(default_factory=dict)
    log_likelihood: Terms = field(default_factory=dict)
    log_posterior: Terms = field(default_factory=dict)
    walkers: int = 1
    chain_column: int | None = None
    last_rows: int | None = None
    rows: Integers | None = None
    row_weights: Floats | None = None
    planned_rows: int | None = None
    warm_up: Sequence[int] = ()
    warmed_up: bool = False
    burn_removed: bool = False
    divergent: Terms = field(default_factory=dict)
    bounds: Bounds = field(default_factory=dict)
    derived: Sequence[str] = ()
    prior: RecordedPrior = field(default_factory=RecordedPrior)
    truths: Mapping[str, float] = field(default_factory=dict)
    evidence: Evidence | None = None
    unfinished: bool = False
    notes: Sequence[str] = ()


def name_columns(count: int, names: Sequence[str] | None, source: object) -> tuple[str, ...]:
    """The names given for a run's parameters, or else p1, p2, ..."""
    limits.CHAIN_COLUMNS.check(count, source)
    if count < 1:
        raise InputError(f"{source} has too few columns to hold any parameter. Check that it is a chain.")
    if names and len(names) != count:
        raise InputError(f"{source} holds {count} parameters, but {len(names)} are named. Name each one, in order.")
    return tuple(names or (f"p{number}" for number in range(1, count + 1)))


def interval(low: float | None, high: float | None) -> tuple[float, float]:
    """Prior limits, infinite on a side that has none."""
    return (-np.inf if low is None else low, np.inf if high is None else high)


def uniform_tables(bounds: Bounds) -> dict[str, dict[str, list[float]]]:
    """A uniform prior for each parameter that has both limits."""
    return {name: {"uniform": [low, high]} for name, (low, high) in bounds.items() if 0 < high - low < math.inf}


def at_unit_temperature(output: Output, temperature: float | None) -> Output:
    """Reweight a chain that sampled, and stored, its density to the power 1 / temperature."""
    if temperature is None or temperature == 1:
        return output
    if not 0 < temperature < math.inf:
        raise InputError(f"A chain cannot have been run at temperature {temperature:g}. Correct its settings file.")
    stored = output.log_posterior or output.log_likelihood
    cooled = {column: factor * temperature for column, factor in stored.items()}
    return replace(
        replace(output, log_posterior=cooled) if output.log_posterior else replace(output, log_likelihood=cooled),
        log_weight={column: factor * (temperature - 1) for column, factor in stored.items()},
        notes=[*output.notes, f"Sampled at temperature {temperature:g}, and reweighted to temperature 1."],
    )


def read_columns(part: Part, columns: Sequence[int]) -> Floats:
    """A few whole columns of one part."""
    return np.concatenate([np.empty((0, len(columns))), *part(columns, [])])


def block_slices(n_rows: int, values_per_row: int) -> Iterator[slice]:
    """Runs of rows that are each small enough to hold in memory."""
    step = max(VALUES_PER_BLOCK // max(values_per_row, 1), 1)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))
