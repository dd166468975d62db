"""Commands that make runs."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import covertrack
from covertrack.cli.options import (
    BurnInOption,
    FileArgument,
    Format,
    FormatOption,
    NamesOption,
    RunArgument,
    StoreOption,
    WorkersOption,
    parse_point,
    print_result,
    split_names,
)
from covertrack.tracker.errors import InputError
from covertrack.tracker.fetch import DATA_SETS, GITHUB

app = typer.Typer()


@app.command()
def demo(
    folder: Annotated[Path, typer.Option(help="Where the inputs and figures go.")] = Path("covertrack-demo"),
    store: StoreOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Run the three examples of Sellentin & Starck (2019).

    Example: covertrack demo
    """
    print_result(covertrack.demo(folder, progress=True, store=store), output)
    print(
        f"\nThe figures and the experiment file are in {folder}. To browse the runs: covertrack ui",
        file=sys.stderr,
    )


@app.command()
def init(
    template: Annotated[
        str, typer.Argument(help="cobaya, cosmosis, linear, python, table, distances, shear or paper.")
    ] = "linear",
    path: Annotated[
        Path, typer.Argument(help="The file to write, or a folder for it. For cobaya and cosmosis, your own input.")
    ] = Path("experiment.toml"),
    target: Annotated[Path | None, typer.Option("--output", "-o", help="The file to write for such an input.")] = None,
    python: Annotated[str | None, typer.Option(metavar="PATH", help="The interpreter that holds its pipeline.")] = None,
) -> None:
    """Write a commented experiment file that runs.

    Example: covertrack init cobaya analysis.yaml
    """
    written = covertrack.init(template, path, output=target, python=python)
    print(written)
    print(f"Run it with: covertrack run {written}", file=sys.stderr)


@app.command()
def fetch(
    name: Annotated[str, typer.Argument(metavar="NAME", help=f"One of {', '.join(DATA_SETS)}.")],
    folder: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path("data"),
    source: Annotated[str, typer.Option(metavar="URL", help="A mirror that serves OWNER/NAME/COMMIT/PATH.")] = GITHUB,
    output: FormatOption = Format.table,
) -> None:
    """Download a public data set, and verify its checksums.

    Example: covertrack fetch kids450
    """
    from covertrack.analysis.results.result import Result

    fetched = covertrack.fetch(name, folder, source=source)
    print_result(
        Result(content=[{"path": str(path)} for path in fetched.paths], words=f"Please cite {fetched.credit}."), output
    )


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


@app.command()
def simulate(
    file: FileArgument,
    folder: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path("mocks"),
    scenario: Annotated[str | None, typer.Option(metavar="NAME", help="By default the first.")] = None,
    count: Annotated[int | None, typer.Option(metavar="N", help="Mocks; by default the file's count.")] = None,
    template: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A two-point FITS or SACC file to copy; by default the model's.")
    ] = None,
    text: Annotated[bool, typer.Option("--text", help="Write text, though the model has such a file.")] = False,
    workers: WorkersOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Write mocks for your own chains, with their table of truths.

    Example: covertrack simulate experiment.toml -o mocks --count 100
    """
    mocks = covertrack.simulate(
        file, folder, scenario=scenario, count=count, template=template, text=text, workers=workers, progress=True
    )
    print_result(mocks, output)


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
    independent: Annotated[
        bool, typer.Option("--independent", help="Each mock has its own noise, though small counts may coincide.")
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

    Example: covertrack ingest survey/fiducial mocks/ --truth omega_m=0.3,sigma8=0.8 --observed real/
    """
    result = covertrack.ingest(
        run,
        chains,
        truth=parse_point(truth, "--truth"),
        truths=truths,
        from_prior=from_prior,
        independent=independent,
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


@app.command()
def chain(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="One run's root, folder or files.")],
    burn_in: BurnInOption = None,
    names: NamesOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Read one sampler's output, and print its means, standard deviations and ln Z.

    Example: covertrack chain chains/mock_001
    """
    print_result(covertrack.chain(paths, burn_in=burn_in, names=split_names(names)), output)
