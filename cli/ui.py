"""The command that opens MLflow's interface."""

import html
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import covertrack
from covertrack.cli.options import StoreOption
from covertrack.tracker.errors import CovertrackError

if TYPE_CHECKING:
    from covertrack.tracker.mirror.ui import Site

app = typer.Typer()

_MOST_EXPERIMENTS_LISTED = 5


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
    from covertrack.analysis.results.result import printable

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
