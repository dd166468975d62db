"""Commands that write files."""

from pathlib import Path
from typing import Annotated

import typer

import covertrack
from covertrack.cli.options import ParamsOption, RunsArgument, StoreOption, split_names

app = typer.Typer()


@app.command()
def plot(
    runs: RunsArgument,
    folder: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path("figures"),
    formats: Annotated[str, typer.Option("--format", metavar="png,pdf,svg")] = "png",
    params: ParamsOption = None,
    store: StoreOption = None,
) -> None:
    """Draw calibration curves and contours.

    Example: covertrack plot demo --format pdf
    """
    kinds = split_names(formats) or ()
    print(*covertrack.plot(runs, folder, params=split_names(params), formats=kinds, store=store), sep="\n")
