"""The entry point, and the one place where errors become messages and exit statuses."""

import gc
import logging
import os
import signal
import sys
from types import FrameType
from typing import Annotated

import typer

from covertrack.cli import (
    bayes,
    calibrate,
    chain,
    covariance,
    coverage,
    db,
    diagnose,
    experiments,
    fetch,
    forecast,
    ingest,
    outputs,
    queries,
    starting,
    ui,
)
from covertrack.tracker.errors import CovertrackError, InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for _module in (starting, experiments, coverage, queries, calibrate, outputs, chain, ingest, diagnose):
    app.add_typer(_module.app)
for _module in (bayes, forecast, covariance, fetch, ui, db):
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

    Start with `covertrack demo`.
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
