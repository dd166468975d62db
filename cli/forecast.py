"""The forecast commands."""

import re
from typing import Annotated, Any

import typer

import covertrack
from covertrack.cli.options import (
    AnyRunArgument,
    BurnInOption,
    ChainOption,
    ConfidenceOption,
    ConstraintOption,
    Format,
    FormatOption,
    LevelsOption,
    NullOption,
    PlotOption,
    StoreOption,
    UniformOption,
    numbers_given,
    parse_limits,
    parse_numbers,
    parse_point,
    print_result,
    split_names,
)
from covertrack.tracker.errors import InputError

app = typer.Typer(name="forecast", help="What a future survey can show, and what it needs.", no_args_is_help=True)


@app.command()
def fisher(
    sources: Annotated[
        list[str], typer.Argument(metavar="FILES_OR_RUNS...", help="Experiment files (.toml), or runs.")
    ],
    params: Annotated[str | None, typer.Option("--params", metavar="A,B", help="Marginalise the others.")] = None,
    at: Annotated[str | None, typer.Option("--at", metavar="A=1,B=2", help="In place of the truths.")] = None,
    scenario: Annotated[str | None, typer.Option(help="By default, the first that fixes the fewest.")] = None,
    plot: PlotOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Fisher matrices, errors and the figure of merit, of models or stored posteriors.

    Example: covertrack forecast fisher experiment.toml --params omega_m,w0
    """
    point = parse_point(at, "--at")
    print_result(
        covertrack.fisher(sources, params=split_names(params), at=point, scenario=scenario, store=store), output, plot
    )


def _parse_surveys(texts: list[str]) -> dict[str, Any]:
    """From ``NAME=0.02,0.1``, ``NAME=FILE.toml`` or ``NAME=RUN``. Without ``NAME=``, the rest names it."""
    surveys: dict[str, Any] = {}
    for text in texts:
        name, _, given = text.partition("=") if "=" in text else (text, "", text)
        if name in surveys:
            raise InputError(f"--survey: two are named '{name}'. Give each its own name.")
        surveys[name] = parse_numbers(given, "--survey") if re.fullmatch(r"[\d.,+\-eE ]*", given) else given
    return surveys


@app.command()
def ppod(
    at: NullOption,
    surveys: Annotated[
        list[str],
        typer.Option("--survey", metavar="NAME=ERRORS", help="Errors and a correlation, a file or a run; repeatable."),
    ],
    run: AnyRunArgument = None,
    today: Annotated[str | None, typer.Option(metavar="VALUE,ERROR", help="In place of a run.")] = None,
    prior_sd: Annotated[float | None, typer.Option(help="With --today: of a normal prior on the null value.")] = None,
    scales: Annotated[str, typer.Option("--prior-scales", metavar="0.5,1,5", help="Of the prior's width.")] = "1",
    combined: Annotated[bool, typer.Option("--combined", help="Use today's data in the future ln B too.")] = False,
    chain: ChainOption = None,
    burn_in: BurnInOption = None,
    uniform: UniformOption = None,
    constraint: ConstraintOption = None,
    plot: PlotOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Rank future surveys by their chance of strong evidence: the predictive posterior odds distribution.

    Example: covertrack forecast ppod --at n_s=1 --today 0.95,0.015 --prior-sd 0.2 --survey planck=0.004
    """
    answer = covertrack.future_odds(
        run,
        at=parse_point(at, "--at") or {},
        surveys=_parse_surveys(surveys),
        today=parse_numbers(today, "--today"),
        prior_sd=prior_sd,
        prior_scales=parse_numbers(scales, "--prior-scales") or (),
        combined=combined,
        chain=chain,
        burn_in=burn_in,
        uniform=parse_limits(uniform),
        constraint=constraint,
        store=store,
    )
    print_result(answer, output, plot)


@app.command()
def precision(
    above: Annotated[float | None, typer.Option(help="How far the alternative's prior reaches above the null.")] = None,
    below: Annotated[float | None, typer.Option(help="And below it.")] = None,
    log_b: Annotated[str | None, typer.Option("--log-b", metavar="2.5,5", help="The ln B to reach.")] = None,
    error: Annotated[float | None, typer.Option(help="Also give the ln B that this error reaches.")] = None,
    plot: PlotOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """The error needed to support a null model; by default, a cosmological constant.

    Example: covertrack forecast precision --above 0.5 --below 0.5
    """
    given = numbers_given(log_bayes_factors=(log_b, "--log-b"))
    print_result(covertrack.precision_needed(above, below, error=error, store=store, **given), output, plot)


@app.command()
def simulations(
    counts: Annotated[str | None, typer.Option("--n", metavar="100,400", help="Numbers of simulations.")] = None,
    levels: LevelsOption = None,
    confidence: ConfidenceOption = 0.95,
    loss: Annotated[float, typer.Option(help="The fraction of the figure of merit that may be lost.")] = 0.1,
    errors: Annotated[str | None, typer.Option(metavar="A,B[,R]", help="Two errors and a correlation.")] = None,
    params: Annotated[str, typer.Option(metavar="A,B", help="Their parameters.")] = "w0,wa",
    plot: PlotOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """How many simulations a survey needs to guarantee its contours; by default, Euclid.

    Example: covertrack forecast simulations --loss 0.05
    """
    given = numbers_given(counts=(counts, "--n"), levels=(levels, "--levels"), errors=(errors, "--errors"))
    names = split_names(params) or ()
    print_result(
        covertrack.simulations_needed(confidence=confidence, loss=loss, params=names, store=store, **given),
        output,
        plot,
    )
