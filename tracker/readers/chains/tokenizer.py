"""A compiled reader of ordinary lines of numbers, which skips the fields that are not wanted.

It gives exactly the value that `float` gives, or declines the line. Every judgement about unusual lines
is left to the caller.
"""

from fractions import Fraction
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from covertrack.tracker.arrays import Booleans, Floats, Integers

Bytes = NDArray[np.uint8]
Bits = NDArray[np.uint64]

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
    gaps, newlines, n_lines = _marks(data, ord(separator or "\0"))
    slots = np.full(width + 1, -1)
    slots[columns] = np.arange(len(columns))
    values = np.empty((n_lines, len(columns)))
    declined, ends = np.empty(n_lines, np.bool_), np.empty(n_lines, np.int64)
    _scan(data, gaps, newlines, ord(separator or "\0"), slots, values, declined, ends)
    return values, declined, ends


def _within_64(context: Any, address: Any, low: Any, high: Any) -> Any:
    """A bit for each of the 64 bytes at an address that lies from `low` to `high`, compared all at once."""
    vector = ir.VectorType(ir.IntType(8), 64)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def repeated(value: Any) -> Any:
            first = builder.insert_element(vector(None), builder.trunc(value, vector.element), ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), 64)(None))

        data = builder.load(builder.inttoptr(arguments[0], vector.as_pointer()), align=1)
        start, span = repeated(arguments[1]), repeated(builder.sub(arguments[2], arguments[1]))
        return builder.bitcast(builder.icmp_unsigned("<=", builder.sub(data, start), span), ir.IntType(64))

    return numba.uint64(numba.uint64, numba.int64, numba.int64), generate


def _byte_at(context: Any, address: Any) -> Any:
    """The byte at an address. Indexing an array would test each index for its sign, and count references."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.load(builder.inttoptr(arguments[0], ir.IntType(8).as_pointer())), ir.IntType(64))

    return numba.int64(numba.int64), generate


_within: Any = intrinsic(_within_64)
_byte: Any = intrinsic(_byte_at)


@numba.njit(cache=True, nogil=True)
def _marks(data: Bytes, separator: int) -> tuple[Bits, Bits, int]:
    """A bit for each byte that parts fields, one for each newline, and the number of lines."""
    n_whole, n_lines = len(data) // 64, 0
    gaps, newlines = np.zeros(n_whole + 1, np.uint64), np.zeros(n_whole + 1, np.uint64)
    low, high = (separator, separator) if separator else (0, _SPACE)
    for word in range(n_whole):
        address = np.uint64(data.ctypes.data) + np.uint64(64 * word)
        newlines[word] = _within(address, _NEWLINE, _NEWLINE)
        gaps[word] = _within(address, low, high) | newlines[word]
    for place, byte in enumerate(data[64 * n_whole :]):
        newlines[-1] |= np.uint64(byte == _NEWLINE) << np.uint64(place)
        gaps[-1] |= np.uint64(byte == _NEWLINE or low <= byte <= high) << np.uint64(place)
    for bits in newlines:
        n_lines += _count_bits(bits)
    return gaps, newlines, n_lines


@numba.njit(cache=True, nogil=True)
def _scan(
    data: Bytes,
    gaps: Bits,
    newlines: Bits,
    separator: int,
    slots: Integers,
    values: Floats,
    declined: Booleans,
    ends: Integers,
) -> None:
    """Jump from one field's start or line's end to the next, by the set bits of 64 bytes at a time."""
    one = np.uint64(1)
    width, line, column, bad, after_gap = len(slots) - 1, 0, 0, False, one
    # How many fields, from each on, are not read.
    unread = np.full(width + 1, 64)
    for place in range(width - 1, -1, -1):
        unread[place] = 0 if slots[place] >= 0 or place == 0 else unread[place + 1] + 1
    for word in range(len(gaps)):
        starts = (gaps[word] << one) | after_gap
        after_gap = gaps[word] >> np.uint64(63)
        if not separator:
            starts &= ~gaps[word]
        count = _count_bits(starts)
        if not newlines[word] and count <= unread[min(column, width)]:
            column += count
            continue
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
                value = _number(np.int64(data.ctypes.data) + at, separator)
                bad |= np.isnan(value)
                if slot >= 0:
                    values[line, slot] = value
            column += 1


@numba.njit(cache=True, nogil=True)
def _count_bits(bits: np.uint64) -> int:
    """The compiler makes one instruction of this loop."""
    count = 0
    while bits:
        bits, count = bits & (bits - np.uint64(1)), count + 1
    return count


@numba.njit(cache=True, nogil=True, inline="always")
def _number(at: int, separator: int) -> float:
    """The decimal number that starts at this address, or NaN. A newline ends every search."""
    while _byte(at) == _SPACE:
        at += 1
    # Signs are random, so a branch on one would be mispredicted half the time.
    sign: int = 1 - 2 * (_byte(at) == _MINUS)
    at += (_byte(at) == _MINUS) | (_byte(at) == _PLUS)
    digits, exponent, start, point, cut = 0, 0, at, -1, False
    while True:
        if _ZERO <= _byte(at) <= _NINE:
            if digits < 9 * 10**17:
                digits = 10 * digits + (_byte(at) - _ZERO)
            else:
                exponent, cut = exponent + 1, True
        elif _byte(at) == _POINT and point < 0:
            point = at
        else:
            break
        at += 1
    if at - start == (point >= 0):
        return np.nan
    if point >= 0:
        exponent -= at - point - 1
    if _byte(at) | _SPACE == _LETTER_E:
        direction = 1 - 2 * (_byte(at + 1) == _MINUS)
        at += 1 + ((_byte(at + 1) == _MINUS) | (_byte(at + 1) == _PLUS))
        power, start = 0, at
        while _ZERO <= _byte(at) <= _NINE and power < 1000:
            power, at = 10 * power + (_byte(at) - _ZERO), at + 1
        if at == start:
            return np.nan
        exponent += direction * power
    while separator and _byte(at) <= _SPACE and _byte(at) != separator and _byte(at) != _NEWLINE:
        at += 1
    if not (_byte(at) == separator or _byte(at) == _NEWLINE or (not separator and 9 <= _byte(at) <= _SPACE)):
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
