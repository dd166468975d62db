"""The coverage command."""

from typing import Annotated

import typer

import covertrack
from covertrack.cli.options import (
    ConfidenceOption,
    Format,
    FormatOption,
    LevelsOption,
    ParamsOption,
    RunArgument,
    StoreOption,
    parse_numbers,
    parse_point,
    print_result,
    split_names,
)

app = typer.Typer()


@app.command()
def coverage(
    run: RunArgument,
    params: ParamsOption = None,
    levels: LevelsOption = None,
    confidence: ConfidenceOption = 0.95,
    at: Annotated[str | None, typer.Option(metavar="A=1,B=2", help="At this truth, among those simulated.")] = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """How often the contours hold the truth, and which to draw instead.

    Example: covertrack coverage demo/approximate-covariance --levels 0.68,0.95
    """
    names, chosen, truth = split_names(params), parse_numbers(levels, "--levels"), parse_point(at, "--at")
    result = covertrack.coverage(run, params=names, levels=chosen, confidence=confidence, at=truth, store=store)
    print_result(result, output)
