"""The fetch command."""

from pathlib import Path
from typing import Annotated

import typer

import covertrack
from covertrack.cli.options import Format, FormatOption, print_result
from covertrack.tracker.fetch import DATA_SETS, GITHUB

app = typer.Typer()


@app.command()
def fetch(
    name: Annotated[str, typer.Argument(metavar="NAME", help=f"One of {', '.join(DATA_SETS)}.")],
    folder: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path("data"),
    source: Annotated[str, typer.Option(metavar="URL", help="A mirror that serves OWNER/NAME/COMMIT/PATH.")] = GITHUB,
    output: FormatOption = Format.table,
) -> None:
    """Download a public data set, and verify its checksums.

    Example: covertrack fetch kids450
    """
    from covertrack.analysis.results.result import Rows

    fetched = covertrack.fetch(name, folder, source=source)
    print_result(Rows([{"path": str(path)} for path in fetched.paths], f"Please cite {fetched.credit}."), output)
