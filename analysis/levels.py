"""Contour levels, and how they are written."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError

HEADLINE_LEVELS = (0.68, 0.9, 0.95)
# Those of figures, maps and tables for a paper.
PUBLISHED_LEVELS = (0.68, 0.95)
DEFAULT_CONFIDENCE = 0.95
MOST_NAMED = 6
# The 120 levels of Sellentin & Starck's program.
CURVE_LEVELS: Floats = np.r_[0:9000:100, 9000:9500:50, 9500:10000:25] / 10000


def checked_levels(levels: Sequence[float] | None, default: Sequence[float] | Floats = HEADLINE_LEVELS) -> Floats:
    if levels is None:
        return np.array(default)
    if not len(levels):
        raise InputError("Give at least one level, such as 0.68.")
    for level in levels:
        if not 0 <= level < 1:
            raise InputError(f"The level {level:g} is not a fraction from 0 to below 1. For 68%, write 0.68.")
    return np.array(levels, dtype=float)


def checked_confidence(confidence: float) -> float:
    if not 0 < confidence < 1:
        raise InputError(f"The confidence {confidence:g} is not between 0 and 1. For 95%, write 0.95.")
    return confidence


def percent(fraction: float) -> str:
    """Such as 68%, 80.9%, 0.032% or 99.9932%. It keeps two figures of what is left to either end."""
    rest = min(fraction, 1 - fraction)
    if 0 < fraction < 1e-6:
        return f"{100 * fraction:.1e}%"
    decimals = -math.floor(math.log10(rest)) - 1 if 0 < rest < 0.01 else 1
    return f"{100 * fraction:.{decimals}f}".rstrip("0").rstrip(".") + "%"


def optional_percent(fraction: float | None) -> str | None:
    return None if fraction is None else percent(fraction)


def percent_interval(row: Mapping[str, float]) -> str:
    """From a row's ``lower`` to its ``upper``."""
    return f"{percent(row['lower'])} to {percent(row['upper'])}"


def coverage_cells(row: Mapping[str, Any], confidence: float = DEFAULT_CONFIDENCE) -> dict[str, Any]:
    """A row of coverage, for people. What the row lacks is None."""
    return {
        "level": percent(row["level"]),
        "coverage": optional_percent(row["coverage"]),
        f"{percent(confidence)} interval": percent_interval(row) if "lower" in row else None,
        "corrected level": optional_percent(row.get("corrected_level")),
        "guaranteed level": optional_percent(row.get("guaranteed_level")),
    }


def shape_of(parameters: Sequence[str]) -> str:
    return "interval" if len(parameters) == 1 else "contour"


def names_text(names: Sequence[str], between: str = ", ") -> str:
    """A list for a sentence. A long one ends in a count."""
    if len(names) <= MOST_NAMED:
        return between.join(names)
    return f"{between.join(names[: MOST_NAMED - 2])} and {len(names) - MOST_NAMED + 2:,} more"


def marginal_name(parameters: Sequence[str]) -> str:
    return ", ".join(parameters) if len(parameters) <= MOST_NAMED else f"all {len(parameters)} parameters"


def region_name(level: float, parameters: Sequence[str]) -> str:
    return f"{percent(level)} {shape_of(parameters)} of {marginal_name(parameters)}"


def covers_text(row: Mapping[str, Any]) -> str:
    """A count of none or all is no measure of 0% or 100%, so it is given as the count."""
    if 0 < row["coverage"] < 1:
        return f"covers {percent(row['coverage'])}"
    return f"holds the truth in {'all' if row['coverage'] else 'none of'} {row['n']:,} simulations"
