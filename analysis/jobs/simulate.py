"""Mocks as files, for those who fit them with their own chains."""

import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from covertrack.analysis.results.result import Columns, Result
from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import CovertrackError, InputError
from covertrack.tracker.experiment.loading import ExperimentLike, origin
from covertrack.tracker.experiment.planning import PlannedRun, plan_run
from covertrack.tracker.experiment.simulating import FromFile, FromSimulator
from covertrack.tracker.expressions import Expression
from covertrack.tracker.inference.derived import Derived
from covertrack.tracker.mock_files.writers import Copies, Text, Writer
from covertrack.tracker.models.points import PointsModel
from covertrack.tracker.progress import progress_bar
from covertrack.tracker.records.ranges import in_blocks, quick_block
from covertrack.tracker.records.simulations import Simulations
from covertrack.tracker.running.emulating import centred, emulated
from covertrack.tracker.running.needs import simulates_by_emulator
from covertrack.tracker.running.spreading import placed_source
from covertrack.tracker.running.tasks import Lost
from covertrack.tracker.running.workers import Workers

_STEM, _TRUTHS, _POINTS = "mock_", "truths.csv", "points.csv"


@dataclass(frozen=True, kw_only=True)
class Mocks(Result):
    """Each mock's file by its number, the table of truths, and why a simulator made no others."""

    files: dict[int, Path]
    truths: Path
    failures: dict[int, str]


def simulate(
    experiment: ExperimentLike,
    folder: Path | str,
    *,
    scenario: str | None = None,
    count: int | None = None,
    template: Path | str | None = None,
    text: bool = False,
    workers: int | None = None,
    progress: bool = False,
) -> Mocks:
    """Write the simulations that `run` would fit, a file for each, and the table of truths that `ingest` reads.

    Parameters
    ----------
    scenario : by default the first.
    count : by default the experiment's.
    template : a two-point FITS or SACC file to write copies of; by default the model's own, if it has one.
        Values that the model does not predict become NaN.
    text : write one value to a line, though the model has such a file.
    """
    if text and template is not None:
        raise InputError("Give a template to copy, or ask for text, not both.")
    planned, folder = plan_run(experiment, scenario), Path(folder).expanduser()
    count = _checked_count(planned, count, origin(experiment))
    writer = _writer(planned, template, text)
    pool = Workers(workers)
    _prepare(folder, count * writer.size)
    if (setup := centred(planned.setup, None, progress)) is not planned.setup:
        planned = replace(planned, setup=setup)
    if simulates_by_emulator(planned) or (planned.source and isinstance(planned.setup.slow, PointsModel)):
        planned = replace(
            planned, setup=emulated(planned.setup, lambda each: [replace(planned, setup=each)], None, progress)
        )
    stems = [folder / f"{_STEM}{number:0{max(4, len(str(count - 1)))}}" for number in range(count)]
    truths, failures = _write_mocks(planned, writer, stems, pool, progress)
    columns = _known_to_chains(planned, truths)
    _write_tables(planned, folder, columns)
    files = {number: stem.with_suffix(writer.suffix) for number, stem in enumerate(stems) if number not in failures}
    return Mocks(
        words=_in_words(planned, folder, writer, len(files), failures, list(columns)),
        whole={"folder": str(folder), "n": len(files), "n_failed": len(failures), "truths": str(folder / _TRUTHS)},
        shown=[],
        files=files,
        truths=folder / _TRUTHS,
        failures=failures,
    )


def _checked_count(planned: PlannedRun, count: int | None, name: str) -> int:
    if planned.source is None:
        raise InputError(f"{name} has no [simulations]. Add that table, with a count.")
    count = planned.count if count is None else count
    if count < 1:
        raise InputError("Say how many mocks to write, as in --count 100.")
    limits.SIMULATIONS.check(count, "The count")
    if isinstance(source := planned.source, FromFile) and count > len(source.rows):
        raise InputError(f"The count is {count}, but {source.origin} has only {len(source.rows)} rows.")
    return count


def _writer(planned: PlannedRun, template: Path | str | None, text: bool) -> Writer:
    built = planned.setup.built
    if template is None and not text and built is not None:
        template = built.data_file
    if template is None:
        assert planned.simulation_set is not None
        return Text(planned.simulation_set.n_data)
    if not (path := Path(template).expanduser()).is_file():
        raise InputError(f"There is no file {path}. A template is a two-point FITS file or a SACC file.")
    return Copies(path, built)


def _prepare(folder: Path, size: int) -> None:
    """Earlier mocks are never overwritten, since chains may rest on them."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the mocks.")
    for found in chain(folder.glob(_TRUTHS), folder.glob(_POINTS), folder.glob(f"{_STEM}[0-9]*")):
        raise InputError(f"{folder} already holds {found.name}. Choose another folder, or empty it.")
    folder.mkdir(parents=True, exist_ok=True)
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"The mocks would take {size / 1e9:,.1f} GB, and {folder} has {free / 1e9:,.1f} GB free. "
            "Ask for fewer with --count."
        )


def _write_mocks(
    planned: PlannedRun, writer: Writer, stems: list[Path], workers: Workers, progress: bool
) -> tuple[Floats, dict[int, str]]:
    """Returns every mock's truth, and why some could not be made."""
    truths, failures = np.empty((len(stems), len(planned.setup.parameters))), dict[int, str]()
    # BLAS rounds differently on several threads.
    with workers, threadpool_limits(1, "blas"), progress_bar("Simulating", len(stems), progress) as advance:
        for made in _simulations(planned, len(stems), workers):
            truths[made.numbers] = made.truths
            failures |= made.failures
            for number, data in zip(made.numbers, made.data, strict=True):
                if number not in failures:
                    writer.write(data, stems[number])
                advance(1)
    return truths, failures


def _simulations(planned: PlannedRun, count: int, workers: Workers) -> Iterator[Simulations]:
    """In any order. The user's simulator runs in processes, where a crash or a timeout costs one mock."""
    source, settings = placed_source(planned), planned.setup.experiment.simulations
    assert settings is not None and planned.simulation_set is not None
    is_users = isinstance(source, FromSimulator)
    tasks = in_blocks([range(count)], 1 if is_users else quick_block(planned.simulation_set.n_data))
    batches = workers.map(source, ((each, each) for each in tasks), in_threads=not is_users, timeout=settings.timeout)
    for numbers, made in chain.from_iterable(batches):
        if not isinstance(made, Lost):
            yield made
        elif isinstance(source, FromSimulator):
            yield source.failed(numbers.start, made.reason)
        else:
            raise CovertrackError(f"Simulating stopped at mock {numbers.start}: {made.reason}.")


def _known_to_chains(planned: PlannedRun, truths: Floats) -> dict[str, Floats]:
    """The truths of the free parameters, and of those derived ones that `ingest` could not work out or must measure."""
    setup = planned.setup
    given, measure = dict(zip(setup.parameters, truths.T, strict=True)), setup.experiment.measure or ()
    wanted = [name for name, rule in setup.derived.items() if name in measure or not isinstance(rule, Expression)]
    free = {name: column for name, column in given.items() if name not in planned.scenario.fixed}
    return (free or given) | Derived(setup.derived).only(wanted)(given)


def _write_tables(planned: PlannedRun, folder: Path, truths: dict[str, Floats]) -> None:
    """The truths come last, so a folder that has them is complete."""
    if planned.setup.built is not None and (points := planned.setup.built.columns):
        _write_table(folder / _POINTS, "point", 1, points)
    _write_table(folder / _TRUTHS, "mock", 0, truths)


def _write_table(path: Path, key: str, first: int, columns: Columns) -> None:
    numbers = first + np.arange(len(next(iter(columns.values()))))
    path.write_text(Result(content={key: numbers, **columns}).to_csv(), encoding="utf-8")


def _in_words(
    planned: PlannedRun, folder: Path, writer: Writer, n: int, failures: dict[int, str], names: list[str]
) -> str:
    plan = planned.plan
    lines = [f"Wrote {n:,} mocks of {plan.name} to {folder}. {writer.describe()}"]
    if failures:
        lines.append(
            f"{len(failures):,} more could not be made, and will count as failed fits. "
            f"The first is mock {min(failures)}: {failures[min(failures)]}."
        )
    command = ["covertrack", "ingest", f"{plan.name}-chains", "CHAINS", "--truths", str(folder / _TRUTHS)]
    if (measured := [name for name in names if name in planned.measured]) not in (names, []):
        command += ["--params", ",".join(measured)]
    command += ["--from-prior"] * plan.truths_from_fitted_prior
    return "\n".join([*lines, f"Put each mock's number in its chain's name. Then: {shlex.join(command)}"])
