"""The options that commands share, and printing a result."""

import json
import math
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from covertrack.tracker.errors import InputError

if TYPE_CHECKING:
    from covertrack.analysis.results.result import Result


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    latex = "latex"


FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print the result.")]
StoreOption = Annotated[
    Path | None,
    typer.Option("--store", metavar="PATH", help="The store; by default $COVERTRACK_STORE or covertrack.db."),
]
FileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="An experiment file.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="EXPERIMENT/SCENARIO, or a run's number.")]
RunsArgument = Annotated[list[str], typer.Argument(metavar="EXPERIMENT_OR_RUNS...", help="An experiment, or runs.")]
AnyRunsArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[EXPERIMENT_OR_RUNS]...", help="An experiment, or runs.")
]
ParamsOption = Annotated[str | None, typer.Option("--params", metavar="A,B", help="The parameters of one marginal.")]
LevelsOption = Annotated[str | None, typer.Option("--levels", metavar="0.68,0.95", help="Levels, as fractions.")]
ConfidenceOption = Annotated[
    float, typer.Option("--confidence", metavar="G", help="Of the intervals and the guaranteed levels.")
]
ShrinkOption = Annotated[
    bool, typer.Option("--shrink", help="Lower levels where contours over-cover. That holds only at those truths.")
]
AllOption = Annotated[bool, typer.Option("--all", help="Every marginal, where only the worst few would be shown.")]
BurnInOption = Annotated[
    float | None,
    typer.Option("--burn-in", metavar="F", help="The fraction of each Markov chain to drop; found by default."),
]
NamesOption = Annotated[
    str | None, typer.Option("--names", metavar="A,B", help="A name for each column, where the files have none.")
]
WorkersOption = Annotated[int | None, typer.Option("--workers", metavar="N", help="By default, one for each core.")]
AnyRunArgument = Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run that leaves the parameters free.")]
ChainOption = Annotated[
    Path | None, typer.Option("--chain", metavar="PATH", help="A sampler's output, in place of a run.")
]
NullOption = Annotated[str, typer.Option("--at", metavar="A=1,B=2", help="The null values of one or two parameters.")]
UniformOption = Annotated[
    str | None, typer.Option("--uniform", metavar="A=LOW:HIGH", help="The limits of a chain's uniform priors.")
]
ConstraintOption = Annotated[str | None, typer.Option(metavar="'A+B<0'", help="A cut on a chain's uniform prior.")]
PlotOption = Annotated[Path | None, typer.Option("--plot", metavar="FOLDER", help="Write the figure there.")]


def print_result(result: "Result", output: Format, plot: Path | None = None) -> None:
    if output is Format.json:
        print(json.dumps(result.to_json(), indent=2, allow_nan=False))
    elif output is Format.csv:
        print(result.to_csv(), end="")
    elif output is Format.latex:
        print(result.to_latex(), end="")
    else:
        print(result)
    if result.left_out and output is not Format.table:
        typer.echo(result.left_out, err=True)
    if plot is not None:
        written = ", ".join(map(str, result.plot(plot)))
        typer.echo(f"Wrote {written}" if written else "There is nothing to draw.", err=True)


def split_names(text: str | None) -> list[str] | None:
    """From ``a,b``. A comma within brackets, as in ``theta[0,1]``, is part of the name."""
    if text is None:
        return None
    names, depth = [""], 0
    for character in text:
        depth += (character in "[(") - (character in "])")
        if character == "," and depth <= 0:
            names.append("")
        else:
            names[-1] += character
    return [name.strip() for name in names if name.strip()]


def parse_number(text: str, option: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{option}: '{text}' is not a number.")
    return number


def parse_numbers(text: str | None, option: str) -> list[float] | None:
    """From ``0.68,0.95``."""
    parts = split_names(text)
    return None if parts is None else [parse_number(part, option) for part in parts]


def parse_point(text: str | None, option: str) -> dict[str, float] | None:
    """From ``a=1,b=2``."""
    if (parts := split_names(text)) is None:
        return None
    point = {}
    for part in parts:
        name, _, value = part.rpartition("=")
        if not name or name.strip() in point:
            raise InputError(f"{option}: cannot use '{part}'. Write NAME=VALUE once for each name, as in a=1,b=2.")
        point[name.strip()] = parse_number(value, option)
    return point


def numbers_given(**options: tuple[str | None, str]) -> dict[str, list[float]]:
    """The lists of numbers that were given, by keyword, so that the others keep the Python call's defaults."""
    return {key: numbers for key, option in options.items() if (numbers := parse_numbers(*option)) is not None}


def parse_limits(text: str | None) -> dict[str, tuple[float, float]]:
    """From ``w0=-3:1,wa=-3:2``."""
    limits = {}
    for part in split_names(text) or ():
        name, _, span = part.rpartition("=")
        low, colon, high = span.partition(":")
        if not (name and colon):
            raise InputError(f"--uniform: cannot use '{part}'. Write NAME=LOW:HIGH, as in w0=-3:1.")
        limits[name.strip()] = parse_number(low, "--uniform"), parse_number(high, "--uniform")
    return limits
