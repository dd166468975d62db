"""The command for shifts in sigmas and for scale cuts."""

from pathlib import Path
from typing import Annotated

import typer

import covertrack
from covertrack.cli.options import (
    FileArgument,
    Format,
    FormatOption,
    PlotOption,
    StoreOption,
    parse_point,
    print_result,
    split_names,
)

app = typer.Typer()


@app.command()
def shifts(
    file: FileArgument,
    params: Annotated[str | None, typer.Option(metavar="A,B", help="These alone and in each pair.")] = None,
    tolerance: Annotated[float, typer.Option(metavar="SIGMAS", help="The largest shift that passes.")] = 0.3,
    scenario: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this one, beside the first; repeat for more.")
    ] = None,
    at: Annotated[str | None, typer.Option(metavar="A=1,B=2", help="In place of the truths.")] = None,
    cut: Annotated[
        str | None, typer.Option(metavar="NAME", help="Find the cut that lets this scenario pass at the least cost.")
    ] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Append that cut to it, as a scenario.")] = None,
    mirror: Annotated[bool, typer.Option(help="Log to MLflow now, or leave it to `sync`.")] = True,
    plot: PlotOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Fit each scenario's noiseless data: its shift in sigmas, and how large its systematic may be.

    Example: covertrack shifts experiment.toml --params S8,omega_m --tolerance 0.3
    """
    if mirror:
        from covertrack.tracker.mirror.client import load_ahead

        load_ahead()
    answer = covertrack.shifts(
        file,
        params=split_names(params),
        tolerance=tolerance,
        scenarios=scenario or (),
        at=parse_point(at, "--at"),
        cut=cut,
        save=save,
        mirror=mirror,
        progress=True,
        store=store,
    )
    print_result(answer, output, plot)
    if save is not None:
        typer.echo(f"Added {answer.cut['name']} to {save}" if answer.cut else "There is no cut to save.", err=True)
