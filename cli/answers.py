"""What the bayes, forecast and covariance commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from covertrack.cli.options import Format, parse_number, parse_numbers, print_result, split_names
from covertrack.tracker.errors import InputError

if TYPE_CHECKING:
    from covertrack.analysis.results.answers import Answer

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


def show(answer: "Answer", output: Format, plot: Path | None = None) -> None:
    print_result(answer, output)
    if plot is not None:
        written = ", ".join(map(str, answer.plot(plot)))
        typer.echo(f"Wrote {written}" if written else "There is nothing to draw.", err=True)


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
