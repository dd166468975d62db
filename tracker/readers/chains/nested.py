"""What the nested samplers share: their posterior files, and weights worked out from dead points."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import log_param
from covertrack.tracker.readers.chains.columns import column_names
from covertrack.tracker.readers.chains.folder import side_text
from covertrack.tracker.readers.chains.getdist import read_bounds, read_names
from covertrack.tracker.readers.chains.output import LOG_ZERO, ChainSource, Order, Output, read_columns
from covertrack.tracker.readers.chains.rows import TextPart, text_parts
from covertrack.tracker.readers.text import to_number
from covertrack.tracker.records.posterior import Evidence

# Samplers stop by default when the live points hold 40% of the evidence or far less.
LIVE_SHARE_WHEN_UNFINISHED = 0.5
MULTINEST_EVIDENCE = r"Global (?:Log-)?Evidence\s*:"
POLYCHORD_EVIDENCE = r"log\(Z\)\s*="


def stated_evidence(path: Path, label: str) -> Evidence | None:
    """The first `label value +/- error` in a sampler's statistics file."""
    found = re.search(label + r"\s*([-+.\d]\S*)\s*\+/-\s*(\S+)", side_text(path))
    return evidence_from(found[1], found[2], path.name) if found else None


def evidence_from(value: object, error: object, origin: str) -> Evidence | None:
    """ln Z and its error as a sampler wrote them, where they are finite numbers."""
    log_evidence, sd = (to_number(str(item)) for item in (value, error))
    if log_evidence is None or not LOG_ZERO < log_evidence < math.inf:
        return None
    return Evidence(log_evidence, sd if sd is not None and math.isfinite(sd) else None, origin)


def named_output(source: ChainSource, parts: Sequence[TextPart], columns: range, names: Sequence[str] | None) -> Output:
    """Nested samples whose names and prior ranges, if any, are in GetDist's or MontePython's side files."""
    # MontePython adds a hyphen to the root that it gives MultiNest.
    listed, derived = read_names(source.beside(".paramnames"))
    listed = listed or read_names(Path(f"{str(source.root).removesuffix('-')}.paramnames"))[0]
    named = column_names(parts, columns, listed, names)
    output = Output(parts, named, columns, Order.NESTED, bounds=read_bounds(source.beside(".ranges")), derived=derived)
    path = log_param.above(source.root)
    return log_param.described(output, path, in_order=False) if path else output


def posterior_file(source: ChainSource, path: Path, names: Sequence[str] | None) -> Output:
    """A file of weight, -2 ln L and parameters."""
    parts = text_parts([path], [])
    output = named_output(source, parts, range(2, parts[0].layout.width), names)
    return replace(output, weight=[0], log_likelihood={1: -0.5})


def dead_and_live(files: Sequence[Path], live_lacks: int) -> list[TextPart]:
    """The dead points, then the live ones if any are left, whose rows lack some of the last columns."""
    dead, *live = text_parts(files, [])
    if dead.layout.path != files[0]:
        raise InputError(f"{files[0]} holds no dead points yet. Resume the run.")
    return [dead, *(TextPart(replace(part.layout, width=dead.layout.width - live_lacks)) for part in live)]


def _ranks(death: Floats, birth: Floats) -> tuple[Integers, Integers]:
    """The order of deaths and births, with -1 for the birth of a point that was drawn from the whole prior.

    Samplers mark that birth by a huge negative ln L, which the likelihood itself may reach or undercut.
    """
    died, born = np.unique(np.concatenate([death, birth]), return_inverse=True)[1].reshape(2, -1)
    if (stillborn := (birth <= LOG_ZERO) & (died <= born)).any():
        mark = born[stillborn].max()
        # Each point that died at the mark was replaced by one that was truly born there.
        survivors, n_replaced = np.flatnonzero((born == mark) & (died > mark)), np.count_nonzero(died == mark)
        born[born == mark] = -1
        if n_replaced < len(survivors):
            born[survivors[:n_replaced]] = mark
    return died, born


def weigh_points(root: Path, output: Output, log_likelihood_column: int, birth_column: int | None) -> Output:
    """Add weights and ln Z to an output of dead points and, as its second part, live points.

    Without birth contours, the number of live points is taken as constant.
    """
    columns = [log_likelihood_column, log_likelihood_column if birth_column is None else birth_column]
    dead, *others = (read_columns(part, columns) for part in output.parts)
    points = np.concatenate([dead, *others])
    repeated = np.isin(points[len(dead) :, 0], dead[:, 0]) & np.isin(points[len(dead) :, 1], dead[:, 1])
    rows = np.flatnonzero(np.append(np.full(len(dead), True), ~repeated | (birth_column is None)))
    death = points[:, 0]
    died, born = _ranks(*points[rows].T)
    if birth_column is not None:
        rows, died, born = (each[died > born] for each in (rows, died, born))
    if not (points < np.inf).all() or not (death[rows] > LOG_ZERO).any():
        raise InputError(f"{root}: ln L is NaN, infinite, or nowhere above zero likelihood. Check the likelihood.")
    if birth_column is None and len(points) == len(dead):
        raise InputError(f"{root} has no live points, so its dead points cannot be weighted. Resume the run.")
    rows = rows[np.argsort(died, kind="stable")]
    n_dead = np.arange(len(rows))
    if birth_column is None:
        n_live = np.minimum(len(points) - len(dead), len(rows) - n_dead)
    else:
        n_live = np.searchsorted(np.sort(born), np.sort(died)) - n_dead
    weights, evidence = _integrate(death[rows], n_live)
    # Once no more points are born, those left are the live ones.
    live_share = weights[n_live == len(rows) - n_dead].sum()
    return replace(
        output,
        log_likelihood={log_likelihood_column: 1.0},
        rows=rows,
        row_weights=weights,
        evidence=evidence,
        unfinished=bool(live_share > LIVE_SHARE_WHEN_UNFINISHED and n_live[0] < len(rows)),
    )


def _integrate(log_likelihood: Floats, n_live: Integers) -> tuple[Floats, Evidence]:
    """Weights that sum to 1, by the trapezium rule on the expected prior volumes (Skilling 2006).

    Each shrinkage ln t has variance 1 / n_live^2, which is carried to ln Z at first order.
    """
    log_shrinkage = -np.log1p(1 / n_live)
    log_volume = np.cumsum(log_shrinkage)
    widths = (np.exp(-log_shrinkage) - np.append(np.exp(log_shrinkage[1:]), 0)) / 2
    log_mass = log_likelihood + log_volume
    mass = np.exp(log_mass - log_mass.max())
    total = mass @ widths
    weights = mass * widths / total
    slopes = 1 - np.cumsum(weights) - mass / total
    error = math.sqrt(np.sum((slopes / n_live) ** 2))
    origin = "worked out from the dead and live points, with the shrinkage error"
    return weights, Evidence(float(log_mass.max() + np.log(total)), error, origin)
