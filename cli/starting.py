"""Commands for a first look."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import covertrack
from covertrack.cli.options import Format, FormatOption, StoreOption, print_result

app = typer.Typer()


@app.command()
def demo(
    folder: Annotated[Path, typer.Option(help="Where the inputs and figures go.")] = Path("covertrack-demo"),
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Run the three examples of Sellentin & Starck (2019).

    Example: covertrack demo
    """
    print_result(covertrack.demo(folder, progress=True, store=store), output)
    print(
        f"\nThe figures and the experiment file are in {folder}. To browse the runs: covertrack ui",
        file=sys.stderr,
    )


@app.command()
def init(
    template: Annotated[str, typer.Argument(help="linear, python, table, distances, shear or paper.")] = "linear",
    path: Annotated[Path, typer.Argument(help="The file to write, or a folder for it.")] = Path("experiment.toml"),
) -> None:
    """Write a commented experiment file that runs.

    Example: covertrack init python decay
    """
    written = covertrack.init(template, path)
    print(written)
    print(f"Run it with: covertrack run {written}", file=sys.stderr)
