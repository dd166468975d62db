"""The bayes commands: evidence, Bayes factors and significance."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import covertrack
from covertrack.cli.options import (
    AnyRunArgument,
    AnyRunsArgument,
    BurnInOption,
    ChainOption,
    ConfidenceOption,
    ConstraintOption,
    FileArgument,
    Format,
    FormatOption,
    NullOption,
    PlotOption,
    RunsArgument,
    StoreOption,
    UniformOption,
    numbers_given,
    parse_limits,
    parse_numbers,
    parse_point,
    print_result,
    split_names,
)

app = typer.Typer(name="bayes", help="Evidence, Bayes factors and significance.", no_args_is_help=True)

ChainsOption = Annotated[
    list[Path] | None, typer.Option("--chain", metavar="PATH", help="A sampler's output; repeatable.")
]
WeightsOption = Annotated[
    str | None, typer.Option("--prior-weights", metavar="1,1", help="The models' prior odds; by default even.")
]
SameOption = Annotated[
    bool, typer.Option("--same-likelihood", help="Vouch that chains or your own functions share one normalisation.")
]
PValuesOption = Annotated[str | None, typer.Option("--p", metavar="0.05,0.01", help="p-values.")]


class Shape(StrEnum):
    normal = "normal"
    uniform = "uniform"


@app.command()
def compare(
    runs: AnyRunsArgument = None,
    prior_weights: WeightsOption = None,
    chains: ChainsOption = None,
    burn_in: BurnInOption = None,
    uniform: UniformOption = None,
    same_likelihood: SameOption = False,
    plot: PlotOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Bayes factors, each model against the first.

    Example: covertrack bayes compare bao/lcdm bao/wcdm
    """
    answer = covertrack.compare_models(
        runs or (),
        chains=chains or (),
        burn_in=burn_in,
        uniform=parse_limits(uniform),
        prior_weights=parse_numbers(prior_weights, "--prior-weights"),
        same_likelihood=same_likelihood,
        store=store,
    )
    print_result(answer, output, plot)


@app.command()
def evidence(
    runs: AnyRunsArgument = None,
    chains: ChainsOption = None,
    burn_in: BurnInOption = None,
    uniform: UniformOption = None,
    n_data: Annotated[int | None, typer.Option("--n-data", metavar="N", help="Data points, for a chain's BIC.")] = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """The evidence beside Laplace, AIC, BIC and DIC, with information and complexity.

    Example: covertrack bayes evidence bao
    """
    answer = covertrack.evidence(
        runs or (), chains=chains or (), burn_in=burn_in, uniform=parse_limits(uniform), n_data=n_data, store=store
    )
    print_result(answer, output)


@app.command()
def average(
    runs: RunsArgument,
    params: Annotated[str | None, typer.Option("--params", metavar="A,B", help="By default, all.")] = None,
    prior_weights: WeightsOption = None,
    same_likelihood: SameOption = False,
    plot: PlotOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Posteriors averaged over the models.

    Example: covertrack bayes average bao --params omega_m,w0
    """
    weights = parse_numbers(prior_weights, "--prior-weights")
    answer = covertrack.average_models(
        runs, params=split_names(params), prior_weights=weights, same_likelihood=same_likelihood, store=store
    )
    print_result(answer, output, plot)


@app.command()
def width(
    file: FileArgument,
    null: Annotated[str, typer.Argument(metavar="NULL", help="The scenario that fixes the parameters.")],
    alternative: Annotated[str, typer.Argument(metavar="ALTERNATIVE", help="The scenario that frees them.")],
    scales: Annotated[str | None, typer.Option("--scales", metavar="0.1,1,10", help="Of the priors' widths.")] = None,
    plot: PlotOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """ln B against the width of the extra parameters' priors.

    Example: covertrack bayes width experiment.toml lcdm wcdm --scales 0.1,1,3
    """
    given = numbers_given(scales=(scales, "--scales"))
    print_result(covertrack.prior_width(file, null, alternative, store=store, **given), output, plot)


@app.command("savage-dickey")
def savage_dickey(
    at: NullOption,
    run: AnyRunArgument = None,
    chain: ChainOption = None,
    burn_in: BurnInOption = None,
    uniform: UniformOption = None,
    constraint: ConstraintOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """The Bayes factor against a nested model, from one run or chain.

    Example: covertrack bayes savage-dickey bao/wcdm --at w0=-1
    """
    null = parse_point(at, "--at") or {}
    limits = parse_limits(uniform)
    answer = covertrack.savage_dickey(
        run, at=null, chain=chain, burn_in=burn_in, uniform=limits, constraint=constraint, store=store
    )
    print_result(answer, output)


@app.command()
def calibrate(
    runs: RunsArgument,
    confidence: ConfidenceOption = 0.95,
    same_likelihood: SameOption = False,
    plot: PlotOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """How often simulations reach the observed ln B: false discoveries and power. The null model comes first.

    Example: covertrack bayes calibrate bao
    """
    answer = covertrack.calibrate_bayes_factors(
        runs, confidence=confidence, same_likelihood=same_likelihood, store=store
    )
    print_result(answer, output, plot)


@app.command()
def bound(
    p: Annotated[float | None, typer.Option("--p", metavar="P", help="A p-value.")] = None,
    sigma: Annotated[float | None, typer.Option("--sigma", metavar="S", help="A two-sided significance.")] = None,
    delta_chi2: Annotated[float | None, typer.Option("--delta-chi2", metavar="D", help="A drop in chi2.")] = None,
    extra: Annotated[int, typer.Option("--extra-parameters", metavar="K", help="Parameters that bought it.")] = 1,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """The largest Bayes factor that a p-value, a sigma or a chi2 improvement allows.

    Example: covertrack bayes bound --p 0.003
    """
    print_result(
        covertrack.bayes_bound(p, sigma=sigma, delta_chi2=delta_chi2, extra_parameters=extra, store=store), output
    )


@app.command()
def table(
    p: PValuesOption = None, plot: PlotOption = None, store: StoreOption = None, output: FormatOption = Format.table
) -> None:
    """The conversion table from p-values and sigmas to Bayes factors.

    Example: covertrack bayes table
    """
    print_result(covertrack.bound_table(store=store, **numbers_given(p_values=(p, "--p"))), output, plot)


@app.command()
def nulls(
    p: PValuesOption = "0.05,0.01,0.001",
    alternative: Annotated[Shape, typer.Option(help="How real effects are spread.")] = Shape.normal,
    scale: Annotated[float, typer.Option(help="Their sd or half-width, in units of the noise.")] = 2.0,
    null_share: Annotated[float, typer.Option(help="The fraction of experiments with no effect.")] = 0.5,
    experiments: Annotated[int, typer.Option(help="How many to simulate.")] = 2_000_000,
    seed: Annotated[int, typer.Option(help="Of the simulation.")] = 0,
    plot: PlotOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """How many significant results come from a true null.

    Example: covertrack bayes nulls --alternative uniform --scale 8
    """
    answer = covertrack.true_nulls(
        parse_numbers(p, "--p") or (),
        alternative=alternative.value,
        scale=scale,
        null_share=null_share,
        experiments=experiments,
        seed=seed,
        store=store,
    )
    print_result(answer, output, plot)


@app.command()
def lindley(
    sigmas: Annotated[str | None, typer.Option("--sigma", metavar="2,3", help="Distances from the null.")] = None,
    widths: Annotated[str | None, typer.Option("--widths", metavar="5,100", help="Prior sd over the error.")] = None,
    plot: PlotOption = None,
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """ln B of a Gaussian measurement against its information content: Lindley's paradox.

    Example: covertrack bayes lindley --sigma 1.96,3 --widths 5,100
    """
    given = numbers_given(sigmas=(sigmas, "--sigma"), widths=(widths, "--widths"))
    print_result(covertrack.lindley(store=store, **given), output, plot)
