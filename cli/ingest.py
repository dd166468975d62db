"""The ingest command."""

from pathlib import Path
from typing import Annotated

import typer

import covertrack
from covertrack.cli.options import (
    BurnInOption,
    Format,
    FormatOption,
    NamesOption,
    StoreOption,
    WorkersOption,
    parse_point,
    print_result,
    split_names,
)
from covertrack.tracker.errors import InputError

app = typer.Typer()


@app.command()
def ingest(
    run: Annotated[str, typer.Argument(metavar="RUN", help="EXPERIMENT/SCENARIO: the run to make or extend.")],
    chains: Annotated[list[Path], typer.Argument(metavar="MOCK_CHAIN...", help="Folders, roots or files.")],
    truth: Annotated[str | None, typer.Option("--truth", metavar="A=1,B=2", help="The truth of every mock.")] = None,
    truths: Annotated[
        Path | None, typer.Option("--truths", metavar="TABLE", help="A row for each mock: its chain and its truths.")
    ] = None,
    from_prior: Annotated[
        bool, typer.Option("--from-prior", help="The table's truths were drawn from the prior that the chains assume.")
    ] = False,
    observed: Annotated[
        list[Path] | None, typer.Option("--observed", metavar="CHAIN", help="The chain of the real data.")
    ] = None,
    burn_in: BurnInOption = None,
    derived: Annotated[
        list[str] | None, typer.Option("--derived", metavar="NAME=EXPRESSION", help="A further parameter; repeatable.")
    ] = None,
    params: Annotated[
        str | None, typer.Option("--params", metavar="A,B", help="Those to measure; by default all with truths.")
    ] = None,
    names: NamesOption = None,
    workers: WorkersOption = None,
    mirror: Annotated[bool, typer.Option("--mirror/--no-mirror", help="Update MLflow afterwards.")] = True,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Measure coverage from the chains of mocks, and correct the contours of the observed one.

    Example: covertrack ingest survey/fiducial mocks/ --truth omega_m=0.3,sigma8=0.8 --observed real/ --burn-in 0.3
    """
    result = covertrack.ingest(
        run,
        chains,
        truth=parse_point(truth, "--truth"),
        truths=truths,
        from_prior=from_prior,
        observed=observed or None,
        burn_in=burn_in,
        derived=_expressions(derived or []),
        params=split_names(params),
        names=split_names(names),
        workers=workers,
        mirror=mirror,
        progress=True,
        store=store,
    )
    print_result(result, output)


def _expressions(definitions: list[str]) -> dict[str, str]:
    expressions = {}
    for definition in definitions:
        name, _, text = map(str.strip, definition.partition("="))
        if not name or not text or name in expressions:
            raise InputError(f"--derived: cannot use '{definition}'. Write NAME=EXPRESSION once for each name.")
        expressions[name] = text
    return expressions
