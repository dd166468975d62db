"""The edges of angular bins, where a file gives only one angle for each."""

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.readers.shear.survey import ShearSurvey

# As a share of a bin's width. The mean separations of DES's widest bins are spaced unevenly by 0.02.
_UNEVENNESS = 0.05
# Single precision holds no more.
_MOST_DIGITS = 6


def edges_from_spacing(survey: ShearSurvey) -> Floats:
    """The survey's edges, with the unknown ones filled in for each statistic whose angles are even in logarithm."""
    edges = survey.edges.copy()
    for is_minus in (False, True):
        points = (survey.is_minus == is_minus) & np.isnan(edges).any(axis=1)
        angles, pairs = survey.angles[points], survey.pairs[points]
        series = [np.unique(angles[(pairs == pair).all(axis=1)]) for pair in np.unique(pairs, axis=0)]
        if (reach := _reach(series)) is not None:
            edges[points] = angles[:, None] * np.exp(reach)
    return edges


def _reach(series: list[Floats]) -> Floats | None:
    """How far a bin reaches below and above its angle, in logarithm. Each series may have gaps.

    Angles that are even to their last digit are the bins' centres. Others were measured: they are the mean
    logarithm of the galaxy pairs' separations, which lies above the centre since wider rings hold more pairs.
    """
    if max(map(len, series), default=0) < 3:
        return None
    steps = np.concatenate([np.diff(np.log(each)) for each in series])
    n_bins = np.round(steps / steps.min())
    widths, width = steps / n_bins, steps.sum() / n_bins.sum()
    if (abs(steps / width - n_bins) > _UNEVENNESS).any():
        return None
    slack = np.concatenate([each[1:] + each[:-1] for each in map(_rounding, series)]) / n_bins
    are_centres = (widths - slack).max() <= (widths + slack).min()
    above_lower_edge = width / 2 if are_centres else width / -np.expm1(-2 * width) - 0.5
    return np.array([-above_lower_edge, width - above_lower_edge])


def _rounding(angles: Floats) -> Floats:
    """The largest relative error of each, if it was rounded to the digits that it has."""
    mantissas = [f"{angle:.{_MOST_DIGITS - 1}e}".partition("e")[0].rstrip("0") for angle in angles]
    return np.array([0.5 * 10.0 ** (2 - len(each)) / float(each) for each in mantissas])
