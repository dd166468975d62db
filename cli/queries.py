"""Commands that read the store."""

from typing import Annotated

import typer

import covertrack
from covertrack.cli.options import (
    ConfidenceOption,
    Format,
    FormatOption,
    LevelsOption,
    ParamsOption,
    RunArgument,
    RunsArgument,
    StoreOption,
    parse_numbers,
    print_result,
    split_names,
)

app = typer.Typer()


@app.command()
def runs(
    experiment: Annotated[str | None, typer.Argument(help="List only this experiment's runs.")] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="CONDITION", help="On a setting, metric or tag.KEY; repeat for more."),
    ] = None,
    sort: Annotated[str | None, typer.Option(metavar="KEY", help="With a minus sign, largest first.")] = None,
    columns: Annotated[str | None, typer.Option(metavar="KEY,KEY", help="More to show.")] = None,
    superseded: Annotated[bool, typer.Option("--all/--current", help="Also list runs that an edit replaced.")] = True,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """List, filter and sort runs.

    Example: covertrack runs --where "coverage_68 < 0.6" --sort coverage_68
    """
    extra = split_names(columns) or ()
    found = covertrack.runs(experiment, where=where or (), sort=sort, columns=extra, superseded=superseded, store=store)
    print_result(found, output)


@app.command()
def show(run: RunArgument, store: StoreOption = None, output: FormatOption = Format.table) -> None:
    """Describe one run: verdict, observed fit, failures, settings.

    Example: covertrack show demo/approximate-covariance
    """
    print_result(covertrack.show(run, store=store), output)


@app.command()
def compare(
    runs: RunsArgument,
    params: ParamsOption = None,
    levels: LevelsOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Scenarios side by side, each against the first.

    Example: covertrack compare demo --levels 0.68
    """
    chosen = parse_numbers(levels, "--levels")
    print_result(covertrack.compare(runs, params=split_names(params), levels=chosen, store=store), output)


@app.command()
def contours(
    run: RunArgument,
    params: ParamsOption = None,
    levels: LevelsOption = None,
    confidence: ConfidenceOption = 0.95,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """The observed contours and intervals, nominal and corrected.

    Example: covertrack contours demo/informative-prior --params p0,p1 --format csv
    """
    chosen = parse_numbers(levels, "--levels")
    result = covertrack.contours(run, params=split_names(params), levels=chosen, confidence=confidence, store=store)
    print_result(result, output)


@app.command()
def findings(
    kind: Annotated[str | None, typer.Argument(help="List only this kind.")] = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """List the stored Bayes factors, forecasts and checks.

    Example: covertrack findings
    """
    print_result(covertrack.findings(kind, store=store), output)


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="One SELECT statement.")],
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Ask the store in SQL, read-only.

    Example: covertrack sql "SELECT run_id, avg(chi2) FROM fits GROUP BY run_id"
    """
    print_result(covertrack.sql(query, store=store), output)


@app.command()
def annotate(
    runs: RunsArgument,
    tag: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Set a tag; repeat for more.")] = None,
    untag: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Remove a tag.")] = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Replace the note.")] = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Add tags or a note to runs.

    Example: covertrack annotate demo/correct --tag paper=yes --note "For figure 2"
    """
    tags: dict[str, str | None] = {key: value or "yes" for key, _, value in (each.partition("=") for each in tag or ())}
    print_result(covertrack.annotate(runs, tags=tags | dict.fromkeys(untag or ()), note=note, store=store), output)


@app.command()
def sync(store: StoreOption = None, output: FormatOption = Format.table) -> None:
    """Bring the MLflow mirror up to date.

    Example: covertrack sync
    """
    print_result(covertrack.sync(store=store), output)
