"""The diagnose command."""

from typing import Annotated

import typer

import covertrack
from covertrack.cli.options import (
    Format,
    FormatOption,
    LevelsOption,
    RunArgument,
    StoreOption,
    parse_numbers,
    print_result,
)

app = typer.Typer()


@app.command()
def diagnose(
    run: RunArgument,
    mocks: Annotated[bool, typer.Option("--mocks", help="Only the health of each mock.")] = False,
    levels: LevelsOption = "0.68,0.9,0.95",
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """The health of each mock, the coverage of equal-tailed intervals, SBC and TARP.

    Example: covertrack diagnose demo/correct --levels 0.68,0.95
    """
    if mocks:
        print_result(covertrack.health(run, store=store), output)
    else:
        print_result(covertrack.diagnose(run, levels=parse_numbers(levels, "--levels") or (), store=store), output)
