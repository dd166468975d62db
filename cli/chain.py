"""The command that reads one sampler's output."""

from pathlib import Path
from typing import Annotated

import typer

import covertrack
from covertrack.cli.options import (
    BurnInOption,
    Format,
    FormatOption,
    NamesOption,
    print_result,
    split_names,
)

app = typer.Typer()


@app.command()
def chain(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="One run's root, folder or files.")],
    burn_in: BurnInOption = None,
    names: NamesOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Read one sampler's output, and print its means, standard deviations and ln Z.

    Example: covertrack chain chains/mock_001 --burn-in 0.3
    """
    print_result(covertrack.chain(paths, burn_in=burn_in, names=split_names(names)), output)
