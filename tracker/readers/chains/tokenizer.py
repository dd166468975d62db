"""A compiled reader of ordinary lines of numbers, which skips the fields that are not wanted.

It gives exactly the value that `float` gives, or declines the line. Every judgement about unusual lines
is left to the caller.
"""

from fractions import Fraction

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from covertrack.tracker.arrays import Booleans, Floats, Integers

Bytes = NDArray[np.uint8]

_NEWLINE, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _LETTER_E = b"\n +-.09e"
_LARGEST_POWER = 270
# Each power of ten as the sum of two doubles.
_POWERS = np.array(
    [
        (float(power), float(power - Fraction(float(power))))
        for power in (Fraction(10) ** exponent for exponent in range(-_LARGEST_POWER, _LARGEST_POWER + 1))
    ]
)


def parse_lines(data: Bytes, separator: str | None, width: int, columns: Integers) -> tuple[Floats, Booleans, Integers]:
    """The wanted columns of each line, whether the line was declined, and where it ends.

    `data` ends with a newline, and `columns` are distinct.
    """
    newlines = data == _NEWLINE
    gaps = (data == ord(separator)) | newlines if separator else data <= _SPACE
    slots = np.full(width + 1, -1)
    slots[columns] = np.arange(len(columns))
    n_lines = np.count_nonzero(newlines)
    values = np.empty((n_lines, len(columns)))
    declined, ends = np.empty(n_lines, np.bool_), np.empty(n_lines, np.int64)
    _scan(data, _bits(gaps), _bits(newlines), ord(separator or "\0"), slots, values, declined, ends)
    return values, declined, ends


def _bits(flags: Booleans) -> NDArray[np.uint64]:
    packed = np.packbits(flags, bitorder="little")
    return np.concatenate([packed, np.zeros(-len(packed) % 8, np.uint8)]).view("<u8")


@numba.njit(cache=True, nogil=True)
def _scan(
    data: Bytes,
    gaps: NDArray[np.uint64],
    newlines: NDArray[np.uint64],
    separator: int,
    slots: Integers,
    values: Floats,
    declined: Booleans,
    ends: Integers,
) -> None:
    """Jump from one field's start or line's end to the next, by the set bits of 64 bytes at a time."""
    one = np.uint64(1)
    width, line, column, bad, after_gap = len(slots) - 1, 0, 0, False, one
    for word in range(len(gaps)):
        starts = (gaps[word] << one) | after_gap
        after_gap = gaps[word] >> np.uint64(63)
        if not separator:
            starts &= ~gaps[word]
        events = starts | newlines[word]
        while events and line < len(ends):
            at = 64 * word + np.int64(trailing_zeros(events))  # type: ignore[call-arg]
            events &= events - one
            if data[at] == _NEWLINE:
                declined[line], ends[line] = bad or column != width, at + 1
                line, column, bad = line + 1, 0, False
                continue
            slot = slots[min(column, width)]
            # The first field is always read: it tells a comment from a row.
            if slot >= 0 or column == 0:
                value = _number(data, at, separator)
                bad |= np.isnan(value)
                if slot >= 0:
                    values[line, slot] = value
            column += 1


@numba.njit(cache=True, nogil=True, inline="always")
def _number(data: Bytes, at: int, separator: int) -> float:
    """The decimal number that starts here, or NaN."""
    while data[at] == _SPACE:
        at += 1
    sign = -1.0 if data[at] == _MINUS else 1.0
    at += data[at] == _MINUS or data[at] == _PLUS
    digits, exponent, start, point, cut = 0, 0, at, -1, False
    while True:
        if _ZERO <= data[at] <= _NINE:
            if digits < 9 * 10**17:
                digits = 10 * digits + (int(data[at]) - _ZERO)
            else:
                exponent, cut = exponent + 1, True
        elif data[at] == _POINT and point < 0:
            point = at
        else:
            break
        at += 1
    if at - start == (point >= 0):
        return np.nan
    if point >= 0:
        exponent -= at - point - 1
    if data[at] | _SPACE == _LETTER_E:
        direction = -1 if data[at + 1] == _MINUS else 1
        at += 1 + (data[at + 1] == _MINUS or data[at + 1] == _PLUS)
        power, start = 0, at
        while _ZERO <= data[at] <= _NINE and power < 1000:
            power, at = 10 * power + (int(data[at]) - _ZERO), at + 1
        if at == start:
            return np.nan
        exponent += direction * power
    while separator and data[at] <= _SPACE and data[at] != separator and data[at] != _NEWLINE:
        at += 1
    if not (data[at] == separator or data[at] == _NEWLINE or (not separator and 9 <= data[at] <= _SPACE)):
        return np.nan
    return sign * _scaled(digits, exponent, cut)


@numba.njit(cache=True, nogil=True, inline="always")
def _scaled(digits: int, exponent: int, cut: bool) -> float:
    """digits x 10^exponent, correctly rounded, or NaN where twice the precision cannot settle that."""
    if digits < 2**53 and -22 <= exponent <= 0:
        return float(digits / _POWERS[_LARGEST_POWER - exponent, 0])
    if abs(exponent) > _LARGEST_POWER:
        return np.nan
    high, scale = float(digits), _POWERS[_LARGEST_POWER + exponent, 0]
    product = high * scale
    # Dekker's (1971) exact error of a product, then the terms from the two low parts.
    a, b = _upper_half(high), _upper_half(scale)
    rest = (a * b - product) + a * (scale - b) + (high - a) * b + (high - a) * (scale - b)
    rest += high * _POWERS[_LARGEST_POWER + exponent, 1] + (digits - int(high)) * scale
    doubt = product * 1e-29
    low = product + (rest - doubt)
    return float(low) if low == product + (rest + doubt + cut * scale) else np.nan


@numba.njit(cache=True, nogil=True, inline="always")
def _upper_half(value: float) -> float:
    spread = value * (2.0**27 + 1)
    return spread - (spread - value)
