"""The coverage command."""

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
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """How often the contours hold the truth, and which to draw instead.

    Example: covertrack coverage demo/approximate-covariance --levels 0.68,0.95
    """
    chosen = parse_numbers(levels, "--levels")
    result = covertrack.coverage(run, params=split_names(params), levels=chosen, confidence=confidence, store=store)
    print_result(result, output)
