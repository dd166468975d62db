"""Ranges of simulation numbers."""

from collections.abc import Iterable, Iterator

from covertrack.tracker.streams import BLOCK

# Simulations to a task where a fit takes milliseconds.
SLOW_BLOCK = 64
_LARGEST_BLOCK = 4096


def missing(done: Iterable[range], count: int) -> list[range]:
    """The numbers below ``count`` that are in none of the ranges."""
    gaps, position = [], 0
    for each in sorted(done, key=lambda numbers: numbers.start):
        gaps.append(range(position, min(each.start, count)))
        position = max(position, each.stop)
    return [gap for gap in [*gaps, range(position, count)] if gap]


def joined(spans: Iterable[range]) -> list[range]:
    whole: list[range] = []
    for span in sorted(spans, key=lambda each: each.start):
        whole.append(range(whole.pop().start, span.stop) if whole and whole[-1].stop == span.start else span)
    return whole


def in_blocks(gaps: Iterable[range], block: int) -> Iterator[range]:
    """The gaps, cut at multiples of ``block``."""
    for gap in filter(None, gaps):
        for start in range(gap.start - gap.start % block, gap.stop, block):
            yield range(max(start, gap.start), min(start + block, gap.stop))


def quick_block(n_data: int) -> int:
    """Simulations to a task where each takes microseconds: a power of two, of at most 8 MB for most data."""
    return min(max(2**20 >> (n_data - 1).bit_length(), BLOCK), _LARGEST_BLOCK)
