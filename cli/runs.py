"""Commands that list and annotate what is stored."""

from typing import Annotated

import typer

import covertrack
from covertrack.cli.options import (
    FileArgument,
    Format,
    FormatOption,
    RunArgument,
    RunsArgument,
    StoreOption,
    parse_point,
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
def show(run: RunArgument, store: StoreOption = None, output: FormatOption = Format.table) -> None:
    """Describe one run: verdict, observed fit, failures, settings.

    Example: covertrack show demo/approximate-covariance
    """
    print_result(covertrack.show(run, store=store), output)
