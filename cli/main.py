"""The entry point, and the one place where errors become messages and exit statuses."""

import gc
import logging
import os
import signal
import sys
from types import FrameType
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from covertrack.cli import bayes, covariance, coverage, forecast, jobs, output, runs, shifts, upkeep
from covertrack.tracker.errors import CovertrackError, InputError

GROUPS = {
    "Start: see an example, write an experiment file, get public data": "demo init fetch",
    "Run: fit simulations, or take in chains from elsewhere": (
        "run shifts simulate ingest rerun tension covariance redshifts"
    ),
    "Ask: how often contours hold the truth, and which to draw": (
        "coverage compare contours calibrate map diagnose chain predict sql"
    ),
    "Compare models: Bayes factors, and what a future survey can show": "bayes forecast",
    "Show: what is stored, as tables, figures, a page or in MLflow": "runs findings show plot report export ui",
    "Upkeep: notes, the mirror, checks and backups": "annotate delete sync db",
}


class _InGroups(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        formatter.write_paragraph()
        for heading, names in GROUPS.items():
            formatter.write(f"{heading}\n  {'  '.join(names.split())}\n")


app = typer.Typer(
    cls=_InGroups, no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)
for _module in (jobs, shifts, coverage, runs, output, bayes, forecast, covariance, upkeep):
    app.add_typer(_module.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("covertrack"))
        raise typer.Exit


@app.callback()
def _covertrack(
    store: Annotated[str | None, typer.Option(metavar="PATH", help="The store, for any command.")] = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Measure whether Bayesian contours hold the truth as often as they claim, and correct them.

    Start with `covertrack demo`. Each command has its own --help.
    """
    if store is not None:
        os.environ["COVERTRACK_STORE"] = store


def _terminate(number: int, _: FrameType | None) -> None:
    raise SystemExit(128 + number)


def exit_status(arguments: list[str]) -> int:
    """Run one command."""
    try:
        app(arguments, prog_name="covertrack")
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else 1
    except (CovertrackError, OSError, MemoryError) as error:
        message = "".join(each if each.isprintable() or each == "\n" else "?" for each in str(error) or repr(error))
        print(f"Error: {message}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


def main() -> None:
    # Imports make a million lasting objects, which the collector would otherwise walk many times.
    gc.set_threshold(200_000, 20, 100)
    # Before NumPy loads. Each idle thread of OpenBLAS would otherwise spin for a tenth of a second.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("covertrack").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, _terminate)
    status = exit_status(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
