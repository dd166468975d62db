"""Commands that look after the store and its mirror."""

import html
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import covertrack
from covertrack.cli.options import Format, FormatOption, RunsArgument, StoreOption, print_result
from covertrack.tracker.errors import CovertrackError

if TYPE_CHECKING:
    from covertrack.tracker.mirror.ui import Site

app = typer.Typer()
_MOST_EXPERIMENTS_LISTED = 5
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
    from covertrack.analysis.results.result import Result

    path = covertrack.backup(destination, store=store)
    print_result(Result(content=[{"backup": str(path), "bytes": path.stat().st_size}]), output)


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


@app.command()
def sync(store: StoreOption = None, output: FormatOption = Format.table) -> None:
    """Bring the MLflow mirror up to date.

    Example: covertrack sync
    """
    print_result(covertrack.sync(store=store), output)


@app.command()
def ui(
    port: Annotated[int | None, typer.Option(help="By default 5000, or any free one.")] = None,
    browser: Annotated[bool, typer.Option(help="Open a browser, where there is a display.")] = True,
    store: StoreOption = None,
) -> None:
    """Browse the runs in MLflow's interface, which only you can reach.

    Example: covertrack ui --port 5001
    """
    import tempfile

    with covertrack.ui(port=port, store=store) as site, tempfile.TemporaryDirectory() as private:
        print(*_links(site), sep="\n", flush=True)
        if site.process is None:
            return
        tunnel = f"ssh -L {site.port}:127.0.0.1:{site.port} {os.uname().nodename}"
        print(f"Keep these links to yourself. From another machine: {tunnel}\nCtrl-C stops.", file=sys.stderr)
        if browser and (sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()):
            _open_in_browser(site.first_page, Path(private))
        with suppress(KeyboardInterrupt):
            raise CovertrackError(f"MLflow's interface stopped with status {site.process.wait()}.")


def _links(site: "Site") -> list[str]:
    from covertrack.analysis.results.tables import printable

    lines = [
        f"{printable(links.experiment)}\n  runs:   {links.runs}\n  curves: {links.curves}"
        for links in site.experiments[:_MOST_EXPERIMENTS_LISTED]
    ]
    return [*lines, f"All experiments: {site.home}#/experiments"]


def _open_in_browser(link: str, private: Path) -> None:
    """Through a file, since other users could read the link among the browser's arguments."""
    import webbrowser

    page = private / "covertrack.html"
    page.write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(link)}">', encoding="utf-8")
    webbrowser.open(page.as_uri())
