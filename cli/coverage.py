"""Commands about coverage and the regions that have it."""

from pathlib import Path
from typing import Annotated

import typer

import covertrack
from covertrack.cli.options import (
    AllOption,
    BurnInOption,
    ConfidenceOption,
    FileArgument,
    Format,
    FormatOption,
    LevelsOption,
    NamesOption,
    ParamsOption,
    RunArgument,
    RunsArgument,
    ShrinkOption,
    StoreOption,
    WorkersOption,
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
    shrink: ShrinkOption = False,
    every: AllOption = False,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """How often the contours hold the truth, and which to draw instead.

    Example: covertrack coverage demo/approximate-covariance --levels 0.68,0.95
    """
    names, chosen, truth = split_names(params), parse_numbers(levels, "--levels"), parse_point(at, "--at")
    result = covertrack.coverage(
        run,
        params=names,
        levels=chosen,
        confidence=confidence,
        at=truth,
        shrink=shrink,
        all_marginals=every,
        store=store,
    )
    print_result(result, output)


@app.command()
def compare(
    runs: RunsArgument,
    params: ParamsOption = None,
    levels: LevelsOption = None,
    shrink: ShrinkOption = False,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Scenarios side by side, each against the first.

    Example: covertrack compare demo --levels 0.68
    """
    chosen = parse_numbers(levels, "--levels")
    print_result(
        covertrack.compare(runs, params=split_names(params), levels=chosen, shrink=shrink, store=store), output
    )


@app.command()
def contours(
    run: RunArgument,
    params: ParamsOption = None,
    levels: LevelsOption = None,
    confidence: ConfidenceOption = 0.95,
    shrink: ShrinkOption = False,
    every: AllOption = False,
    observed: Annotated[
        Path | None, typer.Option(metavar="CHAIN", help="Correct this posterior, from the same analysis, instead.")
    ] = None,
    burn_in: BurnInOption = None,
    names: NamesOption = None,
    getdist: Annotated[
        Path | None, typer.Option(metavar="ROOT", help="Write a chain whose contours are the regions to publish.")
    ] = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """The observed contours and intervals, nominal and corrected, and which to publish.

    Example: covertrack contours demo/informative-prior --params p0,p1 --format csv
    """
    chosen = parse_numbers(levels, "--levels")
    result = covertrack.contours(
        run,
        params=split_names(params),
        levels=chosen,
        confidence=confidence,
        shrink=shrink,
        all_marginals=every or output.is_for_programs,
        observed=observed,
        burn_in=burn_in,
        names=split_names(names),
        store=store,
    )
    written = [] if getdist is None else result.to_getdist(getdist)
    print_result(result, output)
    if written:
        typer.echo(f"Wrote {', '.join(map(str, written))}", err=True)


@app.command()
def calibrate(
    run: RunArgument,
    params: ParamsOption = None,
    levels: LevelsOption = None,
    shrink: ShrinkOption = False,
    every: AllOption = False,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """The observed data's Neyman and recentred regions, which cover at every truth.

    Example: covertrack calibrate spread/informative-prior --params p0,p1 --format csv
    """
    names, chosen = split_names(params), parse_numbers(levels, "--levels")
    every = every or output.is_for_programs
    result = covertrack.calibrate(run, params=names, levels=chosen, shrink=shrink, all_marginals=every, store=store)
    print_result(result, output)


@app.command("map")
def coverage_map(
    run: RunArgument,
    params: ParamsOption = None,
    levels: LevelsOption = None,
    confidence: ConfidenceOption = 0.95,
    shrink: ShrinkOption = False,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Coverage and corrected levels across the truths, with the worst case.

    Example: covertrack map spread/informative-prior --levels 0.68
    """
    names, chosen = split_names(params), parse_numbers(levels, "--levels")
    print_result(
        covertrack.coverage_map(run, params=names, levels=chosen, confidence=confidence, shrink=shrink, store=store),
        output,
    )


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


@app.command()
def diagnose(
    run: RunArgument,
    mocks: Annotated[bool, typer.Option("--mocks", help="Only the health of each mock.")] = False,
    levels: LevelsOption = "0.68,0.9,0.95",
    every: AllOption = False,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """The health of each mock, the coverage of equal-tailed intervals, SBC and TARP.

    Example: covertrack diagnose demo/correct --levels 0.68,0.95
    """
    if mocks:
        print_result(covertrack.health(run, store=store), output)
    else:
        chosen = parse_numbers(levels, "--levels") or ()
        print_result(covertrack.diagnose(run, levels=chosen, all_marginals=every, store=store), output)
