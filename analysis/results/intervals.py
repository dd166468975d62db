"""An interval as a paper quotes it, in text and in LaTeX, rounded by its errors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from covertrack.analysis.results.latex import Formula, escaped, symbol
from covertrack.analysis.stats.outlines import Contour

_ERROR_FIGURES = 2
# Numbers whose last figure lies outside these places are written with a power of ten.
_PLAIN_PLACES = range(-6, 3)


@dataclass(frozen=True)
class _Rounding:
    """The power of ten of the last figure that is kept, and the one that is taken out."""

    place: int
    power: int

    @classmethod
    def of(cls, error: float, largest: float) -> "_Rounding":
        place = _exponent(error) - _ERROR_FIGURES + 1
        return cls(place, 0 if place in _PLAIN_PLACES else _exponent(max(abs(largest), error)))

    def digits(self, value: float) -> str:
        decimals = self.power - self.place
        return f"{round(value / 10.0**self.power, decimals):z.{max(decimals, 0)}f}"

    def scaled(self, digits: str, is_compound: bool = False) -> Formula:
        if not self.power:
            return Formula.of(digits, digits)
        digits = f"({digits})" if is_compound else digits
        return Formula.of(f"{digits}e{self.power}", rf"{digits}\times10^{{{self.power}}}")

    def number(self, value: float) -> Formula:
        return self.scaled(self.digits(value))


def _exponent(value: float) -> int:
    """After rounding, so that 0.0996 counts as 0.10."""
    return int(f"{value:.{_ERROR_FIGURES - 1}e}".partition("e")[2])


def _joined(*parts: str) -> Formula:
    """Plain parts are the same in both forms."""
    return Formula.of("".join(parts), "".join(each.latex if isinstance(each, Formula) else each for each in parts))


def _words(words: str) -> Formula:
    return Formula.of(words, rf"\mbox{{{escaped(words)}}}")


def quoted(contour: Contour, labels: Mapping[str, str] | None = None) -> Formula:
    """Such as ``S8 = 0.786^{+0.031}_{-0.029}``, or ``m < 0.12`` where the other end is the prior's."""
    (name,) = contour.parameters
    found = _statement(Formula.of(name, symbol(name, (labels or {}).get(name))), contour)
    return Formula.of(found, f"${found.latex}$")


def _statement(name: Formula, contour: Contour) -> Formula:
    pieces = sorted(sorted(part.ravel().tolist()) for part in contour.outline.parts)
    among = Formula.of(" in ", r" \in ")
    if not pieces:
        return _joined(name, _words(": no value is kept"))
    more = [_words(" or beyond")] * contour.open
    if contour.outline.is_points or any(low == high for low, high in pieces):
        values = ", ".join(f"{low:z.7g}" if low == high else f"[{low:z.7g}, {high:z.7g}]" for low, high in pieces)
        return _joined(name, among, Formula.of(f"{{{values}}}", rf"\{{{values}\}}"), *more)
    (low, high), largest = pieces[0], max(abs(pieces[0][0]), abs(pieces[-1][1]))
    rounding = _Rounding.of(min(end - start for start, end in pieces) / 2, largest)
    if len(pieces) > 1 or contour.open:
        spans = [_joined("[", rounding.number(start), ", ", rounding.number(end), "]") for start, end in pieces]
        parts = [each for span in spans for each in (Formula.of(" or ", r" \cup "), span)][1:]
        return _joined(name, among, *parts, *more)
    at_low, at_high = (
        math.isclose(end, limit, rel_tol=0, abs_tol=1e-3 * (high - low))
        for end, limit in zip((low, high), contour.bounds[0], strict=True)
    )
    if at_low and at_high:
        return _joined(name, _words(" is unconstrained"))
    if at_low or at_high:
        return _joined(name, " < " if at_low else " > ", rounding.number(high if at_low else low))
    centre = contour.centre if contour.centre is not None and low < contour.centre < high else (low + high) / 2
    # An error far smaller than the other would ask for figures that mean nothing.
    rounding = _Rounding.of(max(min(high - centre, centre - low), (high - low) / 20), largest)
    above, below = rounding.digits(high - centre), rounding.digits(centre - low)
    return _joined(name, " = ", rounding.scaled(f"{rounding.digits(centre)}^{{+{above}}}_{{-{below}}}", True))
