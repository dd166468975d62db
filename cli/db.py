"""Commands that look after the store."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import covertrack
from covertrack.cli.options import Format, FormatOption, RunsArgument, StoreOption, print_result
from covertrack.tracker.errors import CovertrackError

app = typer.Typer()
db = typer.Typer(name="db", help="Check, back up and merge stores.", no_args_is_help=True)
app.add_typer(db)


@db.command()
def check(store: StoreOption = None, output: FormatOption = Format.table) -> None:
    """Verify the whole store; exits 0 only if it is sound.

    Example: covertrack db check
    """
    result = covertrack.check_store(store=store)
    print_result(result, output)
    raise typer.Exit(0 if result.is_sound else 1)


@db.command()
def backup(
    destination: Annotated[Path | None, typer.Argument(help="A new file or a folder; by default the store's.")] = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Copy the store, safely even during a run.

    Example: covertrack db backup before-unblinding.backup
    """
    from covertrack.analysis.results.result import Rows

    path = covertrack.backup(destination, store=store)
    print_result(Rows([{"backup": str(path), "bytes": path.stat().st_size}]), output)


@db.command()
def merge(
    sources: Annotated[list[Path], typer.Argument(metavar="STORES...", help="They are only read.")],
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Add other stores to this one; exits 1 if there were conflicts.

    Example: covertrack db merge jobs/*.db
    """
    result = covertrack.merge(sources, store=store)
    print_result(result, output)
    raise typer.Exit(1 if result.conflicts else 0)


@app.command()
def delete(
    runs: RunsArgument,
    superseded: Annotated[
        bool, typer.Option("--superseded", help="Delete instead the earlier runs that edits replaced.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Delete runs, after asking; simulations that other runs use stay.

    Example: covertrack delete demo/informative-prior
    """
    planned = covertrack.delete(runs, superseded=superseded, dry_run=True, store=store)
    if not planned.runs:
        return print_result(planned, output)
    if not yes:
        print(f"{planned}\n\nThis cannot be undone. Delete? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise CovertrackError("Nothing was deleted. In a script, add --yes.")
    # By number, so that exactly what was shown goes.
    print_result(covertrack.delete(planned.runs, store=store), output)
