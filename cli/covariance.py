"""The commands for approximate covariances and uncertain redshifts."""

from pathlib import Path
from typing import Annotated

import typer

import covertrack
from covertrack.cli.options import (
    FileArgument,
    Format,
    FormatOption,
    PlotOption,
    StoreOption,
    WorkersOption,
    parse_point,
    print_result,
)

app = typer.Typer()
group = typer.Typer(name="covariance", help="What an approximate covariance does to a posterior.", no_args_is_help=True)
app.add_typer(group)

ApproximateOption = Annotated[str | None, typer.Option(help="By default, the first with another covariance.")]
ScenarioOption = Annotated[str | None, typer.Option(help="By default, the first.")]


@group.command()
def shift(
    file: FileArgument,
    scenario: ApproximateOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """How an approximate covariance moves the best fit, and the data that imitate it at one point.

    Example: covertrack covariance shift experiment.toml --scenario diagonal
    """
    print_result(covertrack.covariance_shift(file, scenario=scenario, store=store), output)


@group.command("fisher")
def fisher_scatter(
    file: FileArgument,
    scenario: ApproximateOption = None,
    at: Annotated[str | None, typer.Option(metavar="A=1,B=2", help="In place of the truths.")] = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """The errors that a Fisher forecast claims, beside the true scatter of best fits.

    Example: covertrack covariance fisher experiment.toml --scenario diagonal
    """
    print_result(covertrack.fisher_scatter(file, scenario=scenario, at=parse_point(at, "--at"), store=store), output)


@group.command()
def force(
    file: FileArgument,
    target: Annotated[str, typer.Option(metavar="A=1,B=2", help="The point that the data shall prefer.")],
    scenario: ScenarioOption = None,
    top: Annotated[int, typer.Option(metavar="N", min=0, help="How many data points the table ranks.")] = 20,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Write B, for a scenario's bias.")] = None,
    plot: PlotOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Make the data prefer any point, with the same chi2, by changing their covariance.

    Example: covertrack covariance force experiment.toml --target omega_m=0.308,sigma8=0.83
    """
    point = parse_point(target, "--target") or {}
    print_result(
        covertrack.force_best_fit(file, point, scenario=scenario, top=top, save=save, store=store), output, plot
    )


@group.command()
def sweep(
    file: FileArgument,
    best_fits: Annotated[int, typer.Option(metavar="N", help="Draws of B to fit the observed data with.")] = 200,
    workers: WorkersOption = None,
    plot: PlotOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Run the scenarios that draw B: coverage by sigma, and corrected beside marginalised contours.

    Example: covertrack covariance sweep experiment.toml --plot figures
    """
    print_result(
        covertrack.bias_sweep(file, best_fits=best_fits, workers=workers, progress=True, store=store), output, plot
    )


@group.command()
def marginalise(
    file: FileArgument,
    sigma: Annotated[float, typer.Option(metavar="S", help="The sd of B's diagonal.")],
    at: Annotated[str | None, typer.Option(metavar="A=1,B=2", help="Only the likelihood at this point.")] = None,
    scenario: ScenarioOption = None,
    plot: PlotOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """The observed posterior, marginalised over a diagonal B.

    Example: covertrack covariance marginalise experiment.toml --sigma 0.25
    """
    point = parse_point(at, "--at")
    print_result(covertrack.marginalise_bias(file, sigma, at=point, scenario=scenario, store=store), output, plot)


@app.command()
def redshifts(
    file: FileArgument,
    workers: WorkersOption = None,
    plot: PlotOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Run the scenarios that change a shear survey's n(z), and compare their coverage.

    Example: covertrack redshifts experiment.toml --plot figures
    """
    print_result(covertrack.redshift_errors(file, workers=workers, progress=True, store=store), output, plot)
