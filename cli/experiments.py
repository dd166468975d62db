"""Commands that run an experiment's model."""

from pathlib import Path
from typing import Annotated, Any

import typer

import covertrack
from covertrack.cli.options import (
    FileArgument,
    Format,
    FormatOption,
    RunArgument,
    StoreOption,
    WorkersOption,
    parse_point,
    print_result,
)
from covertrack.tracker.errors import InputError

app = typer.Typer()


@app.command()
def run(
    file: FileArgument,
    scenario: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Run only this; repeat for more.")] = None,
    precision: Annotated[
        float | None,
        typer.Option(metavar="E", help="Add simulations until the 95% interval of coverage is at most +-E."),
    ] = None,
    workers: WorkersOption = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to work on.")] = None,
    part: Annotated[
        str | None, typer.Option(metavar="K/N", help="Do one job's share of the simulations, for `db merge`.")
    ] = None,
    mirror: Annotated[bool, typer.Option(help="Log to MLflow now, or leave it to `sync`.")] = True,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Simulate, fit, store and measure; repeat to resume or extend.

    Example: covertrack run experiment.toml
    """
    shared: dict[str, Any] = {"scenarios": scenario or (), "workers": workers, "scheduler": scheduler, "store": store}
    if part is None:
        if mirror:
            from covertrack.tracker.mirror.client import load_ahead

            load_ahead()
        print_result(covertrack.run(file, precision=precision, mirror=mirror, progress=True, **shared), output)
    elif precision is not None:
        raise InputError("--part shares out a fixed count. Use --precision on the merged store.")
    else:
        print_result(covertrack.run_part(file, *_parse_part(part), progress=True, **shared), output)


def _parse_part(text: str) -> tuple[int, int]:
    number, _, n_parts = text.partition("/")
    if not (number.isdecimal() and n_parts.isdecimal()):
        raise InputError(f"--part: cannot use '{text}'. Write 3/10 for the third of ten parts.")
    return int(number), int(n_parts)


@app.command()
def predict(
    file: FileArgument,
    at: Annotated[str | None, typer.Option(metavar="A=1,B=2", help="The point; by default the truth.")] = None,
    scenario: Annotated[str | None, typer.Option(metavar="NAME", help="Use its likelihood for chi2.")] = None,
    store: Annotated[str | None, typer.Option(hidden=True)] = None,
    output: FormatOption = Format.table,
) -> None:
    """The model at one point, and the observed data's chi2 there.

    Example: covertrack predict experiment.toml --at p0=1,p1=0
    """
    print_result(covertrack.predict(file, parse_point(at, "--at"), scenario=scenario), output)


@app.command()
def rerun(
    run: RunArgument,
    into: Annotated[Path | None, typer.Option(metavar="PATH", help="A store that keeps the repetition.")] = None,
    count: Annotated[int | None, typer.Option(metavar="N", help="Simulations; by default the run's.")] = None,
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Run the code that the record names.")] = False,
    workers: WorkersOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Repeat a stored run from its record, and compare.

    Example: covertrack rerun demo/correct --count 100
    """
    result = covertrack.rerun(
        run, into=into, count=count, trust_code=trust_code, workers=workers, progress=True, store=store
    )
    print_result(result, output)
