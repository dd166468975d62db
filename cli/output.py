"""Commands that write files."""

from pathlib import Path
from typing import Annotated

import typer

import covertrack
from covertrack.cli.options import (
    AnyRunsArgument,
    LevelsOption,
    RunsArgument,
    ShrinkOption,
    StoreOption,
    parse_numbers,
    split_names,
)

app = typer.Typer()


@app.command()
def plot(
    runs: AnyRunsArgument = None,
    folder: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path("figures"),
    formats: Annotated[str, typer.Option("--format", metavar="png,pdf,svg", help="One or several.")] = "png",
    params: Annotated[
        str | None, typer.Option(metavar="A,B", help="One marginal; or three or more parameters for a triangle.")
    ] = None,
    levels: LevelsOption = None,
    finding: Annotated[list[int] | None, typer.Option(metavar="N", help="Draw this finding; repeat for more.")] = None,
    shrink: ShrinkOption = False,
    store: StoreOption = None,
) -> None:
    """Draw calibration curves, contours, sweeps, maps and findings.

    Example: covertrack plot demo --format pdf
    """
    paths = covertrack.plot(
        runs or (),
        folder,
        params=split_names(params),
        levels=parse_numbers(levels, "--levels"),
        findings=finding or (),
        formats=split_names(formats) or (),
        shrink=shrink,
        store=store,
    )
    print(*paths, sep="\n")


@app.command()
def report(
    runs: RunsArgument,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default EXPERIMENT-report.html.")] = None,
    title: Annotated[str | None, typer.Option(help="The heading of the page.")] = None,
    store: StoreOption = None,
) -> None:
    """Write one self-contained HTML file to show a collaboration.

    Example: covertrack report demo -o demo.html
    """
    print(covertrack.report(runs, output, title=title, store=store))


@app.command()
def export(
    runs: RunsArgument,
    what: Annotated[
        str | None,
        typer.Option(
            metavar="TABLE,TABLE",
            help="By default comparison, coverage, levels, intervals, contours, differences and failures. "
            "Also fits, simulations and truths.",
        ),
    ] = None,
    formats: Annotated[str | None, typer.Option("--format", metavar="csv,latex,json", help="By default csv.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder, or one table's file.")] = Path("export"),
    shrink: ShrinkOption = False,
    store: StoreOption = None,
) -> None:
    """Write tables, contours, fits and simulations as CSV, LaTeX or JSON.

    Example: covertrack export demo --what comparison,intervals --format latex
    """
    paths = covertrack.export(
        runs, output, what=split_names(what) or (), formats=split_names(formats) or (), shrink=shrink, store=store
    )
    print(*paths, sep="\n")
