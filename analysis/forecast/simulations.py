"""How many simulations a survey needs (Sellentin & Starck 2019, table 2 and figure 9)."""

import math
from collections.abc import Sequence
from dataclasses import asdict

from covertrack.analysis.forecast.surveys import covariance_from
from covertrack.analysis.levels import HEADLINE_LEVELS, checked_confidence, percent
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table
from covertrack.analysis.stats.coverage import simulations_for_guaranteed
from covertrack.analysis.stats.ellipses import figure_of_merit
from covertrack.analysis.stats.simulations_needed import (
    exact_rule,
    merit_loss,
    paper_rule,
    rounded_as_in_paper,
    simulations_for_loss,
)
from covertrack.tracker.errors import InputError, check_between
from covertrack.tracker.store.opening import StoreLike

PAPER_COUNTS = (625, 400, 225, 100, 49, 25)
EUCLID_ERRORS = (0.02, 0.1)


def simulations_needed(
    counts: Sequence[float] = PAPER_COUNTS,
    *,
    levels: Sequence[float] = HEADLINE_LEVELS,
    confidence: float = 0.95,
    loss: float = 0.1,
    errors: Sequence[float] = EUCLID_ERRORS,
    params: Sequence[str] = ("w0", "wa"),
    store: StoreLike = None,
) -> Result:
    """The contours that an unbiased pipeline can guarantee with so many simulations, and what they cost.

    The exact rule comes first. The paper's, which fails 14 to 29% of the time, is under the keys ``paper_*``.

    Parameters
    ----------
    loss : also find how many simulations keep the loss of figure of merit to this fraction.
    errors, params : two parameters' errors, then perhaps their correlation; by default Euclid's aim.
    """
    check_between("number of simulations", counts, 0, 1e9)
    check_between("level", levels, 1e-3, 1 - 1e-7)
    check_between("loss", [loss], 1e-4, 1)
    if checked_confidence(confidence) < 0.5 or len(params) != 2 or any(n != int(n) for n in counts):
        raise InputError("Give a confidence of at least 0.5, two parameters, and whole numbers of simulations.")
    covariance = covariance_from(errors, params, "the survey")
    merit, levels = figure_of_merit(covariance), sorted(set(levels))
    rows = [_row(int(n), level, confidence, merit) for n in dict.fromkeys(counts) for level in levels]
    needed = [
        {"level": level, "fewest": simulations_for_guaranteed(level, confidence)}
        | {"for_loss": simulations_for_loss(loss, level, confidence)}
        for level in levels
    ]
    lines = [
        f"Guaranteeing {percent(each['level'])} coverage with {percent(confidence)} confidence takes at least "
        f"{each['fewest']:,} simulations, and {each['for_loss']:,} to lose at most {percent(loss)} of the "
        "figure of merit."
        for each in needed
    ]
    return Result(
        kind="simulations-needed",
        words="\n".join(lines),
        method="order statistics of the truth's credibility, for an unbiased pipeline and two Gaussian parameters",
        inputs={
            "n": [int(n) for n in counts],
            "levels": levels,
            "confidence": confidence,
            "loss": loss,
            "errors": list(errors),
        }
        | {"params": list(params)},
        content=rows,
        whole={"confidence": confidence, "loss": loss, "needed": needed, "figure_of_merit": merit},
        drawing={"covariance": covariance},
        shown=[
            _table(
                rows, "", f"Exact rule: the contour to quote, which fails at most {percent(1 - confidence)} of the time"
            ),
            _table(rows, "paper_", "The paper's rule, which fails more often -> rounded up as in its table 2"),
        ],
        metrics={"simulations_for_loss": needed[0]["for_loss"]},
    ).saved(store, is_calculated=True)


def _row(n: int, level: float, confidence: float, merit: float) -> Row:
    exact, paper = exact_rule(n, level, confidence), asdict(paper_rule(n, level))
    row: Row = {"n": n, "level": level} | (asdict(exact) if exact else dict.fromkeys(paper))
    row["figure_of_merit"] = exact and merit * (1 - exact.loss)
    row["error_growth"] = exact and 1 / math.sqrt(1 - exact.loss)
    rounded = rounded_as_in_paper(level, paper["contour"])
    paper |= {"rounded_contour": rounded, "rounded_loss": merit_loss(level, rounded)}
    return row | {f"paper_{key}": value for key, value in paper.items()}


def _table(rows: list[Row], rule: str, title: str) -> Table:
    """One line for each number of simulations, as the paper lays it out."""
    lines: dict[int, Row] = {}
    for row in rows:
        contour, loss, failure = (row[rule + key] for key in ("contour", "loss", "failure"))
        rounded = f" -> {percent(row['paper_rounded_contour'])}" if rule else ""
        cell = (
            None
            if contour is None
            else f"{percent(contour)}{rounded} (loses {percent(loss)}, fails {percent(failure)})"
        )
        lines.setdefault(row["n"], {"simulations": row["n"]})[f"for {percent(row['level'])} coverage"] = cell
    return Table(list(lines.values()), title)
