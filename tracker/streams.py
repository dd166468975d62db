"""Random numbers that depend only on the seed, their purpose and a simulation's number."""

import zlib
from collections.abc import Callable

import numpy as np

from covertrack.tracker.arrays import Floats

# Changing this changes every simulation. A generator for each one would cost more than its fit.
BLOCK = 256


def stream(seed: int, purpose: str, number: int = 0) -> np.random.Generator:
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), number))
    return np.random.Generator(np.random.SFC64(sequence))


def by_block(numbers: range, make: Callable[[range], Floats]) -> Floats:
    """Rows for these simulations, made in whole blocks so that no bit depends on how many are asked for."""
    starts = range(numbers.start - numbers.start % BLOCK, numbers.stop, BLOCK)
    rows = np.concatenate([make(range(start, start + BLOCK)) for start in starts])
    return rows[numbers.start - starts.start : numbers.stop - starts.start]


def drawn(seed: int, purpose: str, numbers: range, draw: Callable[[np.random.Generator, int], Floats]) -> Floats:
    """One random row for each simulation; ``draw`` makes a given number of rows."""
    return by_block(numbers, lambda block: draw(stream(seed, purpose, block.start), BLOCK))


def even_points(n: int, dimensions: int) -> Floats:
    """A low-discrepancy sequence in the unit cube, by the generalised golden ratio.

    SciPy's Sobol points would serve, but importing them takes longer than most runs' fits.
    """
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (dimensions + 1))
    steps = ratio ** -np.arange(1.0, dimensions + 1)
    return np.asarray((0.5 + np.outer(np.arange(1, n + 1), steps)) % 1, dtype=float)
