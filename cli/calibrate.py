"""Commands that calibrate at every truth."""

from typing import Annotated

import typer

import covertrack
from covertrack.cli.options import (
    ConfidenceOption,
    FileArgument,
    Format,
    FormatOption,
    LevelsOption,
    ParamsOption,
    RunArgument,
    StoreOption,
    WorkersOption,
    parse_numbers,
    parse_point,
    print_result,
    split_names,
)

app = typer.Typer()


@app.command()
def calibrate(
    run: RunArgument,
    params: ParamsOption = None,
    levels: LevelsOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """The observed data's Neyman regions, which cover at every truth.

    Example: covertrack calibrate spread/informative-prior --params p0,p1 --format csv
    """
    chosen = parse_numbers(levels, "--levels")
    print_result(covertrack.calibrate(run, params=split_names(params), levels=chosen, store=store), output)


@app.command("map")
def coverage_map(
    run: RunArgument,
    params: ParamsOption = None,
    levels: LevelsOption = None,
    confidence: ConfidenceOption = 0.95,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Coverage and corrected levels across the truths, with the worst case.

    Example: covertrack map spread/informative-prior --levels 0.68
    """
    names, chosen = split_names(params), parse_numbers(levels, "--levels")
    print_result(covertrack.coverage_map(run, params=names, levels=chosen, confidence=confidence, store=store), output)


@app.command()
def tension(
    file: FileArgument,
    at: Annotated[str, typer.Option(metavar="A=1,B=2", help="The point. Other parameters take their best fit.")],
    scenario: Annotated[str | None, typer.Option(metavar="NAME", help="By default the first.")] = None,
    params: ParamsOption = None,
    count: Annotated[int | None, typer.Option(metavar="N", help="Simulations; by default the file's.")] = None,
    confidence: ConfidenceOption = 0.95,
    workers: WorkersOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """How significant a point is, nominally and by simulating there.

    Example: covertrack tension experiment.toml --at w0=-1,wa=0
    """
    result = covertrack.tension(
        file,
        parse_point(at, "--at") or {},
        scenario=scenario,
        params=split_names(params),
        count=count,
        confidence=confidence,
        workers=workers,
        progress=True,
        store=store,
    )
    print_result(result, output)
